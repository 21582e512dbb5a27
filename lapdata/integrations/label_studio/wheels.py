"""Label Studio's packages in a fetched folder, for one kind of system and one Python."""

import hashlib
import platform
import sys
import sysconfig
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.store.fetched import damage_in, how_to_fetch, write_checksums
from lapdata.store.recorded import checksum_of
from lapdata.system.durable import sync_files, write_whole

NAME = "label-studio"
VERSION = "1.23.2"
PINNED = {"label-studio": VERSION, "label-studio-sdk": "2.1.2"}
OUR_CHOICE = {
    "a2wsgi": ">=1.10,<2",
    "django-environ": ">=0.12,<1",  # The pinned one calls what Python 3.14 has removed.
    "opencv-python-headless": ">=4.14,<5",  # The pinned one needs a NumPy with no build for 3.14.
    "uvicorn": ">=0.30,<1",
}
RECIPE = hashlib.sha256(repr((PINNED, OUR_CHOICE, sys.version_info[:2])).encode()).hexdigest()[:8]

_MADE_FOR = "made-for.txt"


def requirements(places: Iterable[Path]) -> list[str]:
    """What the pinned packages need. `places` are their wheels, or the folder that they are in."""
    found = distributions(path=list(map(str, places)))
    theirs = (line for one in found if one.name in PINNED for line in one.requires or ())
    kept = (line for line in theirs if Requirement(line).name not in PINNED | OUR_CHOICE)
    return [*kept, *(name + versions for name, versions in OUR_CHOICE.items())]


def wheels_in(offline: Path) -> Path:
    """One fetched folder can hold those of several systems."""
    system = f"{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
    return offline / NAME / f"{VERSION}-{system}-{RECIPE}"


def record_wheels(wheels: Path) -> None:
    write_whole(wheels / _MADE_FOR, f"{this_system()}\n".encode())
    sync_files(files := [wheels / _MADE_FOR, *wheels.glob("*.whl")])
    write_checksums(wheels, {file.name: checksum_of(file) for file in files})


def this_system() -> str:
    python = f"{platform.python_implementation()} {'.'.join(platform.python_version_tuple()[:2])}"
    system = " ".join((sysconfig.get_platform(), *platform.libc_ver())).strip()
    return f"Label Studio {VERSION} on {python}, {system}"


def made_for(wheels: Path) -> str:
    return (wheels / _MADE_FOR).read_text("utf-8", "replace").strip()


def sound_wheels(offline: Path) -> Path:
    """Those for this machine, or else an error that says what the folder holds instead."""
    wheels = wheels_in(offline)
    if not (wheels / _MADE_FOR).is_file():
        others = [made_for(file.parent) for file in sorted(offline.glob(f"{NAME}/*/{_MADE_FOR}"))]
        instead = f", only for {' and '.join(others)}" if others else ""
        raise LabelStudioError(
            f"{offline} has no packages for {this_system()}{instead}. With this lapdata, Python "
            f"and kind of system, and {how_to_fetch(NAME)}"
        )
    if damage := damage_in(wheels):
        raise LabelStudioError(f"{damage}; {how_to_fetch(NAME)}")
    return wheels
