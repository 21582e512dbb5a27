"""One pass that brings Label Studio and the workspace into step. Any step can be repeated.

A task waits in its person's stream. Once it is answered, replaced or no longer wanted, it is
retired: out of the stream, but still read, since somebody may have it open or update it. A day
later it is read once more and deleted. No clock decides what is new: a task is read whenever the
server's stamp on it differs from the one on record.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, case, func, select, true

from lapdata.domain.errors import InputError, Problem
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Tier
from lapdata.formats.text import read_text
from lapdata.integrations.label_studio.accounts import Account, ensure_accounts, keep_only
from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.integrations.label_studio.pictures import MediaFolder, Pictures, Uploads
from lapdata.integrations.label_studio.projects import picture_settings, queue_settings
from lapdata.integrations.label_studio.screen import label_config
from lapdata.store.gate import NOT_HELD, PASSES_GATE, PICTURE_NAME
from lapdata.store.reviews import IS_UNLABELLED, TIME_ORDER, among
from lapdata.store.settings import GUIDELINES_FILE, read_settings
from lapdata.store.store import Store, now
from lapdata.store.tables import AnyRow, assignments, frames, people
from lapdata.store.tables import label_studio_tasks as tasks
from lapdata.workflows.review.assigning import assign
from lapdata.workflows.review.proposals import LATEST_PROPOSAL, MAY_GET_PROPOSAL
from lapdata.workflows.review.queues import admit_queued
from lapdata.workflows.review.team import team
from lapdata.workflows.serving.review_server import ReviewServer, home
from lapdata.workflows.serving.sync import SyncResult
from lapdata.workflows.serving.sync_records import (
    IN_STREAM,
    IS_WANTED,
    WITH_FRAMES,
    Projects,
    Queue,
    change_tasks,
    forget_tasks,
    overtaken_by_findings,
    sent_tasks,
    task_keys,
)
from lapdata.workflows.serving.sync_results import Results, Tally
from lapdata.workflows.serving.sync_sending import Sender, Vocabulary

RETIRED_FOR = timedelta(days=1)
ANSWERS_KEPT = 100  # In each queue. Every one of them is asked after in each thorough pass.

_GUIDELINES_LIMIT = 20_000

_OTHER_PROPOSAL = tasks.c.carried.is_(None) & tasks.c.proposal_id.is_distinct_from(
    case((MAY_GET_PROPOSAL & assignments.c.purpose.is_(None), LATEST_PROPOSAL))
)

Counts = dict[int, tuple[int, ...]]


def sync_pass(
    store: Store,
    server: ReviewServer,
    counts: Counts | None = None,
    progress: Progress = no_progress,
) -> SyncResult:
    """The caller holds the sync lock.

    The pass fills in `counts`. Given them again, it is a quick one: it looks only at projects
    whose numbers of tasks or annotations have changed, and so misses updates.
    """
    return _Pass(store, server, {} if counts is None else counts).run(progress)


class _Pass:
    def __init__(self, store: Store, server: ReviewServer, counts: Counts) -> None:
        self.store = store
        self.server = server
        self.counts = counts
        self.thorough = not counts
        self.tally = Tally()
        self.vocabulary = Vocabulary(store.classes(), read_settings(store.root).tags)
        self.projects = Projects(store, server.connection)
        holder = self.projects.ensure(None, picture_settings(self.projects.marker(None)))
        self.pictures: Pictures = Uploads(server.connection, holder.id)
        if server.media:
            self.pictures = MediaFolder(server.connection, holder.id, server.media)
        self.results = Results(store, self.pictures, home(store) / "strays", self.tally)
        self.removed_tasks = False

    def run(self, progress: Progress) -> SyncResult:
        admit_queued(self.store)
        members = {person.name: person.id for person in team(self.store)}
        accounts = ensure_accounts(self.server.connection, self.server.logins, members)
        self.results.people = {one.user_id: members[name] for name, one in accounts.items()}
        left = self._revoke(list(members))
        settings = self._settings({members[name]: account for name, account in accounts.items()})
        queues = [
            Queue(person, accounts[name].user_id, self.projects.ensure(person, settings[person]))
            for name, person in members.items()
        ]
        former = self._former_queues(set(members.values()))
        if self.thorough and isinstance(self.pictures, MediaFolder):
            self.pictures.open_to_people()

        in_doubt = [queue for queue in (*queues, *former) if self._read(queue)]
        if members and (self.thorough or left or self.tally.accepted or self.tally.skipped):
            _hand_on(self.store)
        if self.thorough:
            self._tend_pictures()
        for queue in (*queues, *former):
            self._retire(queue)
        for queue in queues:
            queue.project.restore(settings[queue.person_id])
        Sender(self.store, self.pictures, self.vocabulary, self.tally).send(queues, progress)
        for queue in queues:
            queue.project.restore(settings[queue.person_id])  # Some settings need a task.
        for queue in in_doubt:
            self._match(queue)  # An import that timed out may have arrived by now.
        if self.thorough:
            self._clear_away(queues, former)
        if self.removed_tasks or (self.thorough and isinstance(self.pictures, MediaFolder)):
            self.pictures.keep_only(self._pictures_in_use())

        self.counts |= {queue.person_id: queue.project.counts for queue in (*queues, *former)}
        # On somebody else's server, a person's link names their project.
        relinked = self.projects.made if self.server.remote else set()
        joined = [name for name, one in accounts.items() if one.is_new or members[name] in relinked]
        done = self.tally
        problems = list(dict.fromkeys(done.problems))
        return SyncResult(
            done.accepted, done.skipped, done.sent, done.aside, joined, left, problems
        )

    def _revoke(self, names: list[str]) -> list[str]:
        try:
            return keep_only(self.server.connection, self.server.logins, names)
        except LabelStudioError as error:
            if error.status != 403:
                raise
            self.tally.problems.append(Problem("a former member can still log in", str(error)))
            return []

    def _settings(self, accounts: dict[int, Account]) -> dict[int, dict[str, object]]:
        path, guidelines = self.store.root / GUIDELINES_FILE, ""
        try:
            guidelines = read_text(path, self.store.settings.encoding) if path.exists() else ""
        except InputError as error:
            self.tally.problems.append(Problem(str(path), str(error)))
        if len(guidelines) > _GUIDELINES_LIMIT:
            cause = f"only its first {_GUIDELINES_LIMIT:,} characters are shown"
            self.tally.problems.append(Problem(str(path), cause))
        config = label_config(guidelines[:_GUIDELINES_LIMIT])
        return {
            person: queue_settings(one.name, one.email, self.projects.marker(person), config)
            for person, one in accounts.items()
        }

    def _former_queues(self, members: set[int]) -> list[Queue]:
        queues = []
        for person in set(self.projects.people) - members:
            if project := self.projects.find(person):
                queues.append(Queue(person, None, project))
            else:
                forget_tasks(self.store, keys := task_keys(self.store, person))
                self.removed_tasks |= bool(keys)
        return queues

    def _read(self, queue: Queue) -> bool:
        """Take a queue's new results. True if tasks were lost, or their import was in doubt."""
        project = queue.project
        if self.counts.get(queue.person_id) == project.counts:
            return False
        lost = not self._matches(queue) and self._match(queue)
        if stamps := project.answered():
            rows = sent_tasks(self.store, _theirs(queue), among(tasks.c.task_id, stamps))
            self.results.collect(project, [r for r in rows if r.stamp != stamps[r.task_id]])
        return lost

    def _matches(self, queue: Queue) -> bool:
        """Ids only grow. So if the count and the newest task agree with the record, all do."""
        recorded = task_keys(self.store, queue.person_id)
        if None in recorded.values() or len(recorded) != queue.project.size:
            return False
        newest = queue.project.newest() if recorded else None
        return newest is None or recorded.get(newest.key) == newest.id

    def _match(self, queue: Queue) -> bool:
        """Compare every key. True if a task is missing, which is then sent again."""
        recorded, listing = task_keys(self.store, queue.person_id), queue.project.listing()
        found: dict[str, int] = {}
        for task in listing:
            if task.key in recorded and (task.key not in found or recorded[task.key] == task.id):
                found[task.key] = task.id
        if late := {key: {"task_id": at} for key, at in found.items() if recorded[key] != at}:
            with self.store.writing() as database:
                change_tasks(database, late)
        queue.project.size = len(listing)
        spare = [task.id for task in listing if found.get(task.key) != task.id]
        if stamps := self.results.collect_strays(queue.project, spare):
            queue.project.remove(stamps)
        # Only now, since reading a copy of a task needs the record of what was sent.
        forget_tasks(self.store, missing := recorded.keys() - found.keys())
        self.removed_tasks |= bool(spare or missing)
        return bool(missing)

    def _tend_pictures(self) -> None:
        """Remove pictures that were held or blacked out since, and replace tasks that lack one."""
        shown = func.json_each(tasks.c.pictures).table_valued("value")
        held = select(tasks.c.key, shown.c.value).select_from(tasks.join(shown, true()))
        held = held.where(~among(shown.c.value, self._pictures_in_use()))
        with self.store.reading() as database:
            hidden = database.execute(held).all()
        changes: dict[str, dict[str, object]] = {}
        if hidden:
            self.pictures.keep_only(self._pictures_in_use())
            gone = {row.value for row in hidden}
            for row in sent_tasks(self.store, among(tasks.c.key, (row.key for row in hidden))):
                changes[row.key] = {"pictures": [f for f in row.pictures if f not in gone]}
        if hidden or isinstance(self.pictures, MediaFolder) or self._uploads_in_doubt():
            there = set(self.pictures.urls.values())
            waiting = select(*tasks.c["key", "url"]).select_from(WITH_FRAMES)
            with self.store.reading() as database:
                for key, url in database.execute(waiting.where(IN_STREAM, IS_WANTED)):
                    if url not in there:
                        changes[key] = changes.get(key, {}) | {"spent": True, "blind": True}
        if changes:
            with self.store.writing() as database:
                change_tasks(database, changes)

    def _uploads_in_doubt(self) -> bool:
        """Listing uploads is slow, so an idle pass only tries the picture of the oldest task."""
        waiting = select(frames.c.sha256, tasks.c.url).select_from(WITH_FRAMES)
        oldest = waiting.where(IN_STREAM, IS_WANTED).order_by(tasks.c.sent_at).limit(1)
        with self.store.reading() as database:
            task = database.execute(oldest).first()
        return task is not None and not self.pictures.serves(task.url, task.sha256)

    def _pictures_in_use(self) -> set[str]:
        shown = func.json_each(tasks.c.pictures).table_valued("value")
        named = select(shown.c.value).select_from(tasks.join(shown, true()))
        ids = named.with_only_columns(func.substr(shown.c.value, 1, 16))
        in_use = select(PICTURE_NAME).where(frames.c.id.in_(ids), PICTURE_NAME.in_(named))
        with self.store.reading() as database:
            return set(database.scalars(in_use.where(PASSES_GATE)))

    def _retire(self, queue: Queue) -> None:
        """Take out of the stream what is not wanted, or has to be sent anew."""
        useless = tasks.c.spent | ~IS_WANTED | (tasks.c.user_id != (queue.user_id or 0))
        outdated = (tasks.c.vocabulary != self.vocabulary.digest) | _OTHER_PROPOSAL
        if self.thorough:
            outdated |= among(tasks.c.key, overtaken_by_findings(self.store, queue))
        rows = sent_tasks(self.store, _theirs(queue), IN_STREAM, useless | outdated)
        drafted = queue.project.drafted() if any(row.wanted for row in rows) else set()
        for row in rows:
            change: dict[str, object] = {"retired_at": now()}
            if row.wanted and row.task_id in drafted:
                if not row.spent and row.user_id == queue.user_id:
                    continue  # What somebody has begun is finished as it was begun.
                draft = self.results.draft(queue.project, row)
                if draft and draft.annotation and row.tier == Tier.ANNOTATOR:
                    change["carried"] = draft.annotation.to_json()
            if row.task_id is not None:
                queue.project.withdraw(row.task_id)
                with self.store.writing() as database:
                    change_tasks(database, {row.key: change})

    def _clear_away(self, queues: Sequence[Queue], former: Sequence[Queue]) -> None:
        for queue in (*queues, *former):
            if rows := _expired(sent_tasks(self.store, _theirs(queue), ~IN_STREAM)):
                self._delete(queue, rows)
        for queue in former:
            if not queue.project.size:
                queue.project.delete()

    def _delete(self, queue: Queue, rows: list[AnyRow]) -> None:
        drafted = queue.project.drafted()
        for row in rows:
            if row.task_id in drafted:
                self.results.keep_draft(queue.project, row)
        stamps = self.results.collect(queue.project, rows)
        # If one changed just now and stays, the next pass finds out which.
        if stamps and queue.project.remove(stamps):
            forget_tasks(self.store, (row.key for row in rows))
        self.removed_tasks = True


