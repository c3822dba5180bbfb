"""Plots of a bump hunt: local significance, limits and spurious signal against mass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.special import log_ndtr

from hepinfer.report.plots.canvas import (
    BLUE,
    GUIDE,
    RED,
    Drawing,
    cover_vetoes,
    data_name,
    drawings,
    legend,
    literal,
    logarithmic,
    row_text,
    side_label,
    single,
)
from hepinfer.report.plots.limits import bands
from hepinfer.results.search import BackgroundCheck, LimitCurve, Search
from hepinfer.results.table import percent

_LEAST_P = 1e-280  # leaves a logarithmic axis room below it before doubles underflow


@drawings.register
def _search(search: Search) -> Iterator[Drawing]:
    mass = next(iter(search.position))
    caption = f"The asymptotic local p-value against {mass}."
    if _levels(search):
        caption += " Global levels are scaled from the observed excess as in Rice's formula."
    yield Drawing("local p", caption, partial(_local, search))
    if search.curve.surface:
        caption = "The local significance against " + " and ".join(search.position) + "."
        yield Drawing("surface", caption, partial(_surface, search))
    if search.limits:
        caption = f"Upper limits on {search.poi} against {mass}."
        yield Drawing("limits", caption, partial(_limits, search, search.limits))
    if search.background and search.background.spurious:
        caption = f"The signal that is fitted if the background is {search.background.alternative}."
        yield Drawing("spurious signal", caption, partial(_spurious, search, search.background))


def _levels(search: Search) -> dict[int, float]:
    """The local p-value at each whole global significance; none where it cannot be told.

    p_global − p_local grows as z^(d−1) exp(−z²/2) in d dimensions (Gross and Vitells). Its
    constant is fixed by the result, counting peaks as Poisson so that p_global stays below 1.
    """
    found = search.global_
    local = search.local
    sides = search.sides
    if found.bound or not local.p < found.p < 0.9 or not 1 < local.z < 35:
        return {}
    z = np.linspace(1, local.z + 6, 2000)
    shape = (z / local.z) ** (len(search.position) - 1) * np.exp((local.z**2 - z**2) / 2)
    peaks = math.log1p(-local.p) - math.log1p(-found.p)
    log_local = log_ndtr(-z) + math.log(sides)
    p_global = -np.expm1(np.log1p(-np.exp(log_local)) - peaks * shape)
    wanted = {level: sides * math.exp(log_ndtr(-level)) for level in range(1, int(found.z) + 3)}
    return {
        level: math.exp(np.interp(-math.log(p), -np.log(p_global + _LEAST_P), log_local))
        for level, p in wanted.items()
        if p_global[-1] < p < p_global[0]
    }


def _local(search: Search) -> Figure:
    curve = search.curve
    mass = literal(next(iter(search.position)))
    figure, axes = single(mass, "Local p-value", right=0.95, top=0.45)
    axes.plot(curve.masses, np.maximum(curve.p, _LEAST_P), color="k")
    cover_vetoes(axes, curve.gaps)
    best = max(search.asymptotic_p, _LEAST_P)
    axes.plot(search.mass, best, "o", color=RED, markersize=6)
    bottom = np.clip(best**1.15 / 10, _LEAST_P / 1e10, 1e-3)
    axes.set_ylim(bottom, 1.5)
    logarithmic(axes.yaxis)
    step = math.ceil(max(search.local.z, 1) / 6)
    for z in itertools.takewhile(
        lambda z: log_ndtr(-z) > math.log(bottom), itertools.count(step, step)
    ):
        p = search.sides * math.exp(log_ndtr(-z))
        axes.axhline(p, **GUIDE)
        row_text(axes, 0.03, p, f"{z}σ", va="top", size=9, color=GUIDE["color"])
    for level, p in _levels(search).items():
        if p > bottom and level % step == 0:
            side_label(axes, p, f"{level}σ global", color=RED, linestyle="--")
    bound = "> " if search.global_.bound else ""
    axes.set_title(f"Local {search.local.z:.2f}σ, global {bound}{search.global_.z:.2f}σ")
    return figure


def _surface(search: Search) -> Figure:
    curve = search.curve
    figure, axes = single(*map(literal, search.position), right=0.3)
    filled = axes.contourf(curve.masses, curve.widths, np.transpose(curve.surface), 8, cmap="Blues")
    cover_vetoes(axes, curve.gaps)
    figure.colorbar(filled, label="Local Z")
    axes.plot(*search.position.values(), "o", color=RED, markersize=6, clip_on=False)
    return figure


def _limits(search: Search, limits: LimitCurve) -> Figure:
    ylabel = f"{percent(limits.cl)} upper limit on {literal(search.poi, 20)}"
    figure, axes = single(literal(next(iter(search.position))), ylabel)
    expected = [row or (math.nan,) * 5 for row in limits.expected]
    if any(limits.expected):
        bands(axes, limits.masses, expected)
    axes.plot(limits.masses, limits.observed, "k", label=data_name(search, "Observed"))
    cover_vetoes(axes, search.curve.gaps)
    shown = np.append(expected, limits.observed)
    shown = shown[np.isfinite(shown) & (shown > 0)]
    wide = shown.max() > 20 * shown.min()
    axes.set_ylim(shown.min() / 1.5 if wide else 0, shown.max())
    if wide:
        logarithmic(axes.yaxis)
    legend(axes, 2, share=0.18, reverse=True)
    return figure


def _spurious(search: Search, check: BackgroundCheck) -> Figure:
    figure, axes = single(literal(next(iter(search.position))), "Spurious signal (σ)")
    axes.axhline(0, **GUIDE)
    axes.plot(search.curve.masses, check.spurious_z, color=BLUE)
    cover_vetoes(axes, search.curve.gaps)
    axes.axvline(search.mass, color=RED, linewidth=1, label="Best peak")
    half_range = max(0.5, 1.3 * np.nanmax(np.abs(check.spurious_z)))
    axes.set_ylim(-half_range, half_range)
    axes.legend(loc="upper right", frameon=True, edgecolor="none")
    return figure
