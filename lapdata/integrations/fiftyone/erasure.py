"""Erasing samples from a workspace's FiftyOne database.

MongoDB keeps deleted documents in its journal and in free blocks, so all else is copied to a new
database, which takes the place of the old.
"""

import shutil
from collections.abc import Callable
from itertools import batched
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock, Timeout

from lapdata.domain.errors import LapdataError
from lapdata.integrations.fiftyone.app import BROWSE_LOCK, find_mongod
from lapdata.integrations.fiftyone.database import run_database, stop_database
from lapdata.system.durable import sync_folder

Strike = Callable[[bytes], bytes]
"""Overwrites whatever is to be erased, and keeps the length."""

_DATABASE = "fiftyone"
_CLEAN = "database.clean"
_BATCH = 1000


def erase_samples(folder: Path, strike: Strike) -> None:
    """Drop each sample that `strike` changes. Saved views and the like stay, as it leaves them."""
    if not folder.is_dir():
        return
    try:
        with FileLock(folder / BROWSE_LOCK, timeout=1), FileLock(folder / "host.lock"):
            _erase(folder, strike)
    except Timeout as error:
        raise LapdataError("`lapdata browse` is running; stop it") from error


def _erase(folder: Path, strike: Strike) -> None:
    scratch = folder / "erasing"
    for place in (folder, scratch):
        stop_database(place)
    _take_over(folder, scratch)  # From a run that was killed.
    if (folder / "database").exists():
        scratch.mkdir()
        _copy(folder, scratch, strike)
        (scratch / "database").rename(folder / _CLEAN)
        _take_over(folder, scratch)
    for log in folder.glob("*.log"):
        log.unlink()


def _take_over(folder: Path, scratch: Path) -> None:
    """Put a finished copy, if there is one, in the database's place."""
    if (folder / _CLEAN).exists():
        if (folder / "database").exists():
            (folder / "database").rename(Path(mkdtemp(dir=scratch), "old"))
        (folder / _CLEAN).rename(folder / "database")
        sync_folder(folder)
    if scratch.exists():
        shutil.rmtree(scratch)


def _copy(folder: Path, scratch: Path, strike: Strike) -> None:
    try:
        mongod = find_mongod()
    except LapdataError as error:
        raise LapdataError(f"{error}. Or delete {folder}, with its tags and views") from error
    from bson.raw_bson import RawBSONDocument
    from pymongo import MongoClient
    from pymongo.errors import PyMongoError

    with (
        run_database(mongod, folder) as old_uri,
        run_database(mongod, scratch) as new_uri,
        MongoClient(old_uri, document_class=RawBSONDocument) as old,
        MongoClient(new_uri, document_class=RawBSONDocument) as new,
    ):
        try:
            for name in old[_DATABASE].list_collection_names():
                source, target = old[_DATABASE][name], new[_DATABASE].create_collection(name)
                pairs = ((one.raw, strike(bytes(one.raw))) for one in source.find())
                droppable = name.startswith("samples.")
                kept = (RawBSONDocument(b) for a, b in pairs if a == b or not droppable)
                for batch in batched(kept, _BATCH):
                    target.insert_many(batch)
                new[_DATABASE].command("createIndexes", name, indexes=list(source.list_indexes()))
        except PyMongoError as error:
            raise LapdataError(f"{folder}: its database cannot be copied: {error}") from error
