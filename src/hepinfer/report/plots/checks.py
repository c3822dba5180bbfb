"""Plots of p-values, coverage, compared methods, predictions and filled histograms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import mplhep
import numpy as np
from matplotlib.figure import Figure
from scipy.special import gammaln, xlogy

from hepinfer.report.plots.canvas import (
    BLUE,
    RED,
    WIDTH,
    Drawing,
    drawings,
    legend,
    literal,
    margin,
    single,
)
from hepinfer.results.comparison import Comparison, Entry
from hepinfer.results.coverage import Coverage
from hepinfer.results.gof import GoodnessOfFit
from hepinfer.results.histogram import FilledHistogram
from hepinfer.results.prediction import Prediction, Series
from hepinfer.results.significance import Significance
from hepinfer.results.table import percent

_SERIES_IN_REPORT = 8  # keeps the report short; `plot(name)` draws the others


@drawings.register
def _gof(gof: GoodnessOfFit) -> Iterator[Drawing]:
    if gof.toy_counts or gof.dof > 0:
        caption = "The deviance from the saturated model, and its distribution if the model holds."
        yield Drawing("deviance", caption, partial(_deviance, gof), extra=not gof.toy_counts)


@drawings.register
def _coverage(coverage: Coverage) -> Iterator[Drawing]:
    caption = f"How often the {coverage.tested} {coverage.question} covers the true value."
    yield Drawing("coverage", caption, partial(_covered, coverage))


@drawings.register
def _comparison(comparison: Comparison) -> Iterator[Drawing]:
    for question in dict.fromkeys(entry.question for entry in comparison.entries):
        entries = [entry for entry in comparison.entries if entry.question == question]
        caption = f"The {question} by each method, with numerical errors."
        yield Drawing(question, caption, partial(_compared, entries))


@drawings.register
def _prediction(prediction: Prediction) -> Iterator[Drawing]:
    for number, series in enumerate(prediction.series):
        caption = f"The prediction of {series.name}, with {percent(prediction.cl)} bands."
        draw = partial(_predicted, prediction, series)
        yield Drawing(series.name, caption, draw, extra=number >= _SERIES_IN_REPORT)


@drawings.register
def _histogram(histogram: FilledHistogram) -> Iterator[Drawing]:
    yield Drawing(
        "histogram", f"The histogram of {histogram.variable}.", partial(_filled, histogram)
    )


@drawings.register
def _significance(found: Significance) -> Iterator[Drawing]:
    caption = "The significance, as the tail of a normal distribution that holds the p-value."
    yield Drawing("tail", caption, partial(_tail, found), extra=True)


def _filled(histogram: FilledHistogram) -> Figure:
    ylabel = "Sum of weights" if histogram.weight else "Entries"
    figure, axes = single(literal(histogram.variable, 60), ylabel)
    errors = np.sqrt(histogram.variances)
    mplhep.histplot(np.array(histogram.values), np.array(histogram.edges), yerr=errors, ax=axes)
    return figure


def _tail(found: Significance) -> Figure:
    figure, axes = single("Z", "Probability density without a signal")
    marks = {"Observed": (found.z, RED, "-"), "Expected": (found.expected, "k", "--")}
    x = np.linspace(-4, 4, 400)
    normal = np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    axes.plot(x, normal, color=BLUE)
    axes.fill_between(x, normal, where=(x >= found.z).tolist(), color=RED, alpha=0.3, linewidth=0)
    for label, (z, colour, style) in marks.items():
        if z is not None:
            axes.axvline(z, ymax=0.85, color=colour, linestyle=style, label=f"{label}: {z:.2f}")
    axes.margins(x=0.03)
    axes.set_ylim(0, 0.48)
    axes.legend(loc="upper right", ncols=2)
    return figure


def _deviance(gof: GoodnessOfFit) -> Figure:
    figure, axes = single("Deviance", "Probability density")
    x_max = gof.dof + 5 * math.sqrt(2 * max(gof.dof, 1))
    if gof.toy_counts:
        heights = np.array(gof.toy_counts) / np.diff(gof.toy_edges) / sum(gof.toy_counts)
        axes.stairs(heights, gof.toy_edges, fill=True, color=BLUE, alpha=0.6, label="Toys")
        x_max = gof.toy_edges[-1]
    if gof.dof > 0:
        x = np.linspace(0, x_max, 300)[2:]
        k = gof.dof / 2
        chi2 = np.exp(xlogy(k - 1, x / 2) - x / 2 - gammaln(k)) / 2
        axes.plot(x, chi2, "k--", linewidth=1.2, label=f"χ², {gof.dof} degrees")
    axes.axvline(gof.statistic, ymax=0.85, color=RED, label="Observed")
    axes.set(xlim=(0, 1.05 * max(x_max, gof.statistic)), ylim=(0, None))
    legend(axes, 3)
    return figure


def _covered(coverage: Coverage) -> Figure:
    figure, axes = single(f"True {literal(coverage.poi)}", "Coverage")
    errors = coverage.errors if max(coverage.errors) > 1e-4 else None
    style = "o" if errors or len(coverage.values) == 1 else "-"
    label = literal(coverage.tested)
    axes.errorbar(coverage.values, coverage.coverage, errors, fmt=style, color=BLUE, label=label)
    axes.axhline(coverage.cl, color=RED, linewidth=1, label=percent(coverage.cl))
    axes.margins(x=0.02)
    legend(axes, 2)
    return figure


def _compared(entries: list[Entry]) -> Figure:
    mixed = len({entry.quantity for entry in entries}) > 1
    names = [literal(f"{e.method}: {e.quantity}" if mixed else e.method) for e in entries]
    size = (WIDTH, 1.2 + 0.3 * len(names))
    figure, axes = single(
        entries[0].question if mixed else literal(entries[0].quantity),
        "",
        size=size,
        left=max(0.9, margin(names, 10)),
    )
    for row, entry in enumerate(entries):
        axes.errorbar(entry.value, row, xerr=entry.error, fmt="o", color=BLUE)
        whole = () if entry.low is None else ((entry.low, entry.value),)
        for piece in entry.intervals or whole:
            axes.plot(piece, [row, row], "o-", color=BLUE)
    axes.set_yticks(range(len(names)), names, size=10)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.locator_params(axis="x", nbins=4)
    return figure


def _predicted(prediction: Prediction, series: Series) -> Figure:
    count = len(series.mean)
    figure, axes = single(literal(prediction.axis or "Point"), literal(series.name))
    x = np.array(prediction.inputs[prediction.axis][:count] if prediction.axis else range(count))
    order = np.argsort(x)
    curve = prediction.axis is not None and count > 4

    def band(low: tuple[float, ...], high: tuple[float, ...], alpha: float, label: str) -> None:
        ends = x[order], np.array(low)[order], np.array(high)[order]
        if curve:
            axes.fill_between(*ends, color=BLUE, alpha=alpha, linewidth=0, label=label)
        else:
            axes.vlines(*ends, color=BLUE, alpha=alpha, linewidth=min(12, 250 / count), label=label)

    if series.low and not prediction.labels:
        band(series.low, series.high, 0.18, "New data")
    band(series.curve_low, series.curve_high, 0.45, "Mean, with its band")
    axes.plot(x[order], np.array(series.mean)[order], "-" if curve else "_", color="#17497a", ms=12)
    if seen := series.observed:
        bars = np.abs([np.subtract(seen.y, seen.low), np.subtract(seen.high, seen.y)])
        axes.errorbar(seen.x, seen.y, bars, fmt="ko", linewidth=1, markersize=3, label="Data")
    axes.margins(x=0.02 if curve else 0.1)
    legend(axes, 3)
    return figure
