"""Plots of limits, intervals and Bayes factors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepinfer.report.plots.canvas import (
    AMBER,
    BLUE,
    GUIDE,
    RED,
    WIDTH,
    Drawing,
    data_name,
    drawings,
    legend,
    literal,
    logarithmic,
    margin,
    side_label,
    single,
)
from hepinfer.report.plots.chains import chain_drawings
from hepinfer.results.curve import ClsCurve, Density
from hepinfer.results.evidence import GRADES, Evidence, PriorWidths
from hepinfer.results.interval import Belt, Interval
from hepinfer.results.limit import Limit, LimitGrid
from hepinfer.results.pieces import Pieces
from hepinfer.results.table import percent, show

# The customary green and yellow of expected bands.
_ONE_SIGMA = "#5fbf6a"
_TWO_SIGMA = "#f5d93d"
_ROWS = 40  # signals that fit a page
_EXCLUDED: dict[str, Any] = {"facecolor": "none", "edgecolor": RED, "hatch": "//", "linewidth": 0}


@drawings.register
def _limit(limit: Limit) -> Iterator[Drawing]:
    level = percent(limit.cl)
    if limit.cls and len(limit.cls.values) > 1:
        caption = f"CLs against {limit.poi}. The limit is where it falls to {1 - limit.cl:.3g}."
        if limit.intervals:
            caption += " The hatched values below the limit are excluded too."
        yield Drawing("cls", caption, partial(_cls, limit, limit.cls))
    if limit.density:
        caption = f"Prior and posterior of {limit.poi}. The shaded part holds {level}."
        allowed = limit.intervals or ((-math.inf, limit.limit),)
        draw = partial(density, limit.poi, limit.density, allowed, level)
        yield Drawing("posterior", caption, draw)
    caption = f"The {level} limit"
    if limit.expected:
        caption += ", and those expected without a signal"
    draw = partial(_rows, {limit.method: limit})
    yield Drawing("bands", f"{caption}.", draw, extra=not limit.expected)
    yield from chain_drawings(limit.previews, limit.poi)


@drawings.register
def _grid(grid: LimitGrid) -> Iterator[Drawing]:
    names = list(grid.limits)
    for start in range(0, len(names), _ROWS):
        page = {name: grid.limits[name] for name in names[start : start + _ROWS]}
        caption = f"Limits of signals {start + 1} to {start + len(page)}."
        yield Drawing(f"bands {1 + start // _ROWS}", caption, partial(_rows, page))


@drawings.register
def _interval(interval: Interval) -> Iterator[Drawing]:
    level = percent(interval.cl)
    if interval.density:
        caption = f"Prior and posterior of {interval.poi}. The shaded part holds {level}."
        draw = partial(density, interval.poi, interval.density, interval.intervals, level)
        yield Drawing("posterior", caption, draw)
    if interval.belt:
        caption = f"The {level} confidence belt. The interval is where the observed value is in it."
        yield Drawing("belt", caption, partial(_belt, interval, interval.belt))
    yield Drawing("ends", f"The {level} interval.", partial(_ends, interval), extra=True)


@drawings.register
def _evidence(evidence: Evidence) -> Iterator[Drawing]:
    if evidence.prior_widths:
        caption = (
            "The Bayes factor against the width of the signal's prior, on Kass and Raftery's scale."
        )
        yield Drawing("prior width", caption, partial(_widths, evidence, evidence.prior_widths))
    for name, found in evidence.posteriors.items():
        caption = f"Prior and posterior of {name}, given that there is a signal."
        yield Drawing(f"posterior {name}", caption, partial(density, name, found))


def bands(axes: Axes, x: Sequence[float], expected: Sequence[Sequence[float]]) -> None:
    """The median and the 1σ and 2σ bands, from five values at each ``x``.

    Parameters
    ----------
    axes
        The axes to draw on.
    x
        The positions along the horizontal axis.
    expected
        For each position, the values at −2σ to +2σ.
    """
    lowest, low, median, high, highest = np.transpose(expected)
    axes.fill_between(x, lowest, highest, color=_TWO_SIGMA, linewidth=0, label="Expected ± 2σ")
    axes.fill_between(x, low, high, color=_ONE_SIGMA, linewidth=0, label="Expected ± 1σ")
    axes.plot(x, median, "k--", linewidth=1.2, label="Expected")


def _gaps(limit: Limit) -> list[tuple[float, float]]:
    """The excluded ranges below a limit, which start at 0 if that is excluded."""
    gaps = [(below[1], above[0]) for below, above in itertools.pairwise(limit.intervals)]
    if limit.intervals and limit.intervals[0][0] > 0:
        gaps.insert(0, (0.0, limit.intervals[0][0]))
    return gaps


def _cls(limit: Limit, curve: ClsCurve) -> Figure:
    figure, axes = single(literal(limit.poi), "CLs")
    if curve.expected:
        bands(axes, curve.values, curve.expected)
    axes.plot(curve.values, curve.observed, "k", label=data_name(limit, "Observed"))
    alpha = 1 - limit.cl
    axes.axhline(alpha, color=RED, linewidth=1)
    axes.plot(limit.limit, alpha, "o", color=RED, markersize=6, label=f"Limit: {show(limit.limit)}")
    for number, gap in enumerate(_gaps(limit)):
        axes.axvspan(*gap, label="" if number else "Also excluded", **_EXCLUDED)
    axes.set_ylim(0, 1.05)
    axes.legend(loc="upper right", reverse=True, frameon=True, edgecolor="none")
    return figure


def _rows(limits: dict[str, Limit]) -> Figure:
    first = next(iter(limits.values()))
    names = [literal(name) for name in limits]
    figure, axes = single(
        f"{percent(first.cl)} upper limit on {literal(first.poi)}",
        "",
        size=(WIDTH, 1.7 + 0.22 * len(names)),
        left=max(0.9, margin(names, 10)),
        top=0.55,
    )
    rows = np.arange(len(names))
    observed = [limit.limit for limit in limits.values()]
    expected = np.array([limit.expected or [np.nan] * 5 for limit in limits.values()]).T
    if np.isfinite(expected).any():
        for k, colour, label in ((0, _TWO_SIGMA, "± 2σ"), (1, _ONE_SIGMA, "± 1σ")):
            axes.barh(
                rows, expected[4 - k] - expected[k], 0.7, expected[k], color=colour, label=label
            )
        axes.vlines(expected[2], rows - 0.35, rows + 0.35, "k", "--", lw=1.2, label="Expected")
    axes.plot(observed, rows, "ko", markersize=6, label=data_name(first, "Observed"))
    gaps = [(row, *gap) for row, limit in enumerate(limits.values()) for gap in _gaps(limit)]
    if gaps:
        places, starts, ends = np.transpose(gaps)
        axes.barh(places, ends - starts, 0.7, starts, label="Excluded", **_EXCLUDED)
    shown = np.append(expected, observed)
    shown = shown[np.isfinite(shown) & (shown > 0)]
    if shown.size and shown.max() > 30 * shown.min():
        axes.set_xlim(shown.min() / 1.5, shown.max() * 1.5)
        logarithmic(axes.xaxis)
    else:
        axes.set_xlim(0, 1.1 * shown.max(initial=0) or 1)
    axes.set_yticks(rows, names, fontsize=10)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.4, -0.6)
    figure.legend(loc="upper right", ncols=5 if gaps else 4, fontsize=9 if gaps else None)
    return figure


def density(name: str, curve: Density, shaded: Pieces = (), level: str = "") -> Figure:
    """A posterior with its prior, and some ``shaded`` ranges.

    Parameters
    ----------
    name
        The parameter.
    curve
        Its posterior and prior.
    shaded
        The pieces of a credible region.
    level
        Their label in the legend, such as ``95%``.
    """
    figure, axes = single(literal(name), "Probability density")
    x = np.array(curve.values)
    posterior = np.array(curve.posterior)
    finite = np.isfinite(posterior)
    top = posterior[finite].max()
    axes.plot(x, posterior, color=BLUE, label="Posterior")
    for number, piece in enumerate(shaded):
        inside = np.clip(x[finite], *piece)
        height = np.interp(inside, x[finite], posterior[finite])
        label = "" if number else level
        axes.fill_between(inside, height, color=BLUE, alpha=0.25, linewidth=0, label=label)
    prior = np.array(curve.prior)
    usable = np.isfinite(prior) & (prior > 0)
    if usable.any():
        # Known only up to a constant, it is given unit area on the axis, as the posterior has.
        area = np.trapezoid(np.where(usable, prior, 0), x)
        axes.plot(x, prior / area, "--", color=AMBER, label="Prior (scaled)")
        top = max(top, np.quantile(prior[usable], 0.9) / area)
    axes.set_ylim(0, 1.22 * top)
    axes.legend(loc="upper right", ncols=3)
    return figure


def _ends(interval: Interval) -> Figure:
    figure, axes = single(literal(interval.poi), "", size=(WIDTH, 1.6), left=0.4)
    for piece in interval.intervals:
        axes.plot(piece, [0, 0], "|-", color=BLUE, markersize=14)
    axes.plot(interval.estimate if interval.estimate is not None else np.nan, 0, "ko", markersize=6)
    axes.set(yticks=[], xmargin=0.3, title=f"{percent(interval.cl)} interval ({interval.method})")
    return figure


def _belt(interval: Interval, belt: Belt) -> Figure:
    figure, axes = single(literal(belt.statistic), f"True {literal(interval.poi)}")
    # A count at the edge of the belt is accepted, and should lie inside it.
    half = 0.5 if belt.statistic == "count" else 0.0
    ends = np.subtract(belt.low, half), np.add(belt.high, half)
    axes.fill_betweenx(belt.values, *ends, color=BLUE, alpha=0.35, lw=0, label="Accepted")
    axes.plot(belt.observed, belt.values, "k", label="Observed")
    for number, (low, high) in enumerate(interval.intervals):
        axes.axhline(low, color=RED, linewidth=1, label="" if number else "Interval")
        axes.axhline(high, color=RED, linewidth=1)
        if len(interval.intervals) > 1:
            axes.axhspan(low, high, color=RED, alpha=0.1, linewidth=0)
    axes.set_ylim(min(belt.values), max(belt.values))
    legend(axes, 3)
    return figure


def _widths(evidence: Evidence, curve: PriorWidths) -> Figure:
    figure, axes = single(
        f"Width of the prior of {literal(evidence.poi or '')}", "ln B10", right=1.0
    )
    errors = [error or 0.0 for error in curve.errors]
    axes.errorbar(curve.widths, curve.log_bayes_factors, errors, fmt="o-", color=BLUE)
    if 1 in curve.factors:
        used = curve.factors.index(1)
        point = curve.widths[used], curve.log_bayes_factors[used]
        axes.plot(*point, "o", color=RED, markersize=8, zorder=3, label="The prior used")
        axes.legend(loc="upper right")
    bottom, top = axes.get_ylim()
    low = bottom - 0.3
    high = top + 0.15 * (top - bottom) + 0.3  # with room for the legend
    if high - low < 40:  # beyond that, the names of the grades would overlap
        grades = [(sign * math.log(least), grade) for least, grade in GRADES for sign in (1, -1)]
        for level, grade in [(0.0, "even"), *grades]:
            if low < level < high:
                side_label(axes, level, grade)
    elif low < 0 < high:
        axes.axhline(0, **GUIDE)
    axes.set(xlim=(min(curve.widths) / 1.3, max(curve.widths) * 1.3), ylim=(low, high))
    logarithmic(axes.xaxis)
    return figure
