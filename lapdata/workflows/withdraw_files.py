"""Deleting the files that a withdrawal leaves without an owner.

They are found by what the database still names, so this also takes what a killed command or an
earlier blackout left. Only names that lapdata gives are matched: users' own files may lie beside.
"""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select

from lapdata.store.cache import CACHE_FOLDER
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.store.withdrawn import Withdrawn
from lapdata.system.durable import sync_folder
from lapdata.workflows.blackouts import PREVIEW_PAGE
from lapdata.workflows.held import HELD_PAGE
from lapdata.workflows.segments import SEGMENTS_PAGE
from lapdata.workflows.select import SHEET_FILE

PAGES = (HELD_PAGE, PREVIEW_PAGE, SEGMENTS_PAGE, SHEET_FILE, "report.html")
"""They show or name frames of any patient, and their commands write them again."""

_PARTIAL = re.compile(r"\.[0-9a-f]{12}\.partial")
_PICTURE = re.compile(
    r"frames/([0-9a-f]{16}/[0-9a-f]{16}|stills/[0-9a-f]{2}/[0-9a-f]{32}"
    r"|blacked-out/[0-9a-f]{2}/[0-9a-f]{16}-[0-9a-f]{16})\.\w+"
)
_CACHED = re.compile(r"([0-9a-f]{64})\.safetensors")
_NAMED_BY_FRAME = ("masks", CACHE_FOLDER, "fiftyone/maps", "label-studio/media")
_HANDED_OUT = ("packs", "exports")
_LISTS = (".csv", ".json", ".txt", "")
_A_FRAME = re.compile(r"[0-9a-f]{16}")


def erase_files(store: Store, withdrawn: Withdrawn) -> None:
    """The caller keeps out `ingest` and `import`, whose pictures come before their rows."""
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
    cached = ((file, _CACHED.fullmatch(file.name)) for file in _files(root / CACHE_FOLDER))
    _delete([file for file, found in cached if found and found[1] not in checksums])
    for folder in _NAMED_BY_FRAME:
        files = _files(root / folder)
        _delete([f for f in files if _is_partial(f) or _is_named(f, root, withdrawn)])
    for folder_of_one in (*root.glob("frames/*/"), *root.glob("fiftyone/maps/*/*/")):
        if _A_FRAME.fullmatch(folder_of_one.name) and not any(folder_of_one.iterdir()):
            folder_of_one.rmdir()
    strays = _files(root / "label-studio" / "strays")
    _delete([f for f in strays if _is_partial(f) or withdrawn.named_in(f.read_bytes())])
    _delete([f for f in root.iterdir() if f.name in PAGES or _is_partial(f)])
    with store.lock("export"), store.lock("pack"):
        for folder in (inner for name in _HANDED_OUT for inner in root.glob(f"{name}/*/")):
            _take_out_of(folder, withdrawn)


def _take_out_of(folder: Path, withdrawn: Withdrawn) -> None:
    """The rest of a pack or an export stays, as somebody's work may be in it."""
    if folder.name.endswith(".lapdata-partial"):
        return shutil.rmtree(folder)
    files = list(_files(folder))
    if theirs := [file for file in files if withdrawn.named_in(file.name)]:
        lists = (f for f in files if f.suffix in _LISTS and not _A_FRAME.search(f.name))
        # The lists first: once the frames are gone, a rerun would not look at them.
        _delete([file for file in lists if _lists_any(file, withdrawn)])
        _delete(theirs)
    return None


def _lists_any(file: Path, withdrawn: Withdrawn) -> bool:
    with file.open("rb") as content:
        tail = b""
        while piece := content.read(2**24):
            if withdrawn.named_in(tail + piece):
                return True
            tail = piece[-64:]
    return False


def _is_spare(picture: str, in_use: set[str]) -> bool:
    return _is_partial(Path(picture)) or bool(_PICTURE.fullmatch(picture) and picture not in in_use)


def _is_partial(file: Path) -> bool:
    return bool(_PARTIAL.fullmatch(file.name))


def _is_named(file: Path, root: Path, withdrawn: Withdrawn) -> bool:
    return withdrawn.named_in(file.relative_to(root).as_posix())


def _files(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*") if not file.is_dir())


def _delete(files: list[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
    for folder in {file.parent for file in files}:
        sync_folder(folder)
