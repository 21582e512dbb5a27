"""The fields and saved views of the FiftyOne dataset, and a frame as one of its samples."""

import re
from collections import Counter
from statistics import fmean

from lapdata.domain.classes import BACKGROUND, IGNORE, IGNORE_NAME, ClassSet
from lapdata.domain.examples import Example
from lapdata.integrations.fiftyone.layout import KEY, Field, Layout, Legend, Sample, View
from lapdata.store.store import Store
from lapdata.workflows.scoring.browse_frames import ShownFrame
from lapdata.workflows.scoring.browse_maps import SURE, Comparison, Error, Maps

_METRICS = {"dice": "Dice", "iou": "IoU", "hd95": "HD95 in pixels"}

_ERRORS: Legend = {
    Error.FALSE_NEGATIVE: ("false negative", "#000000"),
    Error.FALSE_POSITIVE: ("false positive", "#0000ff"),
    Error.WRONG_CLASS: ("wrong class", "#ff0000"),
}

_FRAME_FIELDS = [
    Field("patient", "text", "frames", "The patient's pseudonym."),
    Field("centre", "text", "frames", "The patient's centre."),
    Field("split", "text", "frames", "The patient's side.", ticked=True),
    Field("state", "text", "frames", "Only an approved frame's truth is reviewed.", ticked=True),
    Field("annotator", "text", "frames", "Who last annotated it."),
    Field("classes", "words", "frames", "The classes in its truth."),
    Field("not_looked_for", "words", "frames", "Classes that are unknown here, not absent."),
    Field("frame_tags", "words", "frames", "What the annotator ticked for the whole frame."),
    Field("flags", "words", "frames", "As `lapdata frames` lists them."),
    Field("rejection", "text", "frames", "The comment, if its last verdict rejected it."),
    Field("suspicion", "number", "frames", "Of its worst finding of `lapdata qc check`, up to 1."),
    Field("findings", "words", "frames", "Why its truth is suspect, the worst reason first."),
    Field("finding_rules", "words", "frames", "The rules of those findings."),
    Field("chosen_by", "text", "frames", "How it came into the workspace."),
    Field("time_s", "number", "frames", "Seconds from the video's first frame."),
    Field("round", "integer", "frames", "The round of review."),
    Field("revision", "integer", "frames", "The revision that is drawn as its truth."),
    Field(KEY, "text", "frames", "The id, for `lapdata log`."),
]

_RUN_FIELDS = [
    Field("mean_dice", "number", "scores", "Over the classes that either mask holds.", ticked=True),
    Field("exposure", "text", "scores", "The run's use of the patient. Tuning scores flatter it."),
    Field("missed", "words", "scores", "Classes in the truth of which nothing is predicted."),
    Field("missed_area", "number", "scores", "Their share of the frame."),
    Field("false_alarms", "words", "scores", "Predicted classes that the truth does not hold."),
    Field("false_alarm_area", "number", "scores", "Their share of the frame."),
    Field("confidently_wrong_area", "number", "scores", f"Wrong, with an uncertainty < {SURE}."),
    Field("mean_uncertainty", "number", "scores", "Over the frame: 0 is sure, 1 is a guess."),
    Field("disputed_area", "number", "scores", "Where a sure run contradicts an unscored label."),
    Field("run", "text", "scores", "The run whose prediction is shown."),
]

_REJECTED = View(
    "rejected",
    "Frames that their last verdict rejected, those with the most rounds first.",
    {"rejection": {"$ne": None}},
    "round",
)


def _largest(name: str, field: str, description: str) -> View:
    return View(name, description, {field: {"$gt": 0}}, field)


_FRAME_VIEWS = [
    _largest("suspect labels", "suspicion", "What `lapdata qc check` found, the worst first."),
    _REJECTED,
]

_RUN_VIEWS = [
    View(
        "worst frames",
        "Scored frames, the lowest mean Dice first.",
        {"mean_dice": {"$ne": None}},
        "mean_dice",
        descending=False,
    ),
    _largest("missed structures", "missed_area", "A class is wholly missed; the largest first."),
    _largest("false alarms", "false_alarm_area", "An absent class is found; the largest first."),
    _largest("confidently wrong", "confidently_wrong_area", "Sure and wrong; the largest first."),
    _largest("most uncertain", "mean_uncertainty", "Labelled or not, the least sure first."),
    _largest("disputed labels", "disputed_area", "Training labels that a sure run contradicts."),
]


