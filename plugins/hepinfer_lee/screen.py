"""A compiled approximation to every toy's Z at every mass. It picks the toys that get real fits.

The background is linear in its logarithm, b = mean·exp(Aδ), and is fitted to each toy. With
r = s/b, the signal strength then maximises

    Σ n ln(1 + μr) − μ Σs + ½ |Σ n A μr/(1 + μr)|²,

which is Poisson in the signal and refits the nuisance parameters to second order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.numerics import Array, doubles, exp, inner, kernel
from hepinfer_lee.cells import Cells

# A cell is left out of a signal if it has less than these shares of the largest cell's events and
# of its information. The margin of the screen absorbs what that loses.
NEGLIGIBLE_SIZE = 3e-3
NEGLIGIBLE_INFORMATION = 1e-5  # keeps a tail that lies over little background


class ToyScreen(NamedTuple):
    """Signals as sparse rows; ``imitated`` is the information that the nuisances take of each."""

    mean: Array
    directions: Array
    by_cell: Array
    first: Array
    cell: Array
    signal: Array
    imitated: Array

    def z(self, counts: Array, floor: float) -> tuple[Array, Array]:
        """Z and the strength of each signal, (K, G). Z may be 0 where it is below ``floor``.

        Parameters
        ----------
        counts
            The K toys.
        floor
            The least Z of interest.
        """
        fitted = fit_backgrounds(counts, self.mean[None], self.directions)
        z, strength = np.zeros((2, len(counts), len(self.imitated)), np.float32)
        _scan(self, counts, fitted, 0.5 * max(floor, 0.0) ** 2, z, strength)
        return z, strength


def screen_of(cells: Cells, signals: Array) -> ToyScreen:
    """The screen for the rows of ``signals``, without their negligible tails.

    Parameters
    ----------
    cells
        The background.
    signals
        The events in each cell per unit of strength, shape (G, cells).
    """
    size = np.abs(signals)
    information = signals**2 / cells.mean
    kept = size > NEGLIGIBLE_SIZE * size.max(axis=1, keepdims=True)
    kept |= information > NEGLIGIBLE_INFORMATION * information.max(axis=1, keepdims=True)
    first = np.append(0, np.cumsum(kept.sum(axis=1))).astype(np.uint64)
    cell = np.nonzero(kept)[1].astype(np.uint32)
    imitated = ((signals @ cells.directions.T) ** 2).sum(axis=1)
    by_cell = doubles(cells.directions.T)
    return ToyScreen(cells.mean, cells.directions, by_cell, first, cell, signals[kept], imitated)


@kernel
def fit_backgrounds(counts: Array, bases: Array, directions: Array) -> Array:
    """base·exp(Aδ) fitted to the counts, for one or K rows of each, by steepest descent.

    Parameters
    ----------
    counts, bases
        The data, and the rates at δ = 0.
    directions
        A, as in `Cells`.
    """
    rank, size = directions.shape
    fitted = np.empty((max(len(counts), len(bases)), size))
    change = np.empty(size)
    for k in range(len(fitted)):
        n = counts[k % len(counts)]
        b = fitted[k]
        for c in range(size):
            b[c] = bases[k % len(bases), c]
        for _ in range(40):
            change.fill(0.0)
            gain = curvature = largest = 0.0
            for d in range(rank):
                slope = 0.0
                for c in range(size):
                    slope += directions[d, c] * (n[c] - b[c])
                gain += slope * slope
                for c in range(size):
                    change[c] += slope * directions[d, c]
            if gain < 1e-3:
                break
            for c in range(size):
                curvature += b[c] * change[c] ** 2
                largest = max(largest, abs(change[c]))
            length = min(gain / curvature, 2.0 / largest)
            for c in range(size):
                b[c] *= exp(length * change[c])
    return fitted


@kernel
def _scan(
    screen: ToyScreen, counts: Array, fitted: Array, least: float, z: Array, mu: Array
) -> None:
    first = screen.first
    cell = screen.cell
    signal = screen.signal
    excess, inverse = np.empty((2, counts.shape[1]))
    work = np.empty((2, len(screen.directions)))
    for k in range(len(counts)):
        n = counts[k]
        for c in range(len(n)):
            inverse[c] = 1.0 / fitted[k, c]
            excess[c] = n[c] * inverse[c] - 1.0
        for g in range(len(screen.imitated)):
            score = 0.0
            for e in range(first[g], first[g + 1]):
                score += signal[e] * excess[cell[e]]
            if not score > 0.0:
                continue
            information = steepest = 0.0
            for e in range(first[g], first[g + 1]):
                r = signal[e] * inverse[cell[e]]
                information += n[cell[e]] * r * r
                steepest = max(steepest, r)
            # The curvature falls no faster than 1/(1 + μr)², which bounds the gain.
            left = information - 1.1 * screen.imitated[g] - score * steepest
            if 0.5 * score * score >= least * left:
                gain, mu[k, g] = _maximise(screen, g, n, inverse, work)
                z[k, g] = math.sqrt(2.0 * gain) if gain > 0.0 else 0.0


@inner
def _maximise(
    screen: ToyScreen, g: int, n: Array, inverse: Array, work: Array
) -> tuple[float, float]:
    """The largest gain in ln L from signal ``g``, and the strength that gives it."""
    begin = screen.first[g]
    end = screen.first[g + 1]
    rank = work.shape[1]
    total = 0.0
    wall = math.inf
    for e in range(begin, end):
        total += screen.signal[e]
        if screen.signal[e] < 0.0:
            wall = min(wall, -0.999 / (screen.signal[e] * inverse[screen.cell[e]]))
    mu = step = slope = refit = 0.0
    for _ in range(10):
        mu += step
        pull = information = refit = cross = imitated = 0.0
        for d in range(rank):
            work[0, d] = work[1, d] = 0.0
        for e in range(begin, end):
            c = screen.cell[e]
            if n[c] > 0.0:
                r = screen.signal[e] * inverse[c]
                shrink = 1.0 / (1.0 + mu * r)
                pull += n[c] * r * shrink
                information += n[c] * (r * shrink) ** 2
                # In a deficit the expansion would diverge as the rate nears 0.
                shrink = min(shrink, 1.0)
                share = n[c] * r * shrink
                for d in range(rank):
                    work[0, d] += screen.by_cell[c, d] * share
                    work[1, d] += screen.by_cell[c, d] * share * shrink
        for d in range(rank):
            refit += (mu * work[0, d]) ** 2
            cross += mu * work[0, d] * work[1, d]
            imitated += work[1, d] ** 2
        slope = pull - total + cross
        step = slope / max(information - imitated, 0.02 * information, 1e-300)
        if pull * total > 0.0:  # this lands a single bin on its maximum in one step
            step *= pull / total
        step = min(max(step, -0.7 * mu), wall - mu)
        if abs(step * slope) < 0.02:
            break
    gain = 0.5 * refit - mu * total + min(0.5 * step * slope, 0.01)
    for e in range(begin, end):
        c = screen.cell[e]
        if n[c] > 0.0:
            gain += n[c] * math.log1p(mu * screen.signal[e] * inverse[c])
    return gain, mu + step if abs(step * slope) < 0.02 else mu
