"""Taking withdrawn patients' tasks and pictures out of Label Studio."""

from contextlib import nullcontext
from itertools import batched

from sqlalchemy import select

from lapdata.integrations.label_studio.connection import Connection
from lapdata.integrations.label_studio.erasure import erase_tasks
from lapdata.integrations.label_studio.pictures import Uploads
from lapdata.integrations.label_studio.server import attach
from lapdata.store.store import Store
from lapdata.store.tables import backups
from lapdata.store.withdrawn import Withdrawn
from lapdata.workflows.serving.review_server import logins_file, remembered_remote, server_state
from lapdata.workflows.serving.sync_records import Projects

_BATCH = 250


def erase_from_own_server(store: Store, withdrawn: Withdrawn) -> None:
    with attach(server_state(store)) or nullcontext():  # Refuses one on another machine.
        erase_tasks(server_state(store), withdrawn.named_in)


def erase_from_remote(store: Store, withdrawn: Withdrawn) -> None:
    """What its API allows: the tasks with their results and drafts, and the uploads' records."""
    if (remote := remembered_remote(store)) is None:
        return
    with Connection(remote.url, remote.token) as connection:
        projects = Projects(store, connection)
        for queue in filter(None, map(projects.find, projects.people)):
            theirs = [task.id for task in queue.listing() if withdrawn.named_in(task.key)]
            for some in batched(theirs, _BATCH):
                queue.erase(some)
        projects.marker(None)
        if holder := projects.find(None):
            uploads = Uploads(connection, holder.id)
            uploads.keep_only({name for name in uploads.urls if not withdrawn.named_in(name)})


def beyond_reach(store: Store) -> list[str]:
    """The other servers and the backups that may hold a patient."""
    remote, notes = remembered_remote(store), []
    if remote:
        notes.append(
            f"Label Studio at {remote.url} keeps deleted uploads on its disk. Ask whoever runs it "
            "to delete the files in its media/upload that no project lists, to vacuum its "
            "database, and to go through its logs and backups."
        )
    current = logins_file(store, remote)
    if any(file != current for file in current.parent.glob("logins-*.json")):
        notes.append(
            "This workspace has used another Label Studio, which may still hold the patient. "
            "Choose it with `lapdata review sync --url`, and withdraw the patient again."
        )
    with store.reading() as connection:
        notes += [
            f"The backup in {folder} keeps the patient until you delete it, or run "
            "`lapdata backup` with that folder after the erasure."
            for folder in connection.scalars(select(backups.c.folder))
        ]
    return notes
