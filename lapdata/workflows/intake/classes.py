"""Adding and renaming classes. An id never changes its meaning."""

import re
from collections.abc import Iterable
from dataclasses import asdict, replace

from sqlalchemy import delete, insert, select, update

from lapdata.domain.classes import ClassSet, LabelClass, default_colour, label_key
from lapdata.domain.errors import InputError, UsageError, did_you_mean
from lapdata.store import tables
from lapdata.store.store import Store, read_classes


def add_class(store: Store, name: str, colour: str | None = None) -> LabelClass:
    """Add a class with the next id. In frames annotated so far it is unknown, not absent."""
    if colour is not None and not re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        raise UsageError(f'the colour "{colour}" is not of the form #rrggbb')
    with store.writing() as connection:
        known = read_classes(connection)
        added = LabelClass(len(known), _tidy(name), (colour or default_colour(len(known))).lower())
        _require_distinct([*known, added])
        connection.execute(insert(tables.classes), asdict(added))
    return added


def rename_class(store: Store, old: str, new: str) -> LabelClass:
    """The old name stays as an alias, so files that use it keep their meaning."""
    with store.writing() as connection:
        known = read_classes(connection)
        class_id = known.find(old)
        if class_id is None:
            raise UsageError(f'there is no class "{old}"{did_you_mean(old, known.names)}')
        if class_id >= len(known):
            raise UsageError(f'"{old}" cannot be renamed')
        before = known[class_id]
        kept = (
            name for name in (*before.aliases, before.name) if label_key(name) != label_key(new)
        )
        after = replace(before, name=_tidy(new), aliases=tuple(kept))
        _require_distinct(after if item is before else item for item in known)
        this = tables.classes.c.id == class_id
        connection.execute(update(tables.classes).where(this), asdict(after))
    return after


def replace_classes(store: Store, classes: ClassSet) -> None:
    with store.writing() as connection:
        for using in (tables.assignments, tables.revisions):
            if connection.execute(select(using.c.id).limit(1)).first():
                raise UsageError(
                    f"{store.root} is already a workspace, and its classes are in use; "
                    "`lapdata classes` adds and renames them"
                )
        connection.execute(delete(tables.classes))
        connection.execute(insert(tables.classes), [asdict(item) for item in classes])


def _require_distinct(classes: Iterable[LabelClass]) -> None:
    try:
        ClassSet(classes)
    except InputError as error:
        raise UsageError(str(error)) from error


def _tidy(name: str) -> str:
    return " ".join(name.split())
