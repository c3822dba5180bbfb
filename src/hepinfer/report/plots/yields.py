"""Data against the model, before and after the fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import mplhep
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hepinfer.numerics.arrays import Array
from hepinfer.report.plots.canvas import (
    COLOURS,
    RED,
    WIDTH,
    Drawing,
    axis_label,
    cover_vetoes,
    data_name,
    drawings,
    legend,
    literal,
    logarithmic,
    margin,
    panels,
)
from hepinfer.report.plots.projections import draw_projection, garwood
from hepinfer.results.yields import ChannelYields, Stack, Yields

_CHANNELS_IN_REPORT = 8  # keeps the report short; `plot(name)` draws the others
_CHANNELS_ON_AXIS = 36  # more names would not be legible side by side
_MOST_BINS = 250  # about what a page can resolve
_BACKGROUNDS = [colour for colour in COLOURS if colour != RED]
_BAND: dict[str, Any] = {
    "facecolor": "none",
    "edgecolor": "#333333",
    "hatch": "/////",
    "linewidth": 0,
}
_RED_LINE = " Red line: without the signal."
_STAGES = {"postfit": "Post-fit", "prefit": "Pre-fit"}


@dataclass(frozen=True)
class _Bins:
    """What one plot shows. ``observed`` is NaN where it is blinded or vetoed."""

    title: str
    edges: Array
    samples: dict[str, Array]
    errors: Array
    observed: Array
    label: str = ""
    names: Sequence[str] = ()
    vetoes: Sequence[tuple[float, float]] = ()
    variances: Array | None = None  # of weighted data


@drawings.register
def _yields(result: Yields) -> Iterator[Drawing]:
    channels = result.channels
    binned = [name for name, channel in channels.items() if len(channel.prefit.total.values) > 1]
    binned.sort(key=lambda name: -_sensitivity(channels[name]))
    distinct = result.distinct()
    names = list(distinct)
    size = math.ceil(len(names) / math.ceil(len(names) / _CHANNELS_ON_AXIS))
    groups = [names[start : start + size] for start in range(0, len(names), size)]
    summarised = len(binned) < len(channels) or len(distinct) > 3
    for number, group in enumerate(groups):
        for stage, label in _STAGES.items():
            caption = f"{label} totals by channel."
            if any(distinct[member].signals for member in group):
                caption += _RED_LINE
            name = f"{stage} totals {number + 1}" if number > 0 else f"{stage} totals"
            draw = partial(_draw, result, partial(_totals, result, group, stage))
            if summarised:
                yield Drawing(name, caption, draw, extra=number >= _CHANNELS_IN_REPORT // 2)
    for rank, channel in enumerate(binned):
        for stage, label in _STAGES.items():
            caption = f"{label} model and data in {channel}."
            if channels[channel].postfit.curve:
                draw = partial(draw_projection, result, channel, stage)
            else:
                caption += _RED_LINE if channels[channel].signals else ""
                draw = partial(_draw, result, partial(_channel, channel, channels[channel], stage))
            yield Drawing(f"{stage} {channel}", caption, draw, extra=rank >= _CHANNELS_IN_REPORT)


def _sensitivity(channel: ChannelYields) -> float:
    """Σ s²/(s + b), which decides the channels that a report has room for."""
    total = np.array(channel.prefit.total.values)
    signal = sum(np.array(channel.prefit.samples[name].values) for name in channel.signals)
    return float(np.sum(signal**2 / np.where(total > 0, total, np.inf)))


def _channel(name: str, channel: ChannelYields, stage: str) -> _Bins:
    stack: Stack = getattr(channel, stage)
    count = len(stack.total.values)
    # More bins than a page can resolve are merged, with errors taken as fully correlated.
    step = math.ceil(count / _MOST_BINS)
    starts = np.arange(0, count, step)
    merged = partial(np.add.reduceat, indices=starts)
    edges = np.array(channel.edges or np.arange(count + 1) + 0.5)
    edges = edges[[*starts, count]]
    observed = merged(channel.observed or np.full(count, np.nan)).astype(float)
    for low, high in channel.vetoes:
        observed[(low <= edges[:-1]) & (edges[1:] <= high)] = np.nan
    title = f"{literal(name, 36)}, {_STAGES[stage].lower()}"
    if step > 1:
        title += f", bins merged by {step}"
    return _Bins(
        title,
        edges,
        {sample: merged(counts.values) for sample, counts in stack.samples.items()},
        merged(stack.total.errors),
        observed,
        axis_label(channel.label) if channel.edges else "Bin",
        vetoes=channel.vetoes,
        variances=merged(np.square(channel.observed_errors)) if channel.observed_errors else None,
    )


def _totals(result: Yields, names: list[str], stage: str) -> _Bins:
    channels = result.distinct()
    stacks: list[Stack] = [getattr(channels[name], stage) for name in names]
    observed = np.array([sum(channels[name].observed or [np.nan]) for name in names], dtype=float)
    labels = [literal(name, 28) for name in names]
    for column, name in enumerate(names):
        if stage == "postfit" and (visible := channels[name].in_sidebands):
            stacks[column] = visible
            observed[column] = np.nansum(channels[name].observed or [])
            labels[column] += " sidebands"
    samples: dict[str, Array] = {}
    for column, stack in enumerate(stacks):
        for sample, counts in stack.samples.items():
            samples.setdefault(sample, np.zeros(len(names)))[column] = counts.sum
    return _Bins(
        _STAGES[stage],
        np.arange(len(names) + 1) - 0.5,
        samples,
        np.array([stack.total.sum_error for stack in stacks]),
        observed,
        names=labels,
        variances=_total_variances([channels[name] for name in names]),
    )


def _total_variances(channels: list[ChannelYields]) -> Array | None:
    """The variance of each channel's data, if any is weighted."""
    if not any(channel.observed_errors for channel in channels):
        return None
    errors = (c.observed_errors or np.sqrt(c.observed or [np.nan]) for c in channels)
    return np.array([np.nansum(np.square(each)) for each in errors])


