"""Projects and their tasks on the server.

Listings go past the SDK, whose models drop `omit` and cost more to build than the request.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import batched, count
from typing import Any

from lapdata.integrations.label_studio.connection import Connection
from lapdata.integrations.label_studio.screen import MODEL_VERSION

Record = dict[str, Any]

_PROJECT_PAGE = 100
_LISTING_PAGE = 1000
_READING_PAGE = 50
_TITLE_LIMIT = 50
_COUNTS = ("task_number", "total_annotations_number", "skipped_annotations_number")

_QUEUE_SETTINGS = {
    "show_collab_predictions": True,
    "sampling": "Sequential sampling",
    # With room for one answer, a colleague who only looks at a task would lock it for a day.
    "maximum_annotations": 100,
}
_COMPARED = (*_QUEUE_SETTINGS, "title", "description", "label_config", "model_version")


@dataclass(frozen=True, slots=True)
class Listed:
    id: int
    key: str
    stamp: str


def list_projects(connection: Connection) -> list[Record]:
    """Oldest first, each with its settings and its counts of tasks and annotations."""
    fields = ",".join(["id", "created_at", *_COMPARED, *_COUNTS])
    found: list[Record] = []
    for page in count(1):
        paging = {"page": page, "page_size": _PROJECT_PAGE}
        reply = connection.get("/api/projects/", include=fields, **paging).json()
        found += reply["results"]
        if not reply["next"]:
            break
    return sorted(found, key=lambda project: project["id"])


def queue_settings(name: str, email: str, marker: str, config: str) -> Record:
    """The server finds a person's queue by the login in its description."""
    return _QUEUE_SETTINGS | {
        "title": f"Frames for {name}"[:_TITLE_LIMIT].strip(),
        "description": f"The queue of {email} (lapdata {marker})",
        "label_config": config,
        "model_version": MODEL_VERSION,
    }


def picture_settings(marker: str) -> Record:
    return {
        "title": "Pictures (leave this alone)",
        "description": f"Holds the pictures of every queue (lapdata {marker})",
        "label_config": '<View><Image name="image" value="$image"/></View>',
    }


def create_project(connection: Connection, settings: Record) -> Record:
    made = connection.request("POST", "/api/projects/", json=settings).json()
    return dict(made) | dict.fromkeys(_COUNTS, 0)


def stream_path(project_id: int) -> str:
    return f"/projects/{project_id}/data?labeling=1"


