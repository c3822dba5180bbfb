"""Plots of Markov chains, and of the counts that a posterior predicts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from hepinfer.report.plots.canvas import (
    BLUE,
    GUIDE,
    RED,
    WIDTH,
    Drawing,
    axis_label,
    blank,
    drawings,
    headroom,
    literal,
    panels,
    single,
)
from hepinfer.report.plots.limits import density
from hepinfer.results.predictive import PredictedBins, PredictedCounts
from hepinfer.results.sample import Preview, Sample
from hepinfer.results.table import percent

_SHOWN, _CHAINS, _DOTS, _CHANNELS_IN_REPORT = 4, 4, 1000, 8


@drawings.register
def _sample(sample: Sample) -> Iterator[Drawing]:
    names = sorted(sample.previews, key=lambda name: name != sample.poi)
    shown = {name: sample.previews[name] for name in names[:_SHOWN]}
    some = f" of {len(shown)} of the {len(sample.parameters)} parameters"
    some *= len(shown) < len(sample.parameters)
    for name in names:
        draw = partial(density, name, sample.previews[name].density)
        yield Drawing(
            f"posterior {name}", f"Prior and posterior of {name}.", draw, name != names[0]
        )
    if len(shown) > 1:
        yield Drawing("corner", f"Marginal densities and draws{some}.", partial(_corner, shown))
    if shown:
        yield Drawing(
            "trace", f"Some of the chains{some}, thinned.", partial(_traces, sample, shown)
        )
        yield Drawing("autocorrelation", f"Autocorrelation{some}.", partial(_lags, shown))


@drawings.register
def _predicted(predicted: PredictedCounts) -> Iterator[Drawing]:
    if predicted.counts:
        caption = "The posterior predictive distribution of the total count."
        yield Drawing("total", caption, partial(_total, predicted))
    binned = {name: bins for name, bins in predicted.channels.items() if len(bins.mean) > 1}
    for number, (name, bins) in enumerate(binned.items()):
        draw = partial(_bins, predicted, name, bins)
        caption = f"Predicted counts in {name}."
        yield Drawing(f"channel {name}", caption, draw, extra=number >= _CHANNELS_IN_REPORT)


def _corner(shown: dict[str, Preview]) -> Figure:
    names, count = list(shown), len(shown)
    draws = [np.ravel(preview.traces) for preview in shown.values()]
    figure = blank((WIDTH, WIDTH - 0.4), top=0.15, right=0.15)
    grid = figure.add_gridspec(count, count)
    for row, column in zip(*np.tril_indices(count), strict=True):
        axes = figure.add_subplot(grid[row, column])
        x, y = draws[column], draws[row]
        if row == column:
            curve = shown[names[row]].density
            axes.fill_between(curve.values, curve.posterior, color=BLUE, alpha=0.6, linewidth=0)
            axes.set_ylim(bottom=0)
        else:
            step = 1 + len(x) // _DOTS
            axes.plot(x[::step], y[::step], "o", color=BLUE, ms=1.6, mew=0, alpha=0.5)
            axes.set_ylim(y.min(), y.max())
        axes.set_xlim(x.min(), x.max())
        for axis, name, outer in (
            (axes.xaxis, names[column], row == count - 1),
            (axes.yaxis, names[row], column == 0 < row),
        ):
            few = ticker.MaxNLocator(3, prune="both")
            axis.set_major_locator(few if outer else ticker.NullLocator())
            if outer:
                axis.set_label_text(literal(name, 64 // count), size=10)
                axis.set_tick_params(labelsize=9, length=4)
    return figure


def _traces(sample: Sample, shown: dict[str, Preview]) -> Figure:
    size = (WIDTH, max(2.6, 1.0 + 1.15 * len(shown)))
    figure, rows = panels([1] * len(shown), size=size, gap=0.32)
    for axes, (name, preview) in zip(rows, shown.items(), strict=True):
        traces = np.transpose(preview.traces[:_CHAINS])
        axes.plot(np.linspace(0, sample.length, len(traces)), traces, linewidth=0.6)
        axes.set_title(literal(name), size=10, pad=3)
        axes.locator_params(axis="y", nbins=3)
    rows[-1].set_xlabel("Draw")
    return figure


def _lags(shown: dict[str, Preview]) -> Figure:
    figure, axes = single("Lag", "Autocorrelation")
    lines = [axes.plot(preview.autocorrelation)[0] for preview in shown.values()]
    axes.axhline(0, **GUIDE)
    axes.legend(lines, [literal(name) for name in shown], loc="upper right")
    return figure


def _total(predicted: PredictedCounts) -> Figure:
    figure, axes = single("Total count", "Probability")
    counts = np.array(predicted.counts)
    inside = (predicted.low <= counts) & (counts <= predicted.high)
    width = min(10.0, 280 / len(counts))
    for chosen, alpha, label in ((inside, 1.0, percent(predicted.cl)), (~inside, 0.35, None)):
        heights = np.array(predicted.probabilities)[chosen]
        axes.vlines(counts[chosen], 0, heights, color=BLUE, alpha=alpha, lw=width, label=label)
    if predicted.count is not None:
        axes.axvline(predicted.count, ymax=0.85, color=RED, label=f"N = {predicted.count}")
    axes.margins(x=0.03)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    headroom(axes, 0.1)
    axes.legend(loc="upper right", ncols=2)
    return figure


def _bins(predicted: PredictedCounts, name: str, bins: PredictedBins) -> Figure:
    figure, axes = single(axis_label(bins.label) if bins.edges else "Bin", "Events")
    edges = np.array(bins.edges or np.arange(len(bins.mean) + 1) + 0.5)
    level = percent(predicted.cl)
    axes.stairs(bins.high, edges, baseline=bins.low, fill=True, color=BLUE, alpha=0.3, label=level)
    axes.stairs(bins.mean, edges, baseline=None, color=BLUE, linewidth=1.5, label="Mean")
    if predicted.exposure == 1:
        axes.plot((edges[1:] + edges[:-1]) / 2, bins.observed, "ko", label="Data")
    axes.set(title=literal(name), ylim=(0, None))
    headroom(axes, 0.12)
    axes.legend(loc="upper right", ncols=3)
    return figure
