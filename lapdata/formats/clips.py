"""Clips for video models: a folder of numbered pictures around each labelled frame."""

from collections.abc import Iterable

from lapdata.domain.releases import Member
from lapdata.formats.spreadsheet import encode_csv

CLIPS_FILE = "clips.csv"


def clip_files(member: Member) -> list[str]:
    """The paths of its pictures from its side's folder, in time order."""
    numbered = enumerate(member.pictures)
    return [f"clips/{member.frame}/{place:02}{shown.suffix}" for place, shown in numbered]


def encode_clips(members: Iterable[Member]) -> bytes:
    """One side's clips, a row for each picture."""
    rows = (
        (member.frame, place, path, shown.frame, shown.offset_s)
        for member in members
        for place, (path, shown) in enumerate(zip(clip_files(member), member.pictures, strict=True))
    )
    return encode_csv(("frame", "position", "image", "shows", "offset_s"), rows)
