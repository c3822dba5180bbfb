"""Blind windows of a channel's first observable, and the removal of the data inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.specification import ShapeChannel, Specification
from hepinfer.model.specification.shapes import Interval
from hepinfer.numerics.arrays import Array

# A window that reaches less than this share of the narrowest bin into a bin ends on its edge. Edges
# that were stored in single precision are that close.
EDGE_ROUNDING = 1e-3


def merged(intervals: Iterable[Interval]) -> tuple[Interval, ...]:
    """The ``intervals`` in order, with those that overlap or touch joined."""
    found: list[Interval] = []
    for low, high in sorted(intervals):
        if found and low <= found[-1][1]:
            found[-1] = (found[-1][0], max(high, found[-1][1]))
        else:
            found.append((low, high))
    return tuple(found)


def inside(values: Array, windows: Sequence[Interval]) -> Array:
    """Which ``values`` lie in one of the ``windows``. Like a bin, a window lacks its upper end."""
    found = np.zeros(np.shape(values), dtype=bool)
    for low, high in windows:
        found |= (low <= values) & (values < high)
    return found


def touched_bins(edges: Array, windows: Sequence[Interval]) -> Array:
    """Which of the bins between ``edges`` lie in one of the ``windows``, wholly or in part."""
    found = np.zeros(len(edges) - 1, dtype=bool)
    for low, high in windows:
        rounding = EDGE_ROUNDING * min(np.diff(edges).min(), high - low)
        found |= (edges[:-1] < high - rounding) & (edges[1:] > low + rounding)
    return found


def outside(intervals: Sequence[Interval], windows: Sequence[Interval]) -> tuple[Interval, ...]:
    """What the ``windows`` leave of some ``intervals``."""
    ends = np.unique([*intervals, *windows])
    kept = inside(ends[:-1], intervals) & ~inside(ends[:-1], windows)
    return merged(zip(ends[:-1][kept].tolist(), ends[1:][kept].tolist(), strict=True))


def edges_around(windows: Sequence[Interval], allowed: Sequence[Interval], count: int) -> Array:
    """About ``count`` nearly equal bins in the ``allowed`` intervals, which no ``windows`` cut."""
    sidebands = outside(allowed, windows)
    width = sum(high - low for low, high in allowed) / count
    edges = [
        np.linspace(low, high, 1 + max(1, round((high - low) / width)))
        for low, high in (*sidebands, *outside(allowed, sidebands))
    ]
    return np.union1d(windows, np.concatenate(edges))


def in_words(windows: Sequence[Interval]) -> str:
    """The ``windows`` as messages give them."""
    return " and ".join(f"from {low:g} to {high:g}" for low, high in windows)


def blinded_in(
    spec: Specification, windows_of: Callable[[str], Sequence[Interval]]
) -> Specification:
    """``spec`` without the data in the windows that ``windows_of`` gives for a channel's name."""
    for counts in spec.template_channels:
        if windows_of(counts.name):
            raise InputError(
                f"Channel {counts.name!r} has no shapes to reach from sidebands into a blind "
                "window. Blind the whole channel."
            )
    shapes = {c.name: with_blind_windows(c, windows_of(c.name)) for c in spec.shape_channels}
    notes = [
        f"Channel {name!r} is blind {in_words(channel.blind_windows)}."
        for name, channel in shapes.items()
        if channel.blind_windows
    ]
    channels = tuple(shapes.get(channel.name, channel) for channel in spec.channels)
    return replace(spec, channels=channels, notes=tuple(dict.fromkeys([*spec.notes, *notes])))


def with_blind_windows(channel: ShapeChannel, windows: Sequence[Interval]) -> ShapeChannel:
    """A ``channel`` without its data in these ``windows``, and in any bin that they cut."""
    if not windows:
        return channel
    if len(channel.observables) > 1:
        raise InputError(
            f"Channel {channel.name!r} has several variables, and a blind window needs one. "
            "Blind the whole channel."
        )
    if channel.blinded and not channel.blind_windows:
        return channel
    if channel.weighted:
        raise InputError(
            f"Channel {channel.name!r} has weighted data, so no expected data can fill a blind "
            "window. Fit the sidebands alone, with a 'range' of several intervals."
        )
    windows = _in_whole_bins(channel, merged([*channel.blind_windows, *windows]))
    if windows == channel.blind_windows:
        return channel
    if channel.probes is not None:
        raise InputError(
            f"The shapes of channel {channel.name!r} were already tuned to its data. "
            "Give `blind` when the analysis is loaded."
        )
    # The rows of the other events would show how many are hidden.
    channel = replace(channel, blinded=True, blind_windows=windows, rows=None)
    edges = channel.observables[0].edges
    if edges is not None:
        return replace(channel, observed=channel.observed * ~touched_bins(edges, windows))
    kept = ~inside(channel.observed[:, 0], windows)
    multiplicities = None if channel.multiplicities is None else channel.multiplicities[kept]
    return replace(channel, observed=channel.observed[kept], multiplicities=multiplicities)


def _in_whole_bins(channel: ShapeChannel, windows: tuple[Interval, ...]) -> tuple[Interval, ...]:
    """The windows, checked, and widened to the edges of the data's bins if it has any."""
    observable = channel.observables[0]
    span = (observable.low, observable.high)
    rounding = np.finfo(np.float32).eps * max(map(abs, span))
    if windows[0][0] < span[0] - rounding or windows[-1][1] > span[1] + rounding:
        raise InputError(
            f"Channel {channel.name!r} is blind {in_words(windows)}, which goes beyond its range "
            f"{in_words([span])}. Give windows inside the range, in the variable's units."
        )
    windows = merged((max(low, span[0]), min(high, span[1])) for low, high in windows)
    edges = observable.edges
    if edges is not None:
        hidden = touched_bins(edges, windows)
        windows = merged(zip(edges[:-1][hidden].tolist(), edges[1:][hidden].tolist(), strict=True))
    if not outside(observable.windows or [span], windows):
        raise InputError(
            f"Channel {channel.name!r} is blind {in_words(windows)}, which leaves no sidebands. "
            "Narrow the window, or blind the whole channel."
        )
    return windows