def _layers(result: Yields, bins: _Bins) -> list[tuple[str, str, Array]]:
    """Name, colour and counts from the bottom up. A sample has one colour in every channel."""
    shares: dict[str, float] = {}
    for channel in result.channels.values():
        for name, counts in channel.prefit.samples.items():
            shares[name] = shares.get(name, 0) + counts.sum / (channel.prefit.total.sum or 1)
    signals = {name for channel in result.channels.values() for name in channel.signals}
    ranked = sorted(shares.keys() - signals, key=lambda name: (-shares[name], name))
    named = ranked if len(ranked) <= len(_BACKGROUNDS) else ranked[: len(_BACKGROUNDS) - 1]
    groups = [([name], name, colour) for name, colour in zip(named, _BACKGROUNDS, strict=False)]
    groups.append((ranked[len(named) :], "Other", _BACKGROUNDS[-1]))
    signal = [name for name in bins.samples if name in signals]
    groups = [*groups[::-1], (signal, signal[0] if len(signal) == 1 else "Signal", RED)]
    return [
        (label, colour, np.sum(present, axis=0))
        for members, label, colour in groups
        if (present := [bins.samples[name] for name in members if name in bins.samples])
    ]


def _draw(result: Yields, gather: partial[_Bins]) -> Figure:
    bins = gather()
    slanted = len(bins.names) * margin(bins.names, 10) > 5.5
    below = 0.15 + 0.72 * margin(bins.names, 10) if slanted else 0.6
    left = max(0.9, 0.72 * margin(bins.names[:1], 10)) if slanted else 0.9
    size = (max(WIDTH, 1.2 + 0.22 * len(bins.names)), 4.6 + below)
    figure, (axes, ratio) = panels((3.2, 1), size=size, bottom=below, left=left)
    widths = np.diff(bins.edges)
    even = np.allclose(widths, widths[0], rtol=1e-3, atol=0)
    scale = np.ones_like(widths) if even else 1 / widths
    layers = _layers(result, bins)
    total = np.sum([counts for *_, counts in layers], axis=0)
    tops = np.cumsum([counts for *_, counts in layers], axis=0)
    # Each layer is filled from zero and covered by those below it, so that no seams show.
    mplhep.histplot(
        list(tops[::-1] * scale),
        bins.edges,
        histtype="fill",
        color=[colour for _, colour, _ in layers[::-1]],
        yerr=False,
        flow="none",
        ax=axes,
    )
    handles: list[Any] = [Patch(color=colour) for _, colour, _ in layers[::-1]]
    labels = [literal(name, 20) for name, *_ in layers[::-1]]
    # With a negative sample, the total lies inside the stack.
    if (tops.max(axis=0) > 1.01 * tops[-1]).any():
        handles.append(axes.stairs(total * scale, bins.edges, baseline=None, color="k"))
        labels.append("Total")
    errors = np.nan_to_num(bins.errors)
    if errors.any():
        handles.append(_band(axes, bins.edges, total * scale, errors * scale))
        labels.append("Uncertainty")
    _fit_height(axes, total, np.fmax(total + errors, _data_interval(bins)[1]), scale)
    if np.isfinite(bins.observed).any():
        handles.insert(0, _points(axes, bins, scale, empty_bars=axes.get_yscale() != "log"))
        labels.insert(0, data_name(result, "Data"))
    columns = 3 if max(map(len, labels)) <= 14 else 2
    share = 0.06 + 0.072 * math.ceil(len(labels) / columns)
    legend(axes, columns, handles, labels, share=share, fontsize=10)
    axes.set(title=bins.title, ylabel="Events" if even else "Events / bin width")
    _, top_colour, top_counts = layers[-1]
    signal = top_counts if top_colour == RED else np.zeros_like(top_counts)
    _ratio(ratio, bins, total, errors, signal)
    for panel in (axes, ratio):
        cover_vetoes(panel, bins.vetoes)
    if bins.names:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ratio.set_xticks(range(len(bins.names)), bins.names, size=10, **(slant if slanted else {}))
    elif bins.label == "Bin":
        ratio.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return figure


