"""What a message offers in place of an unknown name."""

import pytest

from lapdata.domain.errors import did_you_mean

CLASSES = ["liver", "Hepatic vein", "hepatic artery"]
ALL = '; choose from "liver", "Hepatic vein", "hepatic artery"'


@pytest.mark.parametrize(
    ("typed", "known", "hint"),
    [
        ("livr", CLASSES, '; did you mean "liver"?'),
        ("hepatic vien", CLASSES, '; did you mean "Hepatic vein"?'),
        ("VEIN", CLASSES, '; did you mean "Hepatic vein"?'),
        ("grasper", CLASSES, ALL),
        ("hep", CLASSES, ALL),
        ("", ["liver"], '; choose from "liver"'),
        ("north", [""], ""),
        ("north", [], ""),
    ],
)
def test_only_a_like_name_is_suggested(typed, known, hint):
    assert did_you_mean(typed, iter(known)) == hint


def test_a_long_list_is_cut_short():
    assert did_you_mean("x", map(str, range(2000))).endswith('"13", "14" and 1,985 more')
