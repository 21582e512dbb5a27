"""Making a lost or damaged file again. Nothing is written that lacks the recorded checksum."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, select

from lapdata.domain.errors import InputError, Problem
from lapdata.domain.faults import TO_FIND_VIDEOS
from lapdata.domain.progress import Progress
from lapdata.formats.images import clean_image, unturned
from lapdata.formats.json_file import read_json
from lapdata.formats.labelme_shapes import decode_base64
from lapdata.store.cache import erase_cached
from lapdata.store.recorded import Recorded
from lapdata.store.reviews import among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, backups, frames, videos
from lapdata.system.durable import remove_tree, sync_names
from lapdata.system.parallel import in_threads
from lapdata.workflows.privacy.blackout_copies import blacked_out

# Named like a video's folder, so that a withdrawal takes whatever a kill leaves here.
_SCRATCH = f"frames/{0:016}"
_INSTANT_S = 1e-5
_OTHER_BYTES = "other bytes: it has changed, or so has a library that lapdata decodes with"


def rebuild(
    store: Store, record: Connection, files: Collection[Recorded], progress: Progress
) -> dict[str, str]:
    """From a backup, or else from the source. Returns why each of the others cannot be mended."""
    root, left = store.root, list(files)
    erase_cached(root, (file.sha256 for file in files))  # It may rest on the damaged content.
    remove_tree(root / _SCRATCH)
    for folder in map(Path, record.scalars(select(backups.c.folder)).all()):
        left = [file for file in left if not file.copy(folder, root)]
    lost = {file.name: "no backup has it, and only training can make it" for file in left}

    own = frames.c["id", "time_s", "video_id", "source_path", "original_image", "original_sha256"]
    wanted = select(*own, videos.c.path).outerjoin_from(frames, videos)
    by_video = defaultdict(list)
    for frame in record.execute(wanted.where(among(frames.c.original_image, lost))):
        by_video[frame.video_id].append(frame)
    stills = by_video.pop(None, [])
    causes = in_threads(lambda frame: _still(root, frame, store.settings.encoding), stills)
    outcomes = list(zip(stills, causes, strict=True))
    for theirs in by_video.values():
        outcomes += zip(theirs, _video_frames(root, theirs, progress), strict=True)
    lost |= {frame.original_image: cause for frame, cause in outcomes if cause}
    for frame, cause in outcomes:  # Frames can share a picture, and any one's source will do.
        if cause is None:
            lost.pop(frame.original_image, None)

    for name, cause in rebuild_copies(root, record, lost).items():
        if cause is None:
            del lost[name]
        else:
            lost[name] = cause
    sync_names(root, (file.name for file in files if file.name not in lost))
    return lost


def rebuild_copies(root: Path, record: Connection, names: Collection[str]) -> dict[str, str | None]:
    """Those of these files that are blacked-out copies, each with the cause if it failed."""

    def rebuild_one(frame: AnyRow) -> str | None:
        try:
            content = blacked_out(
                root / frame.original_image, frame.original_sha256, frame.blackout
            )
        except InputError:
            return "its original is damaged"
        fits = Recorded(frame.image, frame.sha256).put(root, content)
        return None if fits else f"its original gives {_OTHER_BYTES}"

    own = frames.c["image", "sha256", "original_image", "original_sha256", "blackout"]
    copies = select(*own).where(
        among(frames.c.image, names), frames.c.image != frames.c.original_image
    )
    rows = record.execute(copies).all()
    return dict(zip((row.image for row in rows), in_threads(rebuild_one, rows), strict=True))


def _original(frame: AnyRow) -> Recorded:
    return Recorded(frame.original_image, frame.original_sha256)


def _still(root: Path, frame: AnyRow, encoding: str | None) -> str | None:
    source = root / frame.source_path
    if not source.is_file():
        return (
            f"its source {source} is gone; put that back, or delete any damaged picture here and "
            "repeat the ingest or import from where the source is now"
        )
    with suppress(InputError):
        for picture in _pictures_in(source, encoding):
            if _original(frame).put(root, clean_image(picture).content):
                return None
    return f"its source {source} gives {_OTHER_BYTES}"


def _pictures_in(source: Path, encoding: str | None) -> Iterator[Path | bytes]:
    if source.suffix.lower() != ".json":
        yield source
    elif isinstance(document := read_json(source, encoding), dict):
        yield (embedded := decode_base64(document.get("imageData")))
        yield unturned(embedded)


def _video_frames(root: Path, wanted: Sequence[AnyRow], progress: Progress) -> list[str | None]:
    """Only these frames are decoded, and elsewhere: the sampler keeps a file that it finds."""
    from lapdata.video.sampling import SampleRequest, sample_videos

    path, scratch = root / wanted[0].path, root / _SCRATCH
    if not path.is_file():
        return [f"its video is not at {path}; {TO_FIND_VIDEOS}" for _ in wanted]
    instants = tuple((frame.time_s, frame.time_s + _INSTANT_S) for frame in wanted)
    request = SampleRequest(path, scratch, wanted[0].video_id, 1, True, instants)

    def take(frame: AnyRow) -> str | None:
        made = scratch / f"{frame.id}.jpg"
        fits = made.exists() and _original(frame).put(root, made.read_bytes())
        return None if fits else f"its video {path} gives {_OTHER_BYTES}"

    try:
        [sampled] = sample_videos([request], progress)
        if isinstance(sampled, Problem):
            return [f"its video {sampled}" for _ in wanted]
        return list(in_threads(take, wanted))
    finally:
        remove_tree(scratch)
