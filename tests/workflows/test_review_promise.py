"""Promise: no order of actions gets a frame approved without the protocol's reviewers."""

import shutil
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from lapdata import Workspace
from lapdata.domain.review import Decision, Tier
from lapdata.workflows.answers import Outcome
from lapdata.workflows.queues import open_tasks
from tests.workspaces import TEAM, answer, square, team_workspace

ROLES = {name: {tier} for name, tier in TEAM.items()} | {"everything1": set(Tier)}
people = st.sampled_from(sorted(ROLES))
drawings = st.integers(5, 9).map(lambda left: square(left=left))
decisions = st.sampled_from([Decision.APPROVE, Decision.APPROVE, Decision.REJECT])


class AnyOrder(RuleBasedStateMachine):
    """Acts on one frame, and keeps its own account of what was accepted since the last work."""

    def __init__(self, workspace, reviewers, approvals):
        super().__init__()
        self.workspace, self.reviewers, self.approvals = workspace, reviewers, approvals
        (self.frame,) = (frame.id for frame in workspace.frames())
        self.names = {person.id: person.name for person in workspace.team()}
        self.handed, self.authors, self.verdicts = [], set(), []
        self.rejections, self.judged_revision, self.history = 0, None, []

    def now(self):
        return self.workspace.frames()[0]

    def record_verdict(self, name, tier, decision):
        self.verdicts.append((name, tier, decision))
        self.rejections += decision is Decision.REJECT
        self.judged_revision = self.now().revision
        if self.now().state in ("unlabelled", "annotating"):
            self.verdicts = []

    def send(self, task, drawing, decision):
        receipt = answer(self.workspace, task, drawing, decision, "see the edge")
        if receipt.outcome is not Outcome.ACCEPTED:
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
            for task in open_tasks(self.workspace):
                self.handed.append(task)
                self.send(task, drawing, decision)

    @rule(name=people)
    def hand_over(self, name):
        self.workspace.assign([self.frame], to=name)
        self.handed += open_tasks(self.workspace)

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
        self.approvals.append(self.frame)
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
        kept = [e for e in entries if e.event in ("revision", "approve", "reject")]
        assert kept[: len(self.history)] == self.history
        self.history = kept


@pytest.mark.parametrize(
    ("protocol", "reviewers"),
    [("three-tier", [Tier.INTERMEDIATE, Tier.AUDITOR]), ("two-tier", [Tier.AUDITOR])],
)
def test_no_order_of_actions_approves_without_the_reviewers(tmp_path, protocol, reviewers):
    template = team_workspace(tmp_path, patients="a", frames=1)
    template.add_person("everything1", list(Tier))
    (template.root / "lapdata.toml").write_text(f'protocol = "{protocol}"')
    numbers, approvals = count(), []

    def fresh():
        copy = shutil.copytree(template.root, tmp_path / f"copy{next(numbers)}")
        return AnyOrder(Workspace.open(copy), reviewers, approvals)

    run_state_machine_as_test(fresh, settings=settings(max_examples=10, stateful_step_count=16))
    assert approvals, "no example reached an approval, so nothing was checked"
