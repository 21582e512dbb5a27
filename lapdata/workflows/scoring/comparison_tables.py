"""A comparison as Markdown to read, and as CSV with every number."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from lapdata.formats.spreadsheet import encode_csv
from lapdata.metrics.summary import FEWEST_PATIENTS, Estimate, Summary
from lapdata.workflows.scoring.comparison import Compared, Comparison, Cost
from lapdata.workflows.scoring.evaluation import OverTime

_TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "precision": "precision",
    "recall": "recall",
    "e_measure": "E-measure",
    "hd95": "HD95 px",
    "surface_dice": "surface Dice",
}
_IN_PIXELS = ("hd95", "jitter")
_STEADINESS = ("t_iou", "jitter")
_NOTHING = "–"
# An underscore within a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def _scores(summary: Summary, class_id: int | None) -> dict[str, Estimate]:
    """Of a class, or the mean of classes: pooled where they can be, else means over frames."""
    if class_id is None:
        return summary.mean.per_frame | summary.mean.pooled
    item = next(item for item in summary.classes if item.id == class_id)
    return {m: Estimate(s.mean, s.interval) for m, s in item.per_frame.items()} | item.pooled


def _steadiness(over_time: OverTime | None, whose: str, class_id: int | None) -> dict[str, float]:
    """`whose` is "predicted" or "truth"."""
    classes = over_time.classes if over_time else []
    chosen = [getattr(item, whose) for item in classes if class_id in (None, item.id)]
    every = {metric: [getattr(item, metric) for item in chosen] for metric in _STEADINESS}
    return {
        metric: fmean([value for value in values if not math.isnan(value)] or [math.nan])
        for metric, values in every.items()
    }


def _number(value: float, metric: str, sign: str = "") -> str:
    return _NOTHING if math.isnan(value) else f"{value:{sign}.{1 if metric in _IN_PIXELS else 3}f}"


def _estimate(scores: Mapping[str, Estimate], metric: str, sign: str = "") -> str:
    score = scores[metric]
    ends = ", ".join(_number(end, metric, sign) for end in score.interval or ())
    return _number(score.value, metric, sign) + (ends and f" [{ends}]")


def _text(name: str) -> str:
    """A user's name, which Markdown must not read as markup."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(name.split()))


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads in a terminal too."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    padded = (" | ".join(map(str.ljust, line, widths, strict=True)) for line in lines)
    return f"### {title}\n\n" + "\n".join(f"| {line} |" for line in padded)


def _means(models: Sequence[Compared]) -> str:
    rows = []
    for model in models:
        scores, cost = _scores(model.summary, None), model.cost
        rows.append(
            [
                _text(model.name),
                *(_estimate(scores, metric) for metric in ("dice", "iou", "e_measure", "hd95")),
                f"{cost.parameters / 1e6:.2f} M" if cost else _NOTHING,
                f"{cost.speed.frames_per_second:.1f}" if cost else _NOTHING,
            ]
        )
    header = ["model", "Dice", "IoU", "E-measure", "HD95 px", "parameters", "frames/s"]
    return _table("Mean of the classes", header, rows)


def _differences(models: Sequence[Compared]) -> str:
    metrics = ("dice", "iou", "hd95")
    rows = [
        [
            _text(model.name),
            *(_estimate(difference.mean, metric, "+") for metric in metrics),
            f"{difference.ahead} of {difference.patients}",
        ]
        for model in models
        if (difference := model.difference)
    ]
    header = ["model", *(_TITLES[metric] for metric in metrics), "patients with higher Dice"]
    return _table(f"Paired differences from {_text(models[0].name)}", header, rows)


def _by_class(models: Sequence[Compared], metric: str) -> str:
    classes = models[0].summary.classes
    rows = [
        [_text(model.name), *(_estimate(_scores(model.summary, c.id), metric) for c in classes)]
        for model in models
    ]
    return _table(f"{_TITLES[metric]} by class", ["model", *(_text(c.name) for c in classes)], rows)


def _over_time(models: Sequence[Compared], first: OverTime) -> str:
    named = [(_text(m.name), _steadiness(m.over_time, "predicted", None)) for m in models]
    rows = [
        [name, *(_number(value, metric) for metric, value in scores.items())]
        for name, scores in [*named, ("(the truth)", _steadiness(first, "truth", None))]
    ]
    title = f"Over time: {first.pairs:,} pairs of frames, {first.spacing_s:.3g} s apart"
    return _table(title, ["model", "t-IoU", "jitter px"], rows)


