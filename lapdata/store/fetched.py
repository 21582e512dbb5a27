"""The folder that `fetch` fills. Each of its parts lists its files as `sha256sum` does."""

from collections.abc import Mapping
from pathlib import Path

from lapdata.store.recorded import Recorded
from lapdata.system.durable import sync_folder, write_whole

WEIGHTS_FILE = "model.safetensors"
_CHECKSUMS = "SHA256SUMS"


def write_checksums(part: Path, checksums: Mapping[str, str]) -> None:
    lines = (f"{checksum}  {name}\n" for name, checksum in sorted(checksums.items()))
    write_whole(part / _CHECKSUMS, "".join(lines).encode())
    sync_folder(part)


def damage_in(part: Path) -> str | None:
    """Its first file that is not as it was fetched. One that was filled by hand lists none."""
    if not (part / _CHECKSUMS).is_file():
        return None
    for line in (part / _CHECKSUMS).read_text("utf-8", "replace").splitlines() or [""]:
        checksum, _, name = line.partition("  ")
        if not name or "\0" in name:
            return f"{part / _CHECKSUMS} is damaged"
        if damage := Recorded(name, checksum).damage(part):
            return f"{part / name} {damage}"
    return None


def is_fetched(part: Path) -> bool:
    return (part / _CHECKSUMS).is_file() and damage_in(part) is None


def how_to_fetch(name: str) -> str:
    return f"where there is internet, run `lapdata fetch DIR --only {name}`, and copy DIR here"
