"""A channel of shapes along one variable: data, curves with the fit's band, and pulls."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.special import gammaincinv, ndtr

from hepinfer.numerics.arrays import Array
from hepinfer.report.plots.canvas import (
    BLUE,
    COLOURS,
    RED,
    WIDTH,
    axis_label,
    cover_vetoes,
    data_name,
    legend,
    literal,
    logarithmic,
    panels,
)
from hepinfer.results.yields import ChannelYields, Curve, Yields

_BACKGROUNDS = [colour for colour in COLOURS if colour not in (BLUE, RED)]
_DASHES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_BLIND: dict[str, Any] = {"color": "#fdf0d5", "linewidth": 0, "zorder": 0}
_VETOED = "#e6e6e6"  # the grey of `cover_vetoes`
_MOST_CURVES = 9  # more could not be told apart
_MOST_PULL = 8.0  # a longer axis would flatten the other pulls
_LOG_RATIO = 40  # a linear axis would hide a fifth of the bins if they are this far below the top
_SPARSE = 20  # with so few points, their spacing no longer shows where the bins end
_CROWDED = 60  # with more points, markers of the usual size touch


def garwood(counts: Array) -> tuple[Array, Array]:
    """Garwood's central 68.27% interval of each count.

    Parameters
    ----------
    counts
        The events in each bin.
    """
    low = np.where(counts > 0, gammaincinv(counts, ndtr(-1)), 0 * counts)
    return low, gammaincinv(counts + 1, ndtr(1))


def draw_projection(result: Yields, name: str, stage: str) -> Figure:
    """The figure of one projection.

    Parameters
    ----------
    result, name
        The yields, and the one of their channels to draw, which has a curve.
    stage
        ``"prefit"`` or ``"postfit"``.
    """
    channel = result.channels[name]
    stack = channel.prefit if stage == "prefit" else channel.postfit
    assert stack.curve is not None
    edges = np.array(channel.edges)
    widths = _open_widths(edges, channel)
    unit = float(f"{np.nanmedian(widths):.3g}")
    if np.nanmax(widths) < np.nanmin(widths) * (1 + 1e-3):
        unit = float(np.nanmedian(widths))
    scale = unit / widths
    pulls = np.array(channel.pulls(prefit=stage == "prefit"))
    has_data = channel.observed is not None
    figure, rows = panels((3.2, 1) if has_data else (1,), size=(WIDTH, 5.2 if has_data else 4.4))
    axes = rows[0]

    entries = _curves(axes, stack.curve, channel, unit)
    expected = (np.array(stack.total.values) * scale)[np.isfinite(scale)]
    is_log = expected.max() > _LOG_RATIO * max(np.quantile(expected, 0.2), 1)
    if has_data:
        entries.insert(0, (_data(axes, channel, scale, is_log), data_name(result, "Data")))
        _pulls(rows[1], edges, pulls)
    _fit_height(axes, expected, is_log)
    for panel in rows:
        cover_vetoes(panel, channel.vetoes)
        for low, high in channel.blind:
            panel.axvspan(low, high, **_BLIND)
    if channel.blind:
        entries.append((Patch(**_BLIND), "Blind"))
    if channel.vetoes:
        entries.append((Patch(color=_VETOED), "Vetoed"))

    handles, labels = zip(*entries, strict=True)
    columns = 3 if max(map(len, labels)) <= 16 else 2
    share = 0.06 + 0.072 * math.ceil(len(labels) / columns)
    legend(axes, columns, handles, labels, share=share, fontsize=10)
    label = channel.label.rstrip()
    measure = label[label.rfind("[") + 1 : -1] if label.endswith("]") and " [" in label else ""
    axes.set_ylabel(axis_label(f"Events / {unit:.3g} {measure}".rstrip()))
    fit = "fit to the sidebands" if result.data == "sidebands" else "post-fit"
    axes.set_title(f"{literal(name, 36)}, {'pre-fit' if stage == 'prefit' else fit}")
    rows[-1].set(xlim=edges[[0, -1]], xlabel=axis_label(channel.label))
    return figure


def _open_widths(edges: Array, channel: ChannelYields) -> Array:
    """The length of each bin that is not vetoed; NaN if there is none."""
    whole = np.diff(edges)
    widths = whole.copy()
    for low, high in channel.vetoes:
        widths -= np.diff(np.clip(edges, low, high))
    return np.where(widths > 1e-9 * whole, widths, np.nan)


def _curves(axes: Axes, curve: Curve, channel: ChannelYields, unit: float) -> list[tuple[Any, str]]:
    """Draw the total with its band and the components, and return the legend's entries."""
    edges = np.array(curve.edges)
    x = (edges[1:] + edges[:-1]) / 2
    scale = np.where(np.isnan(_open_widths(edges, channel)), np.nan, unit)
    total = scale * curve.total
    errors = scale * np.nan_to_num(curve.errors)
    (line,) = axes.plot(x, total, color=BLUE, linewidth=2, zorder=1.95)
    entries: list[tuple[Any, str]] = [(line, "Total")]
    if np.nansum(errors):
        style: dict[str, Any] = {"color": BLUE, "alpha": 0.3, "linewidth": 0}
        entries = [
            ((axes.fill_between(x, total - errors, total + errors, **style), line), "Total ± 1σ")
        ]

    present = [name for name, values in curve.samples.items() if any(values)]
    if len(present) == 1:  # it is the total
        return [(entries[0][0], entries[0][1].replace("Total", literal(present[0], 20)))]
    ranked = sorted(present, key=lambda n: (n not in channel.signals, -sum(curve.samples[n])))
    colours = itertools.cycle(_BACKGROUNDS)
    signal_dashes = itertools.cycle(_DASHES)
    other_dashes = itertools.cycle(_DASHES)
    for name in (name for name in present if name in ranked[:_MOST_CURVES]):
        is_signal = name in channel.signals
        (line,) = axes.plot(
            x,
            scale * curve.samples[name],
            color=RED if is_signal else next(colours),
            linestyle=next(signal_dashes if is_signal else other_dashes),
            zorder=1.9,
        )
        entries.append((line, literal(name, 20)))
    return entries


