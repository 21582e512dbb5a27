"""An export's datasheet: what it holds and how it was made, in Markdown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

DATASHEET_FILE = "DATASHEET.md"

_MARKUP = re.compile(r"[!-/:-@\[-`{-~]")
_FORMATS = {
    "masks": "`masks/`: 8-bit grey PNGs of class ids, with 255 for ignore. Exact.",
    "coco": "`annotations.json`: an RLE for each class. Exact, but COCO readers do not know an "
    "image's `ignore` and `unknown_category_ids`, and take those pixels for background.",
    "yolo": "`labels/` and `data.yaml`: a polygon for each connected part. Classes are numbered "
    "from 0 in the order above, without the background.",
    "nnunet": "`Dataset501_Lapdata/`: labels are numbered in the order above, with ignore last. "
    "`splits_final.json` divides train and val by patient. Exact.",
    "labelme": "`images/*.json`: the shapes as drawn, with `__ignore__` for ignore. Exact.",
    "clips": "`clips/` and `clips.csv`: the middle picture of each clip is the labelled one, and "
    "its mask is in `masks/`. A picture repeats where the footage ends.",
}


@dataclass(frozen=True, slots=True)
class ClassCount:
    """`frames` that show the class, by side. In `unknown` frames nobody looked for it."""

    id: int
    name: str
    frames: dict[str, int]
    patients: int
    pixels: int
    unknown: int


@dataclass(frozen=True, slots=True)
class YoloLoss:
    """Of `labelled_pixels`, the polygons miss `lost_pixels`. `ignore_pixels` read as background."""

    labelled_pixels: int
    lost_pixels: int
    lost_frames: int
    ignore_pixels: int
    ignore_frames: int

    def __str__(self) -> str:
        return (
            f"YOLO's polygons miss {self.lost_pixels:,} of {self.labelled_pixels:,} labelled "
            f"pixels (frames affected: {self.lost_frames:,}). YOLO has no ignore, so "
            f"{self.ignore_pixels:,} ignore pixels read as background (frames affected: "
            f"{self.ignore_frames:,})."
        )


@dataclass(frozen=True, slots=True)
class Facts:
    """`frames`, `patients` and `centres` are by side, `review` by what the approval rests on, and
    `left_out` by cause. `partly_known` frames have 255 for background: a class was not looked for
    in them. `still_clips` are one picture repeated."""

    frames: dict[str, int]
    patients: dict[str, int]
    centres: dict[str, list[str]]
    review: dict[str, int]
    left_out: dict[str, int]
    classes: list[ClassCount]
    sizes: dict[str, int]
    tags: dict[str, int]
    partly_known: int
    from_proposal: dict[str, int]
    chosen_by_model: dict[str, int]
    unscreened: int
    blacked_out: int
    still_clips: int
    yolo: YoloLoss | None

    @property
    def summary(self) -> str:
        return (
            f"Laparoscopic frames with segmentation labels. Frames: {sum(self.frames.values()):,}. "
            f"Patients: {sum(self.patients.values()):,}. Classes: {len(self.classes)}."
        )


def encode_datasheet(release: str, facts: Facts, formats: Sequence[str]) -> str:
    blocks = [f"# Datasheet of release {release}", facts.summary]
    blocks += [*_composition(facts), *_labelling(facts), *_privacy(facts), "## Formats"]
    blocks.append("\n".join(f"- {_FORMATS[name]}" for name in formats))
    if facts.yolo:
        blocks.append(str(facts.yolo))
    if facts.still_clips:
        blocks.append(f"Clips with no neighbour at all: {facts.still_clips:,}.")
    blocks += [
        "`manifest.csv` lists the frames, and `sha256sum -c SHA256SUMS` checks the files.",
        "## Not recorded",
        "lapdata does not know the purpose, consent, ethics approval, licence or contact of this "
        "data set. Whoever shares it should state them.",
    ]
    return "\n\n".join(blocks) + "\n"


def _composition(facts: Facts) -> Iterator[str]:
    sides = list(facts.frames)
    yield "## Composition"
    yield _table(
        ("split", "patients", "frames", "centres"),
        ((s, facts.patients[s], facts.frames[s], ", ".join(facts.centres[s])) for s in sides),
    )
    yield (
        "This export has no split. Divide it by the manifest's `patient`, never by frame."
        if sides == ["none"]
        else "Each patient is on one side, with all who were known to share footage with them."
    )
    yield _table(
        ("id", "class", *(f"{side} frames" for side in sides), "patients", "pixels", "unknown in"),
        (
            (c.id, c.name, *(c.frames.get(s, 0) for s in sides), c.patients, c.pixels, c.unknown)
            for c in facts.classes
        ),
    )
    if facts.partly_known:
        yield (
            f"Frames in which nobody looked for some class: {facts.partly_known:,}. It is unknown "
            "there, not absent, so their background is ignore."
        )
    yield f"Picture sizes: {_counts(facts.sizes)}. Tags: {_counts(facts.tags)}."
    yield f"Approved frames that were left out: {_counts(facts.left_out)}."


def _labelling(facts: Facts) -> Iterator[str]:
    yield "## Labelling"
    yield _table(("approval", "frames"), facts.review.items())
    if "imported" in facts.review:
        yield "Imported labels came from elsewhere and were not reviewed in this workspace."
    if facts.review.keys() - {"imported"}:
        yield "An approval that names tiers was given by reviewers in those tiers."
    yield (
        "Frames whose labels began as a model's proposal, or were drawn with click to segment: "
        f"{_counts(facts.from_proposal)}. "
        f"Frames that a model chose, which are no even sample: {_counts(facts.chosen_by_model)}."
    )


def _privacy(facts: Facts) -> Iterator[str]:
    yield "## Privacy"
    yield (
        "Patients have random pseudonyms and centres have neutral labels. The files hold no source "
        "name, date or picture metadata. Labelled frames that the out-of-body screen has not seen, "
        f"because they were imported or it was off: {facts.unscreened:,}. Frames with a region "
        f"blacked out: {facts.blacked_out:,}. Text in a picture is not detected."
    )


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{_text(name)} ({n:,})" for name, n in counts.items() if n) or "none"


def _table(header: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    cells = ([f"{c:,}" if isinstance(c, int) else _text(c) for c in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _text(typed: str) -> str:
    """On one line, and with no mark that Markdown would act on."""
    line = " ".join(typed.split())
    return (
        line if re.fullmatch(r"[^\W_]+([ ,+_-] ?[^\W_]+)*", line) else _MARKUP.sub(r"\\\g<0>", line)
    )
