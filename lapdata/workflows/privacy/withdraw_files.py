"""Deleting the files that a withdrawal leaves without an owner.

They are found by what the database still names, so this also takes what a killed command or an
earlier blackout left. Only names that lapdata gives are matched: users' own files may lie beside.
"""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select

from lapdata.store.cache import CACHE_FOLDER, erase_cached
from lapdata.store.database import OLDER_FORMATS
from lapdata.store.pages import PAGES
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.store.withdrawn import Withdrawn
from lapdata.system.durable import is_partial, sync_folder
from lapdata.workflows.scoring.evaluation_record import record_files

_PICTURE = re.compile(
    r"frames/([0-9a-f]{16}/[0-9a-f]{16}|stills/[0-9a-f]{2}/[0-9a-f]{32}"
    r"|blacked-out/[0-9a-f]{2}/[0-9a-f]{16}-[0-9a-f]{16})\.\w+"
)
_NAMED_BY_FRAME = ("masks", CACHE_FOLDER, "fiftyone/maps", "label-studio/media")
_HANDED_OUT = ("packs", "exports")
_LISTS = (".csv", ".json", ".txt", "")
_AN_ID = re.compile(r"[0-9a-f]{16}")


def erase_files(store: Store, withdrawn: Withdrawn) -> None:
    """The caller keeps out packs and exports, and whatever stores a picture before its row."""
    root = store.root
    with store.lock("blackout"):
        images, checksums = set[str](), set[str]()
        named = frames.c["image", "original_image", "sha256", "original_sha256"]
        with store.reading() as connection:
            for row in connection.execute(select(*named)):
                images.update(row[:2])
                checksums.update(row[2:])
        pictures = _files(root / "frames")
        _delete([f for f in pictures if _is_spare(f.relative_to(root).as_posix(), images)])
    entries = (root / CACHE_FOLDER).glob("*/*/*.safetensors")
    erase_cached(root, {file.stem for file in entries} - checksums)
    for video_folder in root.glob("frames/*/"):
        if _AN_ID.fullmatch(video_folder.name) and not any(video_folder.iterdir()):
            video_folder.rmdir()
    for name in _NAMED_BY_FRAME:
        inside = (root / name).rglob("*")
        _delete([path for path in inside if is_partial(path.name) or withdrawn.named_in(path.name)])
    records = (*record_files(store), *root.glob("runs/*/.*.partial"))
    _delete([file for file in records if _names_any(file, withdrawn)])
    strays = _files(root / "label-studio" / "strays")
    _delete([f for f in strays if is_partial(f.name) or withdrawn.named_in(f.read_bytes())])
    _delete([f for f in root.iterdir() if f.name in PAGES or is_partial(f.name)])
    _delete(list(root.glob(OLDER_FORMATS)))  # Whole copies of the database.
    for folder in (inner for name in _HANDED_OUT for inner in root.glob(f"{name}/*/")):
        _take_out_of(folder, withdrawn)


def _take_out_of(folder: Path, withdrawn: Withdrawn) -> None:
    """The rest of a pack or an export stays, as somebody's work may be in it."""
    if folder.name.endswith(".lapdata-partial"):
        return shutil.rmtree(folder)
    if theirs := [path for path in folder.rglob("*") if withdrawn.named_in(path.name)]:
        lists = (f for f in _files(folder) if f.suffix in _LISTS and not _AN_ID.search(f.name))
        # The lists first: once the frames are gone, a rerun would not look at them.
        _delete([file for file in lists if _names_any(file, withdrawn)])
        _delete(theirs)
    return None


def _names_any(file: Path, withdrawn: Withdrawn) -> bool:
    with file.open("rb") as content:
        tail = b""
        while piece := content.read(2**24):
            if withdrawn.named_in(tail + piece):
                return True
            tail = piece[-64:]
    return False


def _is_spare(picture: str, in_use: set[str]) -> bool:
    return is_partial(Path(picture).name) or bool(
        _PICTURE.fullmatch(picture) and picture not in in_use
    )


def _files(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*") if not file.is_dir())


def _delete(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    for folder in filter(Path.exists, {path.parent for path in paths}):
        sync_folder(folder)
