"""What `compare` is given: finished runs, other tools' masks, and recipes that it trains."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.errors import UsageError, did_you_mean
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress
from lapdata.models.reports import Watch
from lapdata.store.store import Store
from lapdata.system.assets import tomls_in
from lapdata.system.durable import write_whole
from lapdata.workflows.learning.clips import admitted_clips, usual_spacing
from lapdata.workflows.learning.examples import approved_examples
from lapdata.workflows.learning.runs import COMPARED, Run, find_run, list_runs
from lapdata.workflows.learning.train import train

if TYPE_CHECKING:
    from lapdata.models.segmenter import NetworkOptions

_LONGEST_STEM = 50


@dataclass(frozen=True, slots=True)
class Terms:
    """What every recipe is trained with."""

    minutes: float | None
    epochs: int | None
    seed: int
    merge: Sequence[str]
    device: str | None

    @property
    def has_budget(self) -> bool:
        return self.minutes is not None or self.epochs is not None


@dataclass(frozen=True, slots=True)
class Entrants:
    """Each by the name that it was given under. `names` has them all, in order."""

    names: list[str]
    runs: dict[str, Run]
    folders: dict[str, Path]
    recipes: list[str]


def find_entrants(store: Store, models: Sequence[Path | str], terms: Terms) -> Entrants:
    """A name that is both a recipe's and a run's means the recipe if there is a budget."""
    recipes = set(tomls_in("models", store.root))
    runs = {run.name for run in list_runs(store)}
    found = Entrants([os.fspath(model) for model in models], {}, {}, [])
    for model, name in zip(models, found.names, strict=True):
        if found.names.count(name) > 1:
            raise UsageError(f'"{name}" is given twice')
        if model in recipes and (terms.has_budget or model not in runs):
            found.recipes.append(name)
        elif model in runs:
            found.runs[name] = find_run(store, name)
        elif name and Path(name).is_dir():
            found.folders[name] = Path(name)
        else:
            hint = did_you_mean(name, sorted(recipes | runs))
            raise UsageError(f'"{name}" is no recipe, run or folder of masks{hint}')
    if found.recipes and not terms.has_budget:
        raise UsageError(f'"{found.recipes[0]}" is a recipe; give --minutes or --epochs for each')
    return found


def plan_runs(
    store: Store, recipes: Sequence[str], terms: Terms, progress: Progress
) -> dict[str, str]:
    """Each recipe's run name, which changes with anything that the result depends on. So the same
    comparison finds its runs again, and another one never takes a stale run.

    Each network is built here with its weights. That finds every mistake before any training, and
    keeps downloads, screening and the painting of masks out of the first recipe's budget.
    """
    from lapdata.models.devices import choose_device, describe_hardware
    from lapdata.models.recipes import load_recipe
    from lapdata.models.run_files import RunCard
    from lapdata.models.training import starting_network

    if not recipes:
        return {}
    classes = store.classes()
    cards = [
        RunCard(
            recipe_name=name,
            recipe=load_recipe(name, store.root),
            classes=classes.names,
            merged=Merge.parse(terms.merge, classes).to_json(),
            seed=terms.seed,
            minutes=terms.minutes,
        )
        for name in recipes
    ]
    hardware = describe_hardware(choose_device(terms.device))
    # Screening a neighbour can hold an approved frame, which then no recipe may be fitted on.
    for card in cards:
        _clip_pictures(store, card.recipe.network, progress)
    examples = approved_examples(store, ["train", "val"], progress)
    used = [(example.split, example.revision, example.checksum) for example in examples]
    shared = repr((terms.epochs, terms.minutes and hardware, used))
    known = {run.name for run in list_runs(store)}
    names = {}
    for done, card in enumerate(cards, 1):
        own = card.model_dump_json() + _clip_pictures(store, card.recipe.network, progress)
        digest = hashlib.sha256((shared + own).encode()).hexdigest()
        stem = re.sub(r"^\W|[^\w.\-]", "_", card.recipe_name)[:_LONGEST_STEM]
        names[card.recipe_name] = name = f"{stem}-{digest[:8]}"
        if name not in known:
            starting_network(card, store.settings.weights, None)
        progress("Checking recipes", done, len(cards))
    return names


def _clip_pictures(store: Store, network: NetworkOptions, progress: Progress) -> str:
    """The checksums of all the clips that this network would see, which then pass the gate."""
    from lapdata.models.clip_segmenter import ClipOptions

    if not isinstance(network, ClipOptions) or network.clip_frames == 1:
        return ""
    examples = approved_examples(store, ["train", "val"], progress)
    fitted, ids = [e.frame for e in examples if e.split == "train"], [e.frame for e in examples]
    spacing_s = network.spacing_s or usual_spacing(store, fitted)
    clips = admitted_clips(store, ids, spacing_s, network.clip_frames, progress)
    return "".join(one.checksum for clip in clips.values() for one in clip)


def trained(store: Store, recipe: str, name: str, terms: Terms, watch: Watch) -> Run:
    """The finished run of this name: found, resumed or trained."""
    if not any(run.name == name and run.finished for run in list_runs(store)):
        train(
            store,
            recipe,
            name=name,
            minutes=terms.minutes,
            epochs=terms.epochs,
            seed=terms.seed,
            device=terms.device,
            merge=terms.merge,
            watch=watch,
        )
    run = find_run(store, name)
    write_whole(run.folder / COMPARED, b"")
    return run