def _data(axes: Axes, channel: ChannelYields, scale: Array, is_log: bool) -> Any:
    counts = np.array(channel.observed, dtype=float)
    if channel.observed_errors is None:
        bars = np.abs(np.array(garwood(counts)) - counts)
    else:
        bars = np.array([channel.observed_errors] * 2)
    if is_log:
        bars[:, counts == 0] = 0
    edges = np.array(channel.edges)
    size = {"lw": 0.6, "ms": 2.4} if len(counts) > _CROWDED else {"lw": 1, "ms": 4}
    x = (edges[1:] + edges[:-1]) / 2
    spans = np.diff(edges) / 2 if len(counts) <= _SPARSE else None
    return axes.errorbar(x, counts * scale, bars * scale, spans, fmt="ko", zorder=3, **size)


def _fit_height(axes: Axes, expected: Array, is_log: bool) -> None:
    lowest, top = axes.dataLim.intervaly
    if is_log:
        axes.set_ylim(max(expected[expected > 0].min() / 5, 0.05), top)
        logarithmic(axes.yaxis)
    else:
        axes.set_ylim(min(1.1 * lowest, 0), top if top > 0 else 1)


def _pulls(axes: Axes, edges: Array, pulls: Array) -> None:
    reach = min(max(3.5, 1.1 * np.abs(pulls[~np.isnan(pulls)]).max(initial=0)), _MOST_PULL)
    heights = np.clip(np.nan_to_num(pulls), -reach, reach)
    axes.stairs(heights, edges, baseline=0, fill=True, color="#717581")
    axes.axhline(0, color="k", linewidth=0.8)
    for level in (-2, 2):
        axes.axhline(level, color="#555555", linestyle=":", linewidth=0.8)
    x = (edges[1:] + edges[:-1]) / 2
    for side, marker in ((1, "^"), (-1, "v")):
        beyond = x[side * pulls > reach]
        axes.plot(beyond, np.full(len(beyond), 0.85 * side * reach), marker, color=RED)
    axes.set_ylim(-reach, reach)
    axes.set_ylabel("Pull", loc="center", fontsize=11)
    axes.yaxis.set_major_locator(ticker.FixedLocator([-2, 0, 2] if reach < 6 else [-5, 0, 5]))
