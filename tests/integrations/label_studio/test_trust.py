from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.classes import ClassSet
from lapdata.domain.review import Decision, Tier
from lapdata.domain.shapes import Annotation
from lapdata.integrations.label_studio import trust
from lapdata.integrations.label_studio.screen import Screen, build_task, digest
from tests.integrations.label_studio.reviewing import APPROVE, SIZE, offered, polygon, tick, typed
from tests.workspaces import square

CLASSES = ClassSet.from_names(["background", "costs $image", "hepatic vein"])
KEY = "0123456789abcdef"
SQUARE = replace(square(), tags=frozenset({"$smoke"}))
NOTHING = tick("Nothing to label", control="finding")


def task_showing(shown, tier=Tier.INTERMEDIATE):
    screen = Screen(f"{KEY}-1", KEY, tier, "frame", "/a.png", *SIZE, shown, [], [])
    return build_task(screen, CLASSES, ["blood"])


def read(added, shown=SQUARE, tier=Tier.INTERMEDIATE, edit=lambda result: result):
    sent = trust.Sent(KEY, tier is not Tier.ANNOTATOR, shown or Annotation(), *SIZE, CLASSES)
    return trust.read_result(edit(offered(task_showing(shown, tier))) + added, sent)


def without_regions(result):
    return [entry for entry in result if "points" not in entry["value"]]


def shifted(corners):
    def edit(result):
        points = result[1]["value"]["points"]  # The label's entry holds the same list.
        for point in points[:corners]:
            point[0] += 0.7
        return result

    return edit


@pytest.mark.parametrize("shown", [SQUARE, Annotation(), replace(SQUARE, unusable=True)])
def test_an_untouched_approval_is_exactly_what_was_sent(shown):
    assert read(APPROVE, shown) == trust.Reading(shown, Decision.APPROVE)


def test_a_verdict_never_arrives_ticked():
    assert "no verdict" in read([]).doubt


@pytest.mark.parametrize(
    ("added", "edit", "doubt"),
    [
        (APPROVE, lambda _: [], "not on the screen"),
        (tick("Reject") + typed("empty!"), lambda _: [], "not on the screen"),
        (APPROVE + polygon(), lambda _: [], "not on the screen"),
        (tick("Reject") + typed("like this") + polygon(), lambda _: [], "not on the screen"),
        (APPROVE, without_regions, "no shapes"),
        (APPROVE + NOTHING, list, "has shapes"),
        (APPROVE, shifted(4), "moved as a whole"),
        (tick("Approve", "Reject"), list, "more than one"),
        (tick("Done"), list, "no verdict"),
        (APPROVE + polygon("spleen"), list, 'unknown label "spleen"'),
        (APPROVE + polygon(points=((0, 0), (900, 0), (5, 5))), list, "not between"),
    ],
)
def test_a_doubtful_verdict(added, edit, doubt):
    assert doubt in read(added, edit=edit).doubt


def test_corrections_count():
    dragged = read(APPROVE, edit=shifted(1))
    assert dragged.doubt is None
    assert dragged.annotation.shapes != SQUARE.shapes
    emptied = read(APPROVE + NOTHING, edit=without_regions)
    assert (emptied.doubt, emptied.annotation.shapes) == (None, ())
    found = read(APPROVE + polygon(), shown=Annotation())
    assert (found.doubt, len(found.annotation.shapes)) == (None, 1)


@pytest.mark.parametrize(
    ("added", "shown", "shapes", "doubt"),
    [
        (tick("Done") + polygon(), None, 1, False),
        (tick("Done"), None, 0, True),
        (tick("Nothing to label"), None, 0, False),
        (tick("Nothing to label"), SQUARE, 0, False),
        (tick("Nothing to label") + polygon(), None, 1, True),
        (tick("Unusable frame"), None, 0, False),
    ],
)
def test_an_annotator_says_so_when_there_are_no_shapes(added, shown, shapes, doubt):
    reading = read(added, shown, Tier.ANNOTATOR)
    assert (len(reading.annotation.shapes), bool(reading.doubt)) == (shapes, doubt)
    assert reading.decision is None


def test_only_offered_tags_are_known():
    data = task_showing(SQUARE)["data"]
    assert trust.doubt_of_tags(replace(SQUARE, tags=frozenset({"$smoke", "blood"})), data) is None
    assert "bile" in trust.doubt_of_tags(replace(SQUARE, tags=frozenset({"bile"})), data)


def test_a_result_names_its_assignment_by_ticket_or_by_region():
    result = offered(task_showing(SQUARE))
    assert trust.assignments_in(result[:1]) == trust.assignments_in(result[1:]) == {KEY}
    assert trust.assignments_in(polygon()) == set()


def test_whose_answer_it_is():
    own = {"completed_by": 7, "updated_by": 7, "was_cancelled": False}
    task = task_showing(SQUARE) | {"annotations": [own, own | {"was_cancelled": True}]}
    sent = digest(task["data"])

    def doubt(annotation=own, **changes):
        return trust.doubt_of_source(task | changes, annotation, 7, sent)

    assert doubt() is None
    assert "submitted" in doubt(own | {"completed_by": 8})
    assert "changed" in doubt(own | {"updated_by": 8})
    assert "changed" in doubt(own | {"updated_by": None})
    assert "altered" in doubt(data=task["data"] | {"image": "/other.png"})
    assert "more than one" in doubt(annotations=[own, own])
    assert "beforehand" in doubt(predictions=[{"result": APPROVE}])


KEYS = ["id", "type", "from_name", "value", "points", "labels", "choices", "text", "rle", "closed"]
JUNK = st.recursive(
    st.sampled_from([None, 1.5, -3, True, "", "verdict", "labels", "polygon", "Approve"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS), inner),
)


@given(JUNK, st.integers(0, 3), st.sampled_from(KEYS), st.booleans())
def test_a_mangled_result_is_read_without_a_crash_and_approves_nothing(junk, at, key, inside):
    result = offered(task_showing(SQUARE))
    (result[at]["value"] if inside else result[at])[key] = junk
    sent = trust.Sent(KEY, True, SQUARE, *SIZE, CLASSES)
    for mangled in (result, junk):
        trust.assignments_in(mangled)
        assert trust.read_result(mangled, sent).doubt
