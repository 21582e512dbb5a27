"""`fetch`: gathering what a machine with no internet needs. It needs no workspace."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import LapdataError, Problem, UsageError, did_you_mean
from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.hub import download, look_up
from lapdata.integrations.label_studio.install import fetch_wheels
from lapdata.integrations.label_studio.wheels import NAME as LABEL_STUDIO
from lapdata.integrations.label_studio.wheels import made_for, this_system, wheels_in
from lapdata.store.fetched import WEIGHTS_FILE, is_fetched
from lapdata.store.settings import weights_in
from lapdata.store.store import find_root

State = Literal["fetched", "present", "missing"]


@dataclass(frozen=True, slots=True)
class Part:
    """A hub repository's weights, or Label Studio's packages, which are `made_for` one system.

    `size` is in bytes. The packages' is known only once they are there.
    """

    name: str
    needed_by: list[str]
    state: State
    size: int | None
    made_for: str | None = None


@dataclass(frozen=True, slots=True)
class FetchResult:
    folder: Path
    parts: list[Part]
    problems: list[Problem]


def fetch(
    folder: Path | str,
    *,
    only: str | Sequence[str] = (),
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> FetchResult:
    """Put model weights and Label Studio's packages in a folder, unless they are there and sound.

    `only` names recipes, hub repositories, or any of screen, select, propagate, check, assist and
    label-studio. Inside a workspace, its own recipes count too. `dry_run` only tells the sizes.
    """
    root = Path(folder).expanduser().resolve()
    if root.exists() and not root.is_dir():
        raise UsageError(f"{folder} is not a folder")
    parts, problems = [], []
    for name, needed_by in _wanted(one_or_many(only)).items():
        try:
            if name == LABEL_STUDIO:
                parts.append(_label_studio(root, needed_by, dry_run, progress))
            else:
                parts.append(_weights(root, name, needed_by, dry_run, progress))
        except LapdataError as error:
            parts.append(Part(name, needed_by, "missing", None))
            problems.append(Problem(name, str(error)))
    return FetchResult(root, parts, problems)


def _wanted(only: Sequence[str]) -> dict[str, list[str]]:
    """Each part's name, and what needs it."""
    uses = {name: [name] for name in only if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)}
    packages = {LABEL_STUDIO: [LABEL_STUDIO]}
    if not only or set(only) - uses.keys() - packages.keys():
        from lapdata.models.pretrained import repositories_by_use  # Loads torch.

        uses |= repositories_by_use(find_root(Path.cwd()))
    uses |= packages
    wanted: dict[str, list[str]] = defaultdict(list)
    for use in dict.fromkeys(only or uses):
        if use not in uses:
            raise UsageError(f'--only: there is no "{use}" to fetch{did_you_mean(use, uses)}')
        for name in uses[use]:
            wanted[name] += [use] * (use != name)
    return wanted


def _weights(
    root: Path, repository: str, needed_by: list[str], dry_run: bool, progress: Progress
) -> Part:
    folder = weights_in(root) / repository
    if is_fetched(folder):
        return Part(repository, needed_by, "present", (folder / WEIGHTS_FILE).stat().st_size)
    published = look_up(repository)
    if not dry_run:
        with _alone_in(root):
            download(published, folder, progress)
    return Part(repository, needed_by, "missing" if dry_run else "fetched", published.size)


def _label_studio(root: Path, needed_by: list[str], dry_run: bool, progress: Progress) -> Part:
    wheels = wheels_in(root)
    if not (present := is_fetched(wheels)):
        if dry_run:
            return Part(LABEL_STUDIO, needed_by, "missing", None, this_system())
        with _alone_in(root):
            fetch_wheels(wheels, progress)
    size = sum(wheel.stat().st_size for wheel in wheels.glob("*.whl"))
    return Part(
        LABEL_STUDIO, needed_by, "present" if present else "fetched", size, made_for(wheels)
    )


def _alone_in(root: Path) -> FileLock:
    root.mkdir(parents=True, exist_ok=True)
    return FileLock(root / ".lock")