class Presentation:
    """`predicted` has the foreground classes of the run, if there is one."""

    def __init__(self, store: Store, classes: ClassSet, run: str | None, predicted: Legend) -> None:
        self._root, self._classes, self._run, self._predicted = store.root, classes, run, predicted
        self._suffixes = field_suffixes({i: name for i, (name, _) in predicted.items()})

    def layout(self) -> Layout:
        legend = {item.id: (item.name, item.colour) for item in self._classes.foreground}
        legend[IGNORE] = (IGNORE_NAME, "#202020")
        truth = Field("truth", "mask", "maps", "The latest revision, filled.", True, legend)
        if self._run is None:
            return Layout([truth, *_FRAME_FIELDS], _FRAME_VIEWS)
        maps = [
            Field("prediction", "mask", "maps", "The run's mask, outlined.", True, self._predicted),
            Field("errors", "mask", "maps", "Stripes where the two differ.", True, _ERRORS),
            Field("prediction_filled", "mask", "maps", "The run's mask.", False, self._predicted),
            truth,
            Field("uncertainty", "heatmap", "maps", "Dots, larger where it is less sure.", True),
        ]
        by_class = [
            Field(f"{metric}_{suffix}", "number", f"{metric} by class", f"{title} of {name}.")
            for metric, title in _METRICS.items()
            for suffix, (name, _) in zip(
                self._suffixes.values(), self._predicted.values(), strict=True
            )
        ]
        return Layout([*maps, *_RUN_FIELDS, *_FRAME_FIELDS, *by_class], _RUN_VIEWS + _FRAME_VIEWS)

    def sample(self, frame: ShownFrame, truth: Example | None, maps: Maps | None) -> Sample:
        row = frame.row
        sample: Sample = {
            KEY: row.id,
            "filepath": str(self._root / row.image),
            "width": row.width,
            "height": row.height,
            "patient": row.pseudonym,
            "centre": row.centre or None,
            "split": row.side,
            "state": row.state,
            "annotator": frame.annotator,
            "frame_tags": row.tags,
            "flags": row.flags.split() + ["unusable"] * bool(row.unusable),
            "rejection": frame.rejection,
            "chosen_by": row.chosen_by,
            "time_s": row.time_s,
            "round": row.round,
            "revision": row.revision,
        }
        if frame.findings:
            sample["suspicion"] = frame.findings[0].suspicion
            sample["findings"] = [finding.message for finding in frame.findings]
            sample["finding_rules"] = sorted({finding.rule.value for finding in frame.findings})
        if truth:
            drawn = sorted({int(key) for key in row.areas} - {BACKGROUND, IGNORE})
            unknown = sorted(self._classes.foreground_ids - truth.looked_for)
            sample["truth"] = str(truth.mask)
            sample["classes"] = [self._classes.name_of(class_id) for class_id in drawn]
            sample["not_looked_for"] = [self._classes.name_of(class_id) for class_id in unknown]
        if maps:
            sample |= {
                "run": self._run,
                "exposure": frame.exposure,
                "prediction": str(maps.outline),
                "prediction_filled": str(maps.prediction),
                "uncertainty": str(maps.uncertainty),
                "mean_uncertainty": maps.mean_uncertainty,
            }
        if maps and maps.comparison:
            sample["errors"] = str(maps.errors)
            if frame.scored:
                sample |= self._scores(maps.comparison)
            else:
                sample["disputed_area"] = maps.comparison.confidently_wrong_area
        return {name: value for name, value in sample.items() if value is not None}

    def _scores(self, comparison: Comparison) -> Sample:
        results = comparison.classes
        named = {self._predicted[class_id][0]: result for class_id, result in results.items()}
        return {
            "mean_dice": fmean(result.dice for result in results.values()) if results else None,
            "missed": [name for name, result in named.items() if result.missed_area],
            "missed_area": sum(result.missed_area for result in results.values()),
            "false_alarms": [name for name, result in named.items() if result.false_alarm_area],
            "false_alarm_area": sum(result.false_alarm_area for result in results.values()),
            "confidently_wrong_area": comparison.confidently_wrong_area,
            **{
                f"{metric}_{self._suffixes[class_id]}": getattr(result, metric)
                for class_id, result in results.items()
                for metric in _METRICS
            },
        }


def field_suffixes(names: dict[int, str]) -> dict[int, str]:
    """Class names as distinct ends of field names, in which a dot would mean nesting."""
    plain = {i: "_".join(re.findall(r"[^\W_]+", name)) for i, name in names.items()}
    if all(plain.values()) and max(Counter(plain.values()).values(), default=1) == 1:
        return plain
    return {i: f"{i}_{suffix}".rstrip("_") for i, suffix in plain.items()}
