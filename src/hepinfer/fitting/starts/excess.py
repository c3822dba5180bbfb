"""Puts a peak on the window of bins with the most significant excess."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.fitting.starts.rough_fit import RoughFit
from hepinfer.model.shapes.spectrum import Component
from hepinfer.model.specification import names_in
from hepinfer.numerics.arrays import Array

# Windows have this many lengths, in equal ratios from one bin to half the range.
WINDOW_LENGTHS = 16
# The window in which a Gaussian is most significant is about this many σ long.
WINDOW_IN_WIDTHS = 3.0
# A peak of known width cannot explain an excess that is longer than this many of them.
MAX_WINDOW_IN_WIDTHS = 5.0
WIDTHS = ("sigma", "width", "sigma_low", "sigma_high")
"""The names of the slots that are widths."""
# Keeps the logarithm of an empty window finite.
_LEAST_COUNT = 1e-9


class _Windows(NamedTuple):
    """Runs of bins, from ``first`` up to but not including ``last``."""

    first: Array
    last: Array

    def sums(self, contents: Array) -> Array:
        running = np.append(0.0, np.cumsum(contents))
        return running[self.last] - running[self.first]


def place_peak(fit: RoughFit, peak: Component, expected: Array) -> float:
    """Set the position and widths of a peak, as far as they are unset, and give its events.

    Parameters
    ----------
    fit, peak
        The fit, and the component to place.
    expected
        The events of the samples placed so far, in each bin.
    """
    windows = _all_windows(len(fit.counts))
    allowed = fit.spectrum(()).widths(fit.edges) > 0
    # With no other sample, the peak is looked for above the mean of the data.
    pedestal = allowed * (0.0 if expected.any() else fit.counts[allowed].mean())
    seen = windows.sums(fit.counts)
    background = np.maximum(windows.sums(expected + pedestal), _LEAST_COUNT)
    # Half the likelihood ratio of each window's count, with the sign of the excess.
    log_ratio = seen * np.log(np.maximum(seen, _LEAST_COUNT) / background) - seen + background
    scores = np.nan_to_num(np.sign(seen - background) * log_ratio, nan=-np.inf)
    best = int(np.argmax(np.where(_candidates(fit, peak, windows), scores, -np.inf)))

    low = fit.edges[windows.first[best]]
    high = fit.edges[windows.last[best]]
    fit.solve(peak.arguments[0], (low + high) / 2)
    for slot, argument in zip(peak.shape.slots, peak.arguments, strict=True):
        if slot.name.rpartition(".")[2] in WIDTHS:  # also that of a part
            fit.solve(argument, (high - low) / WINDOW_IN_WIDTHS)
    excess = seen[best] - background[best] + windows.sums(pedestal)[best]
    return float(max(excess, math.sqrt(background[best]), 1.0))


def _all_windows(bins: int) -> _Windows:
    lengths = np.unique(np.geomspace(1, max(1, bins // 2), WINDOW_LENGTHS).astype(int))
    first = np.concatenate([np.arange(bins + 1 - length) for length in lengths])
    return _Windows(first, first + np.repeat(lengths, bins + 1 - lengths))


def _candidates(fit: RoughFit, peak: Component, windows: _Windows) -> Array:
    """Which windows the peak can reach and fill."""
    position, width = peak.arguments[:2]
    lengths = fit.edges[windows.last] - fit.edges[windows.first]
    centres = (fit.edges[windows.first] + fit.edges[windows.last]) / 2

    movable = [name for name in names_in(position) if name in fit.unset]
    lowest, highest = fit.reach(position, movable[0]) if movable else (fit.value(position),) * 2
    slack = np.maximum(lengths / 4, np.diff(fit.edges)[windows.first] / 2)
    candidates = (centres + slack >= lowest) & (centres - slack <= highest)

    outside_vetoes = fit.spectrum(()).allowed_near(centres) == centres
    if (candidates & outside_vetoes).any():
        candidates &= outside_vetoes

    width_is_known = all(name in movable or name not in fit.unset for name in names_in(width))
    if width_is_known:
        is_one_bin = windows.last - windows.first == 1
        candidates &= is_one_bin | (lengths <= MAX_WINDOW_IN_WIDTHS * fit.value(width))
    return np.asarray(candidates)
