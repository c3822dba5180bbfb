"""Plots of sampled posteriors, and of the counts that they predict."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from hepinfer.report.plots.canvas import (
    BLUE,
    RED,
    Drawing,
    axis_label,
    drawings,
    legend,
    literal,
    single,
)
from hepinfer.report.plots.chains import chain_drawings
from hepinfer.report.plots.limits import density
from hepinfer.results.predictive import PredictedBins, PredictedCounts
from hepinfer.results.sample import Sample
from hepinfer.results.table import percent

_CHANNELS_IN_REPORT = 8  # keeps the report short; `plot(name)` draws the others


@drawings.register
def _sample(sample: Sample) -> Iterator[Drawing]:
    names = sorted(sample.previews, key=lambda name: name != sample.poi)
    for name in names:
        draw = partial(density, name, sample.previews[name].density)
        yield Drawing(
            f"posterior {name}", f"Prior and posterior of {name}.", draw, name != names[0]
        )
    yield from chain_drawings(sample.previews, sample.poi)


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


def _total(predicted: PredictedCounts) -> Figure:
    figure, axes = single("Total count", "Probability")
    counts = np.array(predicted.counts)
    inside = (predicted.low <= counts) & (counts <= predicted.high)
    width = min(10.0, 280 / len(counts))
    for chosen, alpha, label in ((inside, 1.0, percent(predicted.cl)), (~inside, 0.35, "")):
        heights = np.array(predicted.probabilities)[chosen]
        axes.vlines(counts[chosen], 0, heights, color=BLUE, alpha=alpha, lw=width, label=label)
    if predicted.count is not None:
        axes.axvline(predicted.count, ymax=0.85, color=RED, label=f"N = {predicted.count}")
    axes.margins(x=0.03)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    legend(axes, 2)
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
    legend(axes, 3)
    return figure