def _data_interval(bins: _Bins) -> tuple[Array, Array]:
    if bins.variances is None:
        return garwood(bins.observed)
    return bins.observed - np.sqrt(bins.variances), bins.observed + np.sqrt(bins.variances)


def _points(axes: Axes, bins: _Bins, scale: Array, *, empty_bars: bool) -> Any:
    low, high = _data_interval(bins)
    x = (bins.edges[1:] + bins.edges[:-1]) / 2
    y = bins.observed * scale
    bars = np.abs([y - low * scale, high * scale - y])
    if not empty_bars:
        bars[:, bins.observed == 0] = 0
    crowded = len(x) > 50
    return axes.errorbar(x, y, bars, fmt="ko", lw=0.6 if crowded else 1, ms=2.2 if crowded else 4)


def _band(axes: Axes, edges: Array, centre: Array, errors: Array) -> Any:
    return axes.stairs(centre + errors, edges, baseline=centre - errors, fill=True, **_BAND)


def _fit_height(axes: Axes, total: Array, highest: Array, scale: Array) -> None:
    top = (highest * scale).max()
    least = (total * scale)[total > 0].min(initial=np.inf)
    if total.max() > 40 * max(np.quantile(total, 0.2), 1):
        axes.set_ylim(max(least / 5, 0.02 * scale.min()), top)
        logarithmic(axes.yaxis)
    else:
        axes.set_ylim(0, top if top > 0 else 1)


def _ratio(axes: Axes, bins: _Bins, total: Array, errors: Array, signal: Array) -> None:
    inverse = 1 / np.where(total > 0, total, np.nan)
    _band(axes, bins.edges, np.ones_like(total), np.nan_to_num(errors * inverse))
    share = np.nan_to_num(signal * inverse)
    if share.any():
        axes.stairs(1 - share, bins.edges, baseline=None, color=RED, linewidth=1.2)
    axes.axhline(1, color="k", linewidth=0.8)
    _points(axes, bins, inverse, empty_bars=False)
    ratios = bins.observed * inverse
    distances = np.nan_to_num(np.abs(ratios - 1)) + np.sqrt(inverse)
    half_range = 1.15 * np.nanmax(np.concatenate([distances, errors * inverse, share, [1e-4]]))
    top = min(1 + half_range, 3.4)
    axes.set(ylim=(max(1 - half_range, 0), top), xlim=bins.edges[[0, -1]], xlabel=bins.label)
    above = ((bins.edges[1:] + bins.edges[:-1]) / 2)[ratios > top]
    axes.plot(above, np.full(len(above), 0.93), "k^", transform=axes.get_xaxis_transform())
    axes.set_ylabel("Data / model", loc="center", fontsize=11)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
