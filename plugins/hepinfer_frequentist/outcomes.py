"""The distribution of the likelihood ratio for a count n over a measured background.

It is what toys would give, summed and not sampled. At each n the signed root of −2 ln λ rises
with the measurement of the background. So a tail is a sum over n of the probability that the
measurement lies beyond one value, which is interpolated in a table of roots.

Signals are in events. The measurement is the control count, b itself, or ln b if log-normal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from hepinfer.model.counting import Counting
from hepinfer.numerics import Array, bracketed_newton, log_poisson

SPACING = 0.1
"""The usual step of a table, in standard deviations of the measurement."""
# Signed roots that differ by less than this differ by rounding, and tie.
_TIE = 1e-7
# Outcomes are left out if their −2 ln L is this much above that of the observed one.
_NEGLIGIBLE = 36.0


@dataclass(frozen=True)
class Likelihood:
    """The fits of a counting experiment, for arrays of outcomes. No signal is below ``floor``."""

    e: Counting
    floor: float = 0.0

    @property
    def observed(self) -> tuple[float, float]:
        """The count and the measurement."""
        e = self.e
        return e.observed, e.control if e.kind == "control" else self.expected(e.background)

    @property
    def sigma(self) -> float:
        """The width of a measurement that is not a count."""
        return math.log(self.e.kappa) if self.e.kind == "lognormal" else self.e.error

    def expected(self, b: Any) -> Any:
        """The mean measurement of a background.

        Parameters
        ----------
        b
            The true background, in events.
        """
        return np.log(b) if self.e.kind == "lognormal" else b * self.e.tau

    def width(self, b: float) -> float:
        """The error with which a background is measured, in events.

        Parameters
        ----------
        b
            The true background, in events.
        """
        if self.e.kind == "control":
            return math.sqrt(b / self.e.tau)
        return self.sigma * (b if self.e.kind == "lognormal" else 1)

    @property
    def best(self) -> float:
        """The signal that fits the observed data."""
        n, measured = self.observed
        return max(n - float(self._measured_background(measured)), self.floor)

    @cached_property
    def uncertainty(self) -> float:
        """The `width` of the background that fits the observed data."""
        return self.width(float(self.background(*self.observed, self.best)))

    @property
    def scale(self) -> float:
        """Roughly the error of the best signal."""
        return math.sqrt(self.e.observed + 1) + min(self.uncertainty, self.e.observed)

    def background(self, n: Any, measured: Any, s: Any) -> Array:
        """The best background for a given signal.

        Parameters
        ----------
        n, measured
            The counts, and the measurements of the background.
        s
            The signal, in events.
        """
        if self.e.kind == "lognormal":
            return self._lognormal_background(n, measured, s)
        if self.e.kind == "control":
            both = 1 + self.e.tau
            b = _larger_root((n + measured) / both - s, measured * s / both)
        else:
            b = _larger_root(s + measured - self.sigma**2, n * self.sigma**2) - s
        return np.clip(b, *self.e.bounds)

    def deviance(self, n: Any, measured: Any, s: Any, b: Any) -> Array:
        """−2 ln L, less that of a perfect fit.

        Parameters
        ----------
        n, measured
            The counts, and the measurements of the background.
        s, b
            The signal and the background, in events.
        """
        main = 2 * special.kl_div(n, np.maximum(s + b, 0))
        if self.e.kind == "control":
            return main + 2 * special.kl_div(measured, self.expected(b))
        return main + ((self.expected(b) - measured) / self.sigma) ** 2

    def root(self, n: Any, measured: Any, s: float) -> Array:
        """√(−2 ln λ(s)), negative if the best signal is above ``s``.

        Parameters
        ----------
        n, measured
            The counts, and the measurements of the background.
        s
            The signal that is tested, in events.
        """
        alone = self._measured_background(measured)
        best = np.maximum(n - alone, self.floor)
        free_b = np.where(best == self.floor, self.background(n, measured, 0.0), alone)
        t = self.deviance(n, measured, s, self.background(n, measured, s))
        t = t - self.deviance(n, measured, best, free_b)
        return np.sign(s - best) * np.sqrt(np.maximum(t, 0))

    def _measured_background(self, measured: Any) -> Array:
        b = np.exp(measured) if self.e.kind == "lognormal" else measured / self.e.tau
        return np.clip(b, *self.e.bounds)

    def _lognormal_background(self, n: Any, measured: Any, s: Any) -> Array:
        """Newton's method in ln b, kept between what the measurement and the count prefer."""
        variance = self.sigma**2
        alone = np.exp(measured)
        other = np.log(np.maximum(n - s, alone / (1 + variance * alone)))
        low = np.minimum(measured, other)
        high = np.maximum(measured, other)
        # With a large count, each end can have a minimum of its own.
        starts = np.array([low, high] if s > 0 and variance * np.max(n) > 4 else [high])

        def derivatives(log_b: Array) -> tuple[Array, Array]:
            b = np.exp(log_b)
            share = n / (s + b)
            slope = log_b - measured + variance * b * (1 - share)
            return slope, np.maximum(1 + variance * b * (1 - share * s / (s + b)), 1e-9)

        x, step = bracketed_newton(derivatives, starts, low, high, steps=100, step_tolerance=1e-7)
        first, *others = np.clip(np.exp(x - np.clip(step, -1e-7, 1e-7)), *self.e.bounds)
        for b in others:
            better = self.deviance(n, measured, s, b) < self.deviance(n, measured, s, first)
            first = np.where(better, b, first)
        return first


