"""Every state that the machine can reach, for a team in which everybody may do everything."""

from contextlib import suppress
from dataclasses import replace

import pytest

from lapdata.domain.errors import ReviewError
from lapdata.domain.review import Person, Protocol, Review, State, Tier

THREE = Protocol("three-tier", (Tier.INTERMEDIATE, Tier.AUDITOR), settle_after=2, batch=50)
PEOPLE = [Person(number, f"person{number}", frozenset(Tier)) for number in (1, 2, 3, 4)]


def reachable(people):
    seen, frontier = set(), [Review()]
    while frontier:
        review = replace(frontier.pop(), round=1)
        if review in seen:
            continue
        seen.add(review)
        frontier += [review.reopened(), review.handed_back()]
        for person in people:
            frontier.append(review.submitted(1, person, THREE))
            for step in (review.approved, review.rejected):
                with suppress(ReviewError):
                    frontier.append(step(person, 1, THREE))
    return seen


def test_every_approval_has_three_different_people():
    approved = [review for review in reachable(PEOPLE) if review.state is State.APPROVED]
    assert {review.basis for review in approved} == {"intermediate+auditor", "settled by auditor"}
    for review in approved:
        (first_tier, reviewer), *_, (last_tier, auditor) = review.judges
        assert (first_tier, last_tier) == THREE.reviewers
        assert review.authors
        assert len({reviewer, auditor, *review.authors}) == 2 + len(review.authors)


def test_two_people_can_never_approve():
    assert State.APPROVED not in {review.state for review in reachable(PEOPLE[:2])}


def test_the_second_rejection_goes_to_the_auditor():
    annotator, reviewer, auditor, _ = PEOPLE
    review = Review().submitted(1, annotator, THREE).rejected(reviewer, 1, THREE)
    assert (review.state, review.round) == (State.UNLABELLED, 2)
    review = review.submitted(2, annotator, THREE).rejected(reviewer, 2, THREE)
    assert (review.state, review.settling) == (State.IN_AUDIT, True)
    assert review.approved(auditor, 3, THREE).basis == "settled by auditor"
    assert review.rejected(auditor, 2, THREE).state is State.UNLABELLED


def test_an_import_cannot_approve_what_the_team_has_touched():
    imported = Review().imported_as_approved(1)
    assert (imported.state, imported.basis) == (State.APPROVED, "imported")
    for touched in (imported.reopened(), Review().submitted(1, PEOPLE[0], THREE)):
        with pytest.raises(ReviewError, match="bypass"):
            touched.imported_as_approved(2)
