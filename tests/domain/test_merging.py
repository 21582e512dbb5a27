import numpy as np
import pytest

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import UsageError
from lapdata.domain.merging import Merge

CLASSES = ClassSet.from_names(["background", "pedicle", "tool", "hepatic vein"])


def test_a_group_takes_its_lowest_id_and_a_joined_name():
    merge = Merge.parse(["Hepatic_Vein, pedicle"], CLASSES)
    assert [(item.id, item.name) for item in merge.classes] == [
        (0, "background"),
        (1, "pedicle+hepatic vein"),
        (2, "tool"),
    ]
    mask = np.array([[0, 1, 2], [3, 255, 3]], np.uint8)
    assert merge.apply(mask).tolist() == merge.table[mask].tolist() == [[0, 1, 2], [1, 255, 1]]
    assert Merge(merge.to_json(), CLASSES).classes == merge.classes
    assert Merge.parse(["3,1"], CLASSES).groups == merge.groups


def test_no_groups_change_nothing():
    merge = Merge.parse([], CLASSES)
    assert merge.classes == tuple(CLASSES)
    assert merge.table.tolist() == list(range(256))


def test_a_merged_class_is_looked_for_only_if_all_its_parts_were():
    merge = Merge.parse(["pedicle,hepatic vein"], CLASSES)
    assert merge.looked_for({1, 2}) == {2}
    assert merge.looked_for({1, 3}) == {1}
    assert Merge.parse(["background,tool"], CLASSES).looked_for({1, 2}) == {1}


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["tool"], "two or more"),
        (["tool,pedical"], 'did you mean "pedicle"'),
        (["tool,ignore"], "not a class"),
        (["tool,4"], "not a class"),
        (["tool,pedicle", "tool,hepatic vein"], '"tool" is in two groups'),
    ],
)
def test_a_wrong_group_is_named(groups, message):
    with pytest.raises(UsageError, match=message):
        Merge.parse(groups, CLASSES)
