"""`demo`: the whole loop on drawn footage, with scripts in the place of people."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Decision, Tier
from lapdata.store.settings import GUIDELINES_FILE, SETTINGS_FILE
from lapdata.system.durable import write_whole
from lapdata.video.drawn import DrawnOperation
from lapdata.video.writing import write_video
from lapdata.workflows.learning.train import TrainResult
from lapdata.workflows.publishing.export import ExportResult
from lapdata.workflows.review.packs import PACK_KEY
from lapdata.workflows.status import Status
from lapdata.workflows.workspace import Workspace

_PATIENTS, _SECONDS, _FRAME_RATE = 6, 14, 10
_ROUNDS = {"start": 18, "round-1": 12, "round-2": 18}
"""Each run's name, and the frames selected for it. The first has no model to help it."""
_LEFT_WAITING = 3
_UNFINISHED = ".demo-unfinished"
_TEAM = {tier: f"scripted-{tier}" for tier in Tier}

_SETTINGS = 'descriptor = "colours"\n'
_SCREEN_OFF = "screen = false  # This footage is drawn. Real footage needs the screen."
_RECIPE = """\
# AMAY-Net with no pretrained weights, so that the demo downloads nothing.
extends = "amay-net"

[network]
pretrained = false
"""
_GUIDELINES = """\
This footage is drawn. The pale band is the Glissonean pedicle, and the violet one the hepatic vein.
Outline the whole of each, and leave the instrument out.
"""

Narrate = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class DemoResult:
    folder: Path
    status: Status
    training: TrainResult
    release: ExportResult


def demo(
    folder: Path | str | None = None,
    *,
    minutes: float = 0.4,
    narrate: Narrate = lambda _: None,
    progress: Progress = no_progress,
) -> DemoResult:
    """Make a workspace in a new folder, telling `narrate` each command that it stands for.

    `minutes` is the budget of each of its three runs.
    """
    root = _claim(folder)
    operations = {f"case{n:02}.mp4": DrawnOperation(n) for n in range(1, _PATIENTS + 1)}
    for done, (name, operation) in enumerate(operations.items(), 1):
        write_video(root / "videos" / name, operation.pictures(_SECONDS, _FRAME_RATE), _FRAME_RATE)
        progress("Drawing videos", done, _PATIENTS)

    narrate("lapdata ingest videos/")
    settings = Workspace.init(root).root / SETTINGS_FILE
    usual = settings.read_text("utf-8").replace("# screen = true", _SCREEN_OFF)
    write_whole(settings, (usual + _SETTINGS).encode())
    workspace = Workspace.open(root)
    write_whole(root / "models" / "demo.toml", _RECIPE.encode())
    write_whole(root / GUIDELINES_FILE, _GUIDELINES.encode())
    workspace.ingest(root / "videos", progress=progress)
    for tier, name in _TEAM.items():
        narrate(f"lapdata team add {name} --role {tier}")
        workspace.add_person(name, tier)

    script = _Script(workspace, operations, narrate)
    previous = None
    for name, batch in _ROUNDS.items():
        narrate(f"lapdata select {batch}")
        workspace.select(batch, progress=progress)
        if previous:
            narrate("lapdata predict")
            workspace.preannotate(progress=progress)
        else:
            script.take_turn(Tier.ANNOTATOR, careless=True)
            script.take_turn(Tier.INTERMEDIATE)
        for tier in Tier:
            script.take_turn(tier, leave=_LEFT_WAITING if name == list(_ROUNDS)[-1] else 0)
        start = f" --start-from {previous}" if previous else ""
        narrate(f"lapdata train --model demo --minutes {minutes:g} --name {name}{start}")
        training = workspace.train(
            "demo", minutes=minutes, name=name, start_from=previous, progress=progress
        )
        previous = name

    narrate("lapdata export --format masks --format coco")
    release = workspace.export(format=["masks", "coco"], progress=progress)
    (root / _UNFINISHED).unlink()
    return DemoResult(root, workspace.status(), training, release)


def _claim(folder: Path | str | None) -> Path:
    def is_free(path: Path) -> bool:
        return not path.exists() or (path / _UNFINISHED).exists() or not any(path.iterdir())

    defaults = (Path("lapdata-demo" + f"-{n}" * (n > 1)) for n in count(1))
    root = next(filter(is_free, defaults)) if folder is None else Path(folder)
    if not is_free(root):
        raise UsageError(f"{root} is not empty; name a new folder for the demo")
    root.mkdir(parents=True, exist_ok=True)
    (root / _UNFINISHED).touch()
    for left_over in set(root.iterdir()) - {root / _UNFINISHED}:
        shutil.rmtree(left_over) if left_over.is_dir() else left_over.unlink()
    return root.resolve()


class _Script:
    """Fills in LabelMe packs from the shapes that the footage was drawn with."""

    def __init__(
        self, workspace: Workspace, operations: dict[str, DrawnOperation], narrate: Narrate
    ) -> None:
        self._workspace, self._narrate = workspace, narrate
        names = workspace.classes().names
        self._truth = {
            frame.id: [
                {"label": names[shape.class_id], "shape_type": "polygon", "points": shape.points}
                for shape in operations[frame.source].shapes(frame.time_s or 0)
            ]
            for frame in workspace.frames()
        }

    def take_turn(self, tier: Tier, *, leave: int = 0, careless: bool = False) -> None:
        """Answer a pack but for its last `leave` frames. A careless turn forgets some veins."""
        name = _TEAM[tier]
        self._workspace.assign(to=name)
        folder = self._workspace.pack(name).folder
        self._narrate(f"lapdata review assign --to {name} && lapdata review pack {name}")
        files = sorted(folder.glob("*.json"))
        for number, file in enumerate(files[: len(files) - leave]):
            content = json.loads(file.read_bytes())
            truth = self._truth[content[PACK_KEY]["frame"]]
            if tier is Tier.ANNOTATOR:
                content["shapes"] = truth[:1] if careless and number % 8 == 5 else truth
            elif len(content["shapes"]) == len(truth):
                content["flags"][Decision.APPROVE] = True
            else:
                content["flags"][Decision.REJECT] = True
                content["shapes"][0]["description"] = "the hepatic vein is missing"
            file.write_text(json.dumps(content), "utf-8")
        self._narrate(f"lapdata import packs/{folder.name} --by {name}")
        if problems := self._workspace.import_annotations(folder, by=name).problems:
            raise LapdataError(str(problems[0]))