def _larger_root(linear: Any, constant: Any) -> Array:
    """The larger x with x² = linear x + constant, without cancellation."""
    size = np.abs(linear) / 2 + np.sqrt(linear**2 / 4 + constant)
    return np.where(linear >= 0, size, constant / np.maximum(size, 1e-300))


class Outcomes:
    """The roots that test the first of ``signals``, and their probabilities under each of them.

    Under each signal the background is at its conditional fit to the observed data.

    Parameters
    ----------
    likelihood
        The experiment.
    *signals
        In events.
    spacing
        The step of the table, in standard deviations of the measurement.
    """

    def __init__(self, likelihood: Likelihood, *signals: float, spacing: float = SPACING) -> None:
        self.likelihood = likelihood
        self.tested = signals[0]
        self.counted = likelihood.e.kind == "control"
        n, measured = likelihood.observed
        b = np.array([likelihood.background(n, measured, s) for s in signals])
        self.means = signals + b
        self.centres = likelihood.expected(b)
        sigmas = np.sqrt(likelihood.deviance(n, measured, np.array(signals), b) + _NEGLIGIBLE)
        step: float
        anchor: float
        if self.counted:
            stride = 1
            self.controls = _likely_counts(self.centres, sigmas)
            step = max(1, int(spacing * math.sqrt(self.centres.min())))
            ends = (self.controls[0], self.controls[-1])
            anchor = math.floor(measured)
        else:
            # The terms of the sum vary smoothly over both widths, so some counts stand for all.
            smooth = min(math.sqrt(self.means.min()), likelihood.width(b.min()))
            if likelihood.e.kind == "gaussian" and b.min() < 5 * likelihood.sigma:
                smooth = min(smooth, self.means.min() / likelihood.sigma)  # fits stop at b = 0
            stride = max(1, int(2 * spacing * smooth))
            step = spacing * likelihood.sigma
            spread = sigmas * likelihood.sigma
            ends = (min(self.centres - spread), max(self.centres + spread))
            anchor = measured
        self.rows = _likely_counts(self.means, sigmas)[::stride]
        # The observed measurement is a node, so that ties with the data are exact.
        first, last = ((end - anchor) / step for end in ends)
        self.columns = range(math.floor(first), math.ceil(last) + 1)
        self._anchor = anchor
        self._step = step

    @property
    def size(self) -> int:
        """The work that the table takes, in outcomes. A row has a cost of its own."""
        size = len(self.rows) * max(len(self.columns), 60)
        if self.counted:
            size += len(self.controls)
        return size

    @cached_property
    def observed(self) -> float:
        """The root of the data."""
        return float(self.likelihood.root(*self.likelihood.observed, self.tested))

    def log_tail(self, root: Any, side: int = 1) -> Array:
        """ln P of at least (``side`` +1) or at most (−1) each ``root``, shape (signals, roots).

        Parameters
        ----------
        root
            One or more signed roots.
        side
            +1 for the upper tail, and −1 for the lower.
        """
        nodes, roots = self._table
        root = np.reshape(root, (-1, 1)) - side * _TIE
        place = (roots < root[..., None]).sum(axis=-1)
        right = np.clip(place, 1, len(nodes) - 1)
        rows = np.arange(len(roots))
        before = roots[rows, right - 1]
        after = roots[rows, right]
        share = (root - before) / np.maximum(after - before, 1e-30)
        edge = nodes[right - 1] + np.clip(share, 0, 1) * (nodes[right] - nodes[right - 1])
        edge[place == 0] = -np.inf
        edge[place == len(nodes)] = np.inf
        if self.counted:
            beyond = np.clip(np.ceil(edge) - self.controls[0], 0, len(self.controls)).astype(int)
            log_beyond = self._log_controls[side][:, beyond]
        else:
            distance = (self.centres[:, None, None] - edge) / self.likelihood.sigma
            log_beyond = special.log_ndtr(side * distance)
        return np.logaddexp.reduce(self._log_rows[:, None] + log_beyond, axis=-1)

    def log_excess(self) -> float:
        """ln P of at most the observed root. Near P = 1, only the other tail keeps the digits."""
        log_p = self.log_tail(self.observed, -1)[0, 0]
        if log_p < -0.01:
            return float(log_p)
        return math.log1p(-math.exp(self.log_tail(self.observed + 2 * _TIE)[0, 0]))

    def exceeded(self, probabilities: Any, *, either_side: bool = False) -> Array:
        """The largest roots that are reached with these probabilities under the last signal.

        Parameters
        ----------
        probabilities
            One or more.
        either_side
            Whether a root counts by its size alone.
        """
        target = np.log(np.atleast_1d(probabilities))
        low = np.full_like(target, 0.0 if either_side else -8.0)
        step = 8.0
        # A precise measurement crowds all outcomes of one count into a narrow range of roots.
        resolution = min(max(1e-3 * self.likelihood.uncertainty, _TIE), 1e-4)
        while step > resolution:
            log_p = self.log_tail(low + step)[-1]
            if either_side:
                log_p = np.logaddexp(log_p, self.log_tail(-low - step, -1)[-1])
            low = low + step * (log_p >= target)
            step = step / 2
        return low

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        nodes = self._anchor + self._step * np.array(self.columns, dtype=float)
        nodes = np.maximum(nodes, 0) if self.counted else nodes
        counts = np.array(self.rows, dtype=float)[:, None]
        return nodes, self.likelihood.root(counts, nodes, self.tested)

    @cached_property
    def _log_rows(self) -> Array:
        return _log_shares(self.rows, self.means)

    @cached_property
    def _log_controls(self) -> dict[int, Array]:
        """ln P of each control count or more (+1), and of fewer (−1)."""
        logs = _log_shares(self.controls, self.centres)
        none = np.full((len(logs), 1), -np.inf)
        return {
            +1: np.logaddexp.accumulate(np.hstack([none, logs[:, ::-1]]), axis=1)[:, ::-1],
            -1: np.logaddexp.accumulate(np.hstack([none, logs]), axis=1),
        }


def _likely_counts(means: Array, sigmas: Array) -> range:
    """The counts within ``sigmas`` of any mean, measured by the root of their deviance."""
    low = min(means - sigmas * np.sqrt(means))
    high = max(np.sqrt(means) + sigmas / 2) ** 2
    return range(max(0, math.floor(low)), math.ceil(high) + 1)


def _log_shares(counts: range, means: Array) -> Array:
    """ln of each count's share among ``counts``, shape (means, counts)."""
    n = np.arange(counts.start, counts.stop, counts.step)
    # P(n | mean) ∝ P(n | reference) (mean / reference)ⁿ, so one row of probabilities serves all.
    reference = max(means.max(), 1.0)
    logs = log_poisson(n, reference) + special.xlogy(n, means[:, None] / reference)
    logs -= logs.max(axis=1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))
