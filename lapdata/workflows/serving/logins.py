"""People's links, logins and passwords for Label Studio."""

from dataclasses import dataclass, field

from sqlalchemy import select

from lapdata.domain.errors import UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.reviews import find_person
from lapdata.store.store import Store
from lapdata.store.tables import label_studio_projects as projects
from lapdata.workflows.review.team import team


@dataclass(frozen=True, slots=True)
class PersonLogin:
    name: str
    link: str
    login: str
    password: str = field(repr=False)


def logins(store: Store, name: str | None = None) -> list[PersonLogin]:
    """What to hand each member who has an account, or just one. It needs no server."""
    from lapdata.integrations.label_studio.credentials import open_credentials
    from lapdata.integrations.label_studio.projects import stream_path
    from lapdata.workflows.serving.review_server import (
        logins_file,
        remembered_address,
        remembered_remote,
    )

    remote, members = remembered_remote(store), team(store)
    with store.reading() as database:
        members = members if name is None else [find_person(database, name)]
        project_of = {row.person_id: row.project_id for row in database.execute(select(projects))}
    with open_credentials(logins_file(store, remote)) as stored:
        known = {who: login for who, login in stored.logins.items() if login.user_id is not None}

    def link(person_id: int) -> str:
        if remote is None:
            return f"{remembered_address(store)}/queue"
        project = project_of.get(person_id)
        return remote.url + (stream_path(project) if project else "/projects/")

    found = [
        PersonLogin(person.name, link(person.id), login.email, login.password)
        for person in members
        if (login := known.get(person.name))
    ]
    if name is not None and not found:
        raise UsageError(f"{members[0].name} has no account yet; run `lapdata review serve`")
    return found


def reset_password(store: Store, name: str, *, progress: Progress = no_progress) -> PersonLogin:
    """Give a person a new password, and end their sessions."""
    from lapdata.integrations.label_studio import accounts
    from lapdata.workflows.serving.review_server import visit

    with store.reading() as database:
        person = find_person(database, name)
    with visit(store, progress) as server:
        accounts.reset_password(server.connection, server.logins, person.name)
    return logins(store, name)[0]
