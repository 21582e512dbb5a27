"""What a folder holds: exactly, to put it back, and less what is random, to compare it."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256

_TEXTS = (".json", ".csv", ".md", ".html", ".txt")
_TIMES = re.compile(r'\d{4}-\d\d-\d\dT[\d:.]+\+00:00|(?<="seconds": )[\d.e-]+')
_CARD_CHECKSUM = re.compile(r'(?<="run.json": ")\w+')
_RANDOM_KEYS = (
    "SELECT pseudonym FROM patients ORDER BY id",
    "SELECT id FROM assignments ORDER BY rowid",
    "SELECT salt FROM withdrawals ORDER BY id",
    "SELECT hash FROM withdrawn_hashes",
)
_LOCKS = re.compile(r"(.*/)?\.locks(/[\w-]+)?/?|.*\.db-journal")
_PARTIAL = re.compile(r"\.[0-9a-f]{12}\.partial")

LEFTOVER = ".partial"
"""Stands for the random name of a file that was being written."""


def read_tree(folder):
    """Each file's content, and None for each folder, by its path from `folder`."""
    tree = {}
    for inner, folders, files in os.walk(folder):
        start = f"{inner}/"[len(f"{folder}/") :]
        tree |= dict.fromkeys(start + name for name in folders)
        for name in files:
            with open(f"{inner}/{name}", "rb") as file:  # noqa: PTH123 (quicker)
                tree[start + name] = file.read()
    return tree


def restore(folder, tree):
    """Files that are as they should be are not touched."""
    found = read_tree(folder)
    for name in sorted(found.keys() - tree.keys(), reverse=True):
        shutil.rmtree(folder / name) if found[name] is None else (folder / name).unlink()
    for name, content in tree.items():
        if content is None and name not in found:
            (folder / name).mkdir()
        elif content != found.get(name):
            (folder / name).write_bytes(content)


def state_of(folder):
    """Each file's digest and each table's rows, less times, locks and random keys."""
    tree, tables, keys = read_tree(folder), {}, {}
    for name in [name for name in tree if name.endswith(".db")]:
        del tree[name]
        with closing(sqlite3.connect(folder / name)) as database:
            tables |= {f"{name}: {table}": rows for table, rows in _tables(database)}
            for query in _RANDOM_KEYS if f"{name}: patients" in tables else ():
                for place, (key,) in enumerate(database.execute(query)):
                    keys[key] = "<hash>" if "hash" in query else f"<{query.split()[1]} {place}>"

    def plain(text):
        for key, stand_in in keys.items():
            text = text.replace(key, stand_in)
        return _CARD_CHECKSUM.sub("", _TIMES.sub("<time>", text))

    state = {name: tuple(sorted(plain(rows).split("\n"))) for name, rows in tables.items()}
    for name, content in tree.items():
        if content is not None and not _LOCKS.fullmatch(name):
            if name.endswith(_TEXTS):
                content = plain(content.decode(errors="replace")).encode()
            digest = None if _PARTIAL.search(name) else sha256(content).hexdigest()
            state[_PARTIAL.sub(LEFTOVER, name)] = digest
    return state


def _tables(database):
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
        rows = database.execute(f"SELECT * FROM {table}")
        names = [column[0] for column in rows.description]
        described = (dict(zip(names, row, strict=True)) for row in rows)
        yield table, "\n".join(repr(_unstamped(row)) for row in described)


def _unstamped(row):
    """A stamp is made of inodes and times."""
    return row | {"stamp": "<stamp>"} if row.get("stamp") else row


def differences(found, wanted):
    for name in sorted(found.keys() | wanted.keys()):
        if name not in found or name not in wanted:
            yield f"{name} is {'missing' if name in wanted else 'left over'}"
        elif isinstance(rows := found[name], tuple) and rows != wanted[name]:
            extra, lacking = set(rows) - set(wanted[name]), set(wanted[name]) - set(rows)
            yield f"{name} has {sorted(extra)[:1]!s:.300} for {sorted(lacking)[:1]!s:.300}"
        elif found[name] != wanted[name]:
            yield f"{name} differs"
