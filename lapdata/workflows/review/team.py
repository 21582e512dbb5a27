"""Who is on the team, and in which roles."""

from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import UsageError
from lapdata.domain.patients import name_key
from lapdata.domain.review import Person, Tier
from lapdata.store.reviews import find_person, read_team
from lapdata.store.store import Store
from lapdata.store.tables import assignments, people
from lapdata.workflows.review.desk import open_desk

_LONGEST_NAME = 80


def team(store: Store) -> list[Person]:
    """The people who are on the team now."""
    with store.reading() as connection:
        return [person for person in read_team(connection).values() if person.active]


def add_person(store: Store, name: str, roles: str | Sequence[str]) -> Person:
    """Add a person, or more roles to one. Nobody serves in two tiers of the same frame."""
    name = " ".join(name.split())
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
        raise UsageError(f"a name is 1 to {_LONGEST_NAME} printable characters")
    wanted = {role.lower() for role in one_or_many(roles)}
    if not wanted or not wanted <= set(Tier):
        raise UsageError(f"a role is one of: {', '.join(Tier)}")
    key = name_key(name)
    with store.writing() as connection:
        had = connection.scalar(
            select(people.c.roles).where(people.c.name_key == key, people.c.active)
        )
        now = {"roles": sorted(wanted.union(had or ())), "active": True}
        added = insert(people).values(name=name, name_key=key, **now)
        connection.execute(added.on_conflict_do_update(["name_key"], set_=now))
        return find_person(connection, name)


def remove_person(store: Store, name: str) -> int:
    """Take somebody off the team. Their work stays, and their queue goes back to be handed on.

    Returns how many frames they had waiting.
    """
    with open_desk(store) as desk:
        person = find_person(desk.connection, name)
        waiting = desk.take_back(assignments.c.person_id == person.id)
        desk.connection.execute(update(people).where(people.c.id == person.id), {"active": False})
    return len(waiting)