def _training(models: Sequence[Compared]) -> str:
    rows = [
        [
            _text(model.name),
            _text(cost.run),
            f"{cost.frames:,}",
            f"{cost.minutes:.1f} on {cost.device}",
            f"{cost.epochs:.1f}",
            "{}×{}".format(*cost.speed.input_size),
        ]
        for model in models
        if (cost := model.cost)
    ]
    return _table("Training", ["model", "run", "frames", "minutes", "epochs", "input"], rows)


def _remarks(comparison: Comparison) -> Iterator[str]:
    if comparison.tuning:
        yield "These are tuning scores, which flatter a model. Report those of `--split test`."
    if comparison.patients < FEWEST_PATIENTS:
        yield (
            f"There are no intervals: they need {FEWEST_PATIENTS} patients, and this has "
            f"{comparison.patients}. Any difference may be chance."
        )
    else:
        yield (
            "Brackets are 95% intervals from resampling patients. They leave out the chance in "
            f"training itself. A score that rests on under {FEWEST_PATIENTS} patients has none."
        )
    yield (
        "Dice and IoU are pooled over pixels. E-measure and HD95 are means over the frames in "
        "which either mask holds the class; a miss or a false alarm counts the frame's diagonal."
    )
    timed = defaultdict(list)
    for model in comparison.models:
        if model.cost:
            timed[model.cost.speed.frame_size, model.cost.speed.hardware].append(model.name)
    for ((width, height), hardware), names in timed.items():
        whose = f" of {_text(', '.join(names))}" if len(timed) > 1 else ""
        yield f"Frames/s{whose}: from decoded {width}×{height} pictures to masks, on {hardware}."
    yield from map(_text, comparison.notes)
    yield from (_text(f"Left out: {problem}") for problem in comparison.problems)


def as_markdown(comparison: Comparison) -> str:
    models, patients = comparison.models, comparison.patients
    parts = [
        f"## Scores on {comparison.split}{' (tuning scores)' * comparison.tuning}: "
        f"{comparison.frames:,} frames of {patients:,} patient{'s' * (patients != 1)}",
        _means(models),
    ]
    if len(models) > 1:
        parts.append(_differences(models))
    if len(models[0].summary.classes) > 1:
        parts += [_by_class(models, "dice"), _by_class(models, "iou")]
    if over_time := models[0].over_time:
        parts.append(_over_time(models, over_time))
    if any(model.cost for model in models):
        parts.append(_training(models))
    parts.append("\n".join(f"- {remark}" for remark in _remarks(comparison)))
    return "\n\n".join(parts) + "\n"


def _score_columns(model: Compared, class_id: int | None) -> dict[str, object]:
    scores, gains = _scores(model.summary, class_id), {}
    if difference := model.difference:
        gains = difference.mean if class_id is None else difference.classes[class_id]
    columns: dict[str, object] = {}
    for metric in _TITLES:
        for name, score in ((metric, scores[metric]), (f"{metric}_difference", gains.get(metric))):
            low, high = (score and score.interval) or (None, None)
            columns |= {name: score and score.value, f"{name}_low": low, f"{name}_high": high}
    columns |= _steadiness(model.over_time, "predicted", class_id)
    true = _steadiness(model.over_time, "truth", class_id)
    return columns | {f"truth_{metric}": value for metric, value in true.items()}


def _cost_columns(cost: Cost | None) -> dict[str, object]:
    return {
        "parameters": cost and cost.parameters,
        "frames_per_second": cost and cost.speed.frames_per_second,
        "input": cost and "{}x{}".format(*cost.speed.input_size),
        "hardware": cost and cost.speed.hardware,
        "run": cost and cost.run,
        "training_frames": cost and cost.frames,
        "minutes": cost and cost.minutes,
        "epochs": cost and cost.epochs,
    }


def as_csv(comparison: Comparison) -> bytes:
    first = comparison.models[0]
    classes = [(None, "mean of classes"), *((c.id, c.name) for c in first.summary.classes)]
    shared = {name: getattr(comparison, name) for name in ("split", "tuning", "frames", "patients")}
    rows = [
        {"model": model.name, "class_name": name, **shared, "baseline": first.name}
        | _score_columns(model, class_id)
        | _cost_columns(model.cost)
        for model in comparison.models
        for class_id, name in classes
    ]
    return encode_csv(list(rows[0]), (list(row.values()) for row in rows))
