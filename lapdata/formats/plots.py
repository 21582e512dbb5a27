"""Plots of scores, as PNG files."""

import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from lapdata.metrics.calibration import Reliability
from lapdata.metrics.overlap import ratio
from lapdata.metrics.summary import Estimate, Summary

_MOST_LABELLED_CLASSES = 24


def confusion(title: str, names: Sequence[str], pixels: Sequence[Sequence[int]]) -> bytes:
    """Where each true class's pixels went."""
    shares = 100 * ratio(pixels, np.sum(pixels, axis=1, keepdims=True))
    side = min(3 + 0.45 * len(names), 30)
    figure = _figure(title, side + 1.2, side)
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    figure.colorbar(image, label="% of the true class's pixels", shrink=0.7)
    ticks = range(len(names))
    axes.set_xticks(ticks, names, rotation=40, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(ticks, names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="truth")
    if len(names) <= _MOST_LABELLED_CLASSES:
        for row, column in np.argwhere(shares > 0.5):
            share = shares[row, column]
            colour = "white" if share > 55 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour)
    return _png(figure)


def calibration(title: str, curves: Mapping[str, Reliability]) -> bytes:
    """Accuracy against confidence, above how many pixels each bin holds."""
    figure = _figure(title, 6, 6.6)
    axes, below = figure.subplots(2, sharex=True, height_ratios=(3.5, 1))
    axes.plot((0, 1), (0, 1), "--", color="grey", label="perfect calibration")
    for name, curve in curves.items():
        axes.plot(curve.confidence, curve.accuracy, "o-", label=f"{name}: ECE {curve.ece:.3f}")
        shares = 100 * ratio(curve.pixels, sum(curve.pixels))
        below.stairs(
            shares,
            np.linspace(0, 1, len(shares) + 1),
            linewidth=1.5,
            color=axes.lines[-1].get_color(),
        )
    axes.set(ylabel="share of pixels that are right", xlim=(0, 1.01), ylim=(0, 1.01))
    axes.legend(loc="upper left", frameon=False)
    below.set(xlabel="confidence (the top class's probability)", ylabel="% of pixels")
    return _png(figure)


def patient_spread(title: str, overall: Summary, patients: Iterable[Summary]) -> bytes:
    """Each patient's pooled Dice for each class, beside that of all of them."""

    def estimates(summary: Summary) -> list[Estimate]:
        return [*(item.pooled["dice"] for item in summary.classes), summary.mean.pooled["dice"]]

    def dice(summary: Summary) -> list[float]:
        return [estimate.value for estimate in estimates(summary)]

    names = [*(item.name for item in overall.classes), "mean of classes"]
    rows = np.arange(len(names))
    each = np.array([dice(summary) for summary in patients]).reshape(-1, len(names))
    figure = _figure(title, 7.5, min(1.6 + 0.5 * len(names), 40))
    axes = figure.subplots()
    offsets = np.linspace(-0.28, 0, len(each))[:, None]
    axes.scatter(each, rows + offsets, 22, alpha=0.6, linewidths=0, label="a patient")
    axes.scatter(dice(overall), rows + 0.18, 30, "black", marker="D", label="all patients")
    for row, estimate in enumerate(estimates(overall)):
        if estimate.interval:
            low, high = estimate.interval
            axes.hlines(row + 0.18, low, high, colors="black", label="95% interval")
    axes.set_yticks(rows, names, parse_math=False)
    axes.set_yticks(rows + 0.5, minor=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="y", which="minor", alpha=0.4)
    axes.set(xlabel="pooled Dice", xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
    handles = axes.get_legend_handles_labels()[0][:3]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return _png(figure)


def learning_curves(
    title: str,
    labels: Sequence[int],
    curves: Mapping[str, tuple[Sequence[float], Sequence[float | None]]],
) -> bytes:
    """Each curve's means against the labelled frames, within a band of its deviations."""
    figure = _figure(title, 7, 4.6)
    axes = figure.subplots()
    for name, (means, deviations) in curves.items():
        (line,) = axes.plot(labels, means, "o-", label=name)
        spread = np.array(deviations, float)
        band = np.subtract(means, spread), np.add(means, spread)
        axes.fill_between(labels, *band, color=line.get_color(), alpha=0.13, linewidth=0)
    axes.set(xscale="log", xlabel="labelled frames", ylabel="mean of classes' pooled Dice")
    axes.set_xticks(labels, map(str, labels))
    axes.minorticks_off()
    axes.grid(alpha=0.4)
    axes.legend(loc="lower right", frameon=False)
    return _png(figure)


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure((width, height), dpi=130, layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()