def _theirs(queue: Queue) -> ColumnElement[bool]:
    return assignments.c.person_id == queue.person_id


def _expired(retired: list[AnyRow]) -> list[AnyRow]:
    cutoff = (datetime.now(UTC) - RETIRED_FOR).isoformat()
    answered = sorted((row for row in retired if row.seen), key=lambda row: row.retired_at)
    surplus = {row.key for row in answered[:-ANSWERS_KEPT]}
    return [row for row in retired if row.retired_at < cutoff or row.key in surplus]


def _hand_on(store: Store) -> None:
    """Route frames to their next tier, and former members' untouched frames to colleagues."""
    assign(store, new_frames=False)
    later = assignments.alias()
    superseded = select(later.c.id).where(
        later.c.frame_id == frames.c.id, later.c.created_at > assignments.c.created_at
    )
    orphans = select(frames.c.id).join_from(assignments, frames).join(people)
    orphans = orphans.where(~people.c.active, ~superseded.exists(), NOT_HELD)
    orphans = orphans.where(IS_UNLABELLED, frames.c.revision_id.is_(None))
    with store.reading() as database:
        frame_ids = database.scalars(orphans.order_by(*TIME_ORDER)).all()
    if frame_ids and any(Tier.ANNOTATOR in person.roles for person in team(store)):
        assign(store, frame_ids)
