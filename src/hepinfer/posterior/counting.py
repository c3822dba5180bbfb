"""The likelihood of a counting experiment with its background integrated out. NumPy only."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.model.counting import Counting
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.poisson import log_poisson
from hepinfer.plugin.registry import recommended

_NEGLIGIBLE = 36.0
_ROWS = 512


def background_range(e: Counting, sigmas: float) -> tuple[float, float]:
    """Where the prior of the background has fallen as far as a Gaussian at ±``sigmas``."""
    if e.kind == "lognormal":
        return e.background / e.kappa**sigmas, e.background * e.kappa**sigmas
    if e.kind == "control":
        spread = sigmas * math.sqrt(e.control + 1)
        return max(0, e.control - spread) / e.tau, (e.control + spread + sigmas**2 / 2) / e.tau
    return max(0, e.background - sigmas * e.error), max(0, e.background) + sigmas * e.error


def log_background_prior(e: Counting, log_b: Array) -> Array:
    """The normalised prior density of ln b."""
    if e.kind == "control":
        return log_poisson(e.control, e.tau * np.exp(log_b)) + log_b + math.log(e.tau)
    if e.kind == "lognormal":
        width = math.log(e.kappa)
        pull = (log_b - math.log(e.background)) / width
        more = 0.0
    else:
        width = e.error
        pull = (np.exp(log_b) - e.background) / width
        more = log_b - special.log_ndtr(e.background / width)
    return more - 0.5 * pull**2 - math.log(math.sqrt(2 * math.pi) * width)


def background_rule(
    e: Counting, count: Array, signal: Array, power: float = 0.0, points: int = 64
) -> tuple[Array, Array]:
    """Backgrounds and ln weights, shape (K, nodes), that integrate over b for each signal.

    The integrand is π(b) P(count | signal + b) (signal + b)^power. On ln b it dies away at both
    ends, so the trapezoid rule converges exponentially; it is halved until it has.
    """
    count = count[:, None]
    signal = signal[:, None]

    def integrand(log_b: Array) -> Array:
        rate = signal + np.exp(log_b)
        prior = log_background_prior(e, log_b) if e.kind != "known" else 0.0
        return prior + log_poisson(count, rate) + special.xlogy(power, rate)

    if e.kind == "known":
        rate = signal + e.background
        return rate - signal, log_poisson(count, rate) + special.xlogy(power, rate)
    low, high = background_range(e, 10)
    top = np.log(np.maximum(high, count + 10 * count**0.5 + 50)) + 0.5
    bottom = min(math.log(low) if low else math.inf, math.log(min(high, 1.0))) - 90
    low_end, high_end = _zoom(integrand, np.full_like(top, bottom), top)
    while points <= 2**14:
        log_b = low_end + (high_end - low_end) * np.linspace(0, 1, points + 1)
        logs = integrand(log_b) + np.log((high_end - low_end) / points)
        peak = logs.max(axis=1, keepdims=True)
        values = np.exp(logs - peak)
        change = np.abs(2 * values[:, ::2].sum(axis=1) / values.sum(axis=1) - 1)
        # Halving the step squares the error.
        if np.all(change < 1e-7 + 1e-14 * np.abs(peak[:, 0])):
            return np.exp(log_b), logs
        points *= 2
    sampler = recommended("sample", "speed")
    raise NoAnswerError(
        f"The integral over the background did not converge. Use --method {sampler}."
    )


def _zoom(integrand: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Shrink each row's range to where its integrand is not negligible."""
    cells = 48
    for _ in range(14):
        step = (high - low) / cells
        logs = integrand(low + step * np.arange(cells + 1))
        matters = logs >= logs.max(axis=1, keepdims=True) - _NEGLIGIBLE
        first = np.maximum(matters.argmax(axis=1) - 1, 0)[:, None]
        last = np.minimum(cells + 1 - matters[:, ::-1].argmax(axis=1), cells)[:, None]
        low, high = low + step * first, low + step * last
        if np.all(last - first > cells / 3):
            break
    return low, high


@np.errstate(all="ignore")
def log_marginal(e: Counting, count: Any, strength: Any, power: float = 0.0) -> Array:
    """ln P(count | strength), with b integrated over its normalised prior.

    ``count`` and ``strength`` broadcast to one axis. The signal is ``strength × e.signal`` and at
    least 0. A ``power`` multiplies the integrand by that power of the expected count.
    """
    count, signal = np.broadcast_arrays(np.atleast_1d(count) * 1.0, np.multiply(strength, e.signal))
    found = []
    for first in range(0, len(count), _ROWS):
        rows = slice(first, first + _ROWS)
        found.append(
            np.logaddexp.reduce(background_rule(e, count[rows], signal[rows], power)[1], 1)
        )
    return np.concatenate(found)