class Project:
    """One project, with its settings and counts as they were when the sync began."""

    def __init__(self, connection: Connection, record: Record) -> None:
        self._connection = connection
        self._record = record
        self.id: int = record["id"]
        self.counts: tuple[int, ...] = tuple(record[name] or 0 for name in _COUNTS)
        self.size = self.counts[0]

    @property
    def ticks_beforehand(self) -> bool:
        """Whether somebody has made the config arrive with a choice selected."""
        return bool(re.search(r"<Choice\b[^>]*\bselected\b", self._record["label_config"], re.I))

    def restore(self, settings: Record) -> None:
        """Undo changes to its settings. With another `model_version`, frames arrive bare."""
        changes = {name: value for name, value in settings.items() if self._record[name] != value}
        if not self.size:
            changes.pop("model_version", None)  # Refused until a prediction has it.
        if changes:
            self._connection.request("PATCH", f"/api/projects/{self.id}/", json=changes)
            self._record |= changes

    def delete(self) -> None:
        self._connection.sdk.projects.delete(self.id)

    def newest(self) -> Listed | None:
        tasks = self._ask([], "-tasks:id", 1, None, {"include": "id,data,updated_at"})["tasks"]
        return _listed(tasks[0]) if tasks else None

    def listing(self) -> list[Listed]:
        return [_listed(task) for task in self._all([], include="id,data,updated_at")]

    def answered(self) -> dict[int, str]:
        """The time of last change of each task that has an annotation or a skip, by id."""
        _, annotations, skips = self.counts
        kinds = {"total_annotations": annotations, "cancelled_annotations": skips}
        return {
            task["id"]: task["updated_at"]
            for field, any_there in kinds.items()
            if any_there
            for task in self._all([_filter(field, "greater", 0)], include="id,updated_at")
        }

    def drafted(self) -> set[int]:
        drafts = [_filter("draft_exists", "equal", True, "Boolean")]
        return {task["id"] for task in self._all(drafts, include="id")}

    def draft(self, task_id: int, user_id: int) -> object:
        """The result that a person has begun and not submitted. Listings leave it out."""
        drafts = self._connection.get(f"/api/tasks/{task_id}/drafts").json()
        theirs = [one for one in drafts if one["created_username"].endswith(f", {user_id}")]
        return max(theirs, key=lambda one: one["updated_at"])["result"] if theirs else None

    def read(self, task_ids: Sequence[int]) -> Iterator[Record]:
        """Whole tasks, with their annotations and predictions."""
        for some in batched(task_ids, _READING_PAGE):
            yield from self._all([], {"all": False, "included": some}, fields="all")

    def add(self, tasks: Sequence[Record]) -> list[int]:
        """Not idempotent: after a failure the tasks may or may not be there."""
        path = f"/api/projects/{self.id}/import"
        reply = self._connection.request("POST", path, params={"return_task_ids": 1}, json=tasks)
        self.size += len(tasks)
        return list(reply.json()["task_ids"])

    def withdraw(self, task_id: int) -> None:
        """Take a task out of the stream. Whoever has it open can still submit it."""
        change = {"overlap": 0, "is_labeled": True}
        self._connection.request("PATCH", f"/api/tasks/{task_id}/", json=change)

    def remove(self, stamps: Mapping[int, str]) -> bool:
        """Delete tasks unless they have changed since they were read. True if all went."""
        removed = 0
        for some in batched(stamps, _READING_PAGE):
            removed += self.erase(some, *(_last_changed(stamps[task_id]) for task_id in some))
        return removed == len(stamps)

    def erase(self, task_ids: Sequence[int], *any_of: Record) -> int:
        """Delete tasks with whatever was drawn in them, and count them."""
        if not task_ids:
            return 0  # To the server, an empty selection is all tasks.
        body = {
            "selectedItems": {"all": False, "included": task_ids},
            "filters": {"conjunction": "or", "items": any_of},
        }
        action = {"id": "delete_tasks", "project": self.id}
        reply = self._connection.request("POST", "/api/dm/actions", params=action, json=body)
        removed: int = reply.json()["processed_items"]
        self.size -= removed
        return removed

    def _all(
        self, filters: list[Record], only: Record | None = None, **params: str
    ) -> Iterator[Record]:
        """Pages by id, so that neither a change meanwhile nor a server's limit hides a task."""
        last = 0
        while True:
            later = [*filters, _filter("id", "greater", last)]
            reply = self._ask(later, "tasks:id", _LISTING_PAGE, only, params)
            yield from reply["tasks"]
            if len(reply["tasks"]) >= reply["total"]:
                return
            last = reply["tasks"][-1]["id"]

    def _ask(
        self, filters: list[Record], order: str, size: int, only: Record | None, params: Record
    ) -> Record:
        query: Record = {"filters": {"conjunction": "and", "items": filters}, "ordering": [order]}
        if only:
            query["selectedItems"] = only
        fixed = {"project": self.id, "page_size": size, "resolve_uri": 0}
        reply = self._connection.get("/api/tasks/", query=json.dumps(query), **fixed, **params)
        return dict(reply.json())


def _filter(field: str, operator: str, value: object, kind: str = "Number") -> Record:
    return {"filter": f"filter:tasks:{field}", "operator": operator, "type": kind, "value": value}


def _last_changed(stamp: str) -> Record:
    """The server leaves a zero fraction of a second out of its stamps, and wants one back."""
    moment = f"{datetime.fromisoformat(stamp):%Y-%m-%dT%H:%M:%S.%fZ}"
    return _filter("updated_at", "equal", moment, "Datetime")


def _listed(task: Record) -> Listed:
    return Listed(task["id"], str(task["data"].get("key")), task["updated_at"])
