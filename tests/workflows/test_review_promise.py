"""Promise: no order of actions gets a frame approved without the protocol's reviewers,
loses a drawing, shows a blind reader another's work, or strands the frame."""

from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from sqlalchemy import select

from lapdata.domain.errors import ReviewError
from lapdata.domain.review import ON_APPROVED, Decision, Purpose, Tier
from lapdata.domain.shapes import Annotation
from lapdata.store.tables import answers, assignments, readings, revisions
from lapdata.workflows.review.answers import Outcome
from lapdata.workflows.review.queues import open_tasks
from tests.protocols import use_protocol
from tests.workspaces import TEAM, answer, square, team_workspace

ROLES = {name: {tier} for name, tier in TEAM.items()} | {"everything1": set(Tier)}
ROLES |= {"annotator2": {Tier.ANNOTATOR}, "annotator3": {Tier.ANNOTATOR}}
people = st.sampled_from(sorted(ROLES))
drawings = st.integers(5, 9).map(lambda left: square(left=left))
decisions = st.sampled_from([Decision.APPROVE, Decision.APPROVE, Decision.REJECT])


class AnyOrder(RuleBasedStateMachine):
    """Acts on one frame, and keeps its own account of what was accepted since the last work."""

    def __init__(self, workspace, reviewers, reached):
        super().__init__()
        self.workspace, self.reviewers, self.reached = workspace, reviewers, reached
        (self.frame,) = (frame.id for frame in workspace.frames())
        self.names = {person.id: person.name for person in workspace.team()}
        self.handed, self.authors, self.verdicts = [], set(), []
        self.rejections, self.judged_revision, self.history = 0, None, []
        self.drawn = set()

    def now(self):
        return self.workspace.frames()[0]

    def purpose(self, assignment):
        with self.workspace.reading() as database:
            return database.scalar(select(assignments.c.purpose).filter_by(id=assignment))

    def collect_tasks(self):
        tasks = open_tasks(self.workspace)
        self.handed += tasks
        for task in tasks:
            if self.purpose(task.assignment):
                assert self.names[task.person_id] not in self.authors
                assert (task.shown, task.base_revision, task.second) == (Annotation(), None, None)
                assert not task.remarks and not task.settling
        return tasks

    def record_verdict(self, name, tier, decision):
        self.verdicts.append((name, tier, decision))
        self.rejections += decision is Decision.REJECT
        self.judged_revision = self.now().revision
        if self.now().state in ("unlabelled", "annotating"):
            self.verdicts = []

    def send(self, task, drawing, decision):
        before, purpose = self.now(), self.purpose(task.assignment)
        receipt = answer(self.workspace, task, drawing, decision, "see the edge")
        self.drawn.add(drawing or task.base)
        if receipt.outcome is Outcome.ACCEPTED:
            self.reached.add(purpose)
        if receipt.outcome is not Outcome.ACCEPTED or purpose in ON_APPROVED:
            assert self.now() == before
            return
        if task.tier is Tier.ANNOTATOR:
            self.authors.add(self.names[task.person_id])
            self.verdicts = []
        else:
            self.record_verdict(self.names[task.person_id], task.tier, decision)

    @rule(drawing=st.none() | drawings, decision=decisions, steps=st.integers(1, 3))
    def work_in_turn(self, drawing, decision, steps):
        for _ in range(steps):
            self.workspace.assign()
            for task in self.collect_tasks():
                self.send(task, drawing, decision)

    @rule(name=people)
    def hand_over(self, name):
        self.workspace.assign([self.frame], to=name)
        self.collect_tasks()

    @rule()
    def calibrate(self):
        before = self.now()
        self.workspace.assign(calibration=True)
        self.collect_tasks()
        assert self.now() == before

    @rule(which=st.integers(0, 99), drawing=st.none() | drawings, decision=st.none() | decisions)
    def answer_any_assignment_ever_made(self, which, drawing, decision):
        if self.handed:
            self.send(self.handed[which % len(self.handed)], drawing, decision)

    @rule(name=people, decision=decisions)
    def type_a_verdict(self, name, decision):
        tier = {"in_review": Tier.INTERMEDIATE, "in_audit": Tier.AUDITOR}.get(self.now().state)
        if decision is Decision.APPROVE:
            result = self.workspace.approve([self.frame], by=name)
        else:
            result = self.workspace.reject([self.frame], by=name, comment="no")
        if result.states:
            self.record_verdict(name, tier, decision)

    @rule()
    def reopen(self):
        if self.workspace.reopen([self.frame]).states:
            self.verdicts = []

    @rule()
    def take_what_is_aside(self):
        for kept in self.workspace.aside()[:1]:
            with self.workspace.reading() as database:
                asked = database.scalar(select(answers.c.assignment_id).filter_by(id=kept.id))
            if self.purpose(asked) in ON_APPROVED:
                before = self.now()
                with suppress(ReviewError):
                    self.workspace.resolve(kept.id, take=True)
                assert self.now() == before
                return
            self.workspace.resolve(kept.id, take=True)
            self.authors |= {kept.person} if kept.tier is Tier.ANNOTATOR else set()
            self.verdicts = []

    @rule(name=people)
    def leave_and_return(self, name):
        self.workspace.remove_person(name)
        self.workspace.add_person(name, sorted(ROLES[name]))

    @invariant()
    def approval_has_every_reviewer(self):
        if self.now().state != "approved":
            return
        self.reached.add("approval")
        assert list(dict.fromkeys(tier for _, tier, _ in self.verdicts)) == self.reviewers
        assert self.verdicts[-1][2] is Decision.APPROVE
        assert self.judged_revision == self.now().revision
        if any(decision is Decision.REJECT for _, _, decision in self.verdicts):
            assert self.rejections >= 2, "only a repeated rejection is the auditor's to settle"
        judges = {(name, tier) for name, tier, _ in self.verdicts}
        assert len({name for name, _ in judges}) == len(judges)
        assert all(tier in ROLES[name] and name not in self.authors for name, tier in judges)

    @invariant()
    def history_only_grows(self):
        entries = self.workspace.log(self.frame).entries
        kept = [e for e in entries if e.event in ("revision", "reading", "approve", "reject")]
        assert kept[: len(self.history)] == self.history
        self.history = kept

    def teardown(self):
        """Whatever came before, ordinary work finishes the frame, and every drawing is kept."""
        for _ in range(4):  # Two readings and two verdicts.
            if self.now().state != "approved":
                self.work_in_turn(square(left=4), Decision.APPROVE, steps=1)
        assert self.now().state == "approved"
        self.approval_has_every_reviewer()
        self.calibrate()
        self.work_in_turn(square(left=3), None, steps=1)
        with self.workspace.reading() as database:
            rows = [*database.execute(select(revisions)), *database.execute(select(readings))]
            aside = database.scalars(select(answers.c.content).where(answers.c.doubt != "")).all()
        kept = [*(row._asdict() for row in rows), *(content["annotation"] for content in aside)]
        assert self.drawn <= set(map(Annotation.from_json, kept))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reviewers", "read_twice"),
    [
        ([Tier.INTERMEDIATE, Tier.AUDITOR], 0),
        ([Tier.INTERMEDIATE, Tier.AUDITOR], 1),
        ([Tier.AUDITOR], 1),
    ],
)
def test_no_order_of_actions_approves_without_the_reviewers(tmp_path, reviewers, read_twice):
    workspace = team_workspace(tmp_path, patients="a", frames=1)
    for name, roles in ROLES.items():
        workspace.add_person(name, sorted(roles))
    use_protocol(workspace, [Tier.ANNOTATOR, *reviewers], read_twice=read_twice)
    database = workspace.root / "lapdata.db"
    untouched, reached = database.read_bytes(), set()

    def fresh():
        database.write_bytes(untouched)  # One workspace throughout keeps its compiled queries.
        return AnyOrder(workspace, reviewers, reached)

    run_state_machine_as_test(fresh, settings=settings(max_examples=6, stateful_step_count=16))
    readings_due = {Purpose.FIRST, Purpose.SECOND} if read_twice else set()
    assert reached == {None, "approval", Purpose.CALIBRATION, *readings_due}
