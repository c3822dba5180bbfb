"""The likelihood of a counting experiment with its background integrated out. No kernel is used."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.model.counting import Counting
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.poisson import log_poisson
from hepinfer.plugin.registry import recommended

# In ln density: this far below its peak, the integrand is lost in rounding.
_NEGLIGIBLE = 36.0
# Integrals that are done at once. With the most nodes, each array then takes 67 MB.
_ROWS = 512
# A smooth integrand needs a few hundred nodes, so one that needs more is not.
_MAX_NODES = 2**14
# Halving the step squares the error, so after this change only rounding is left.
_CONVERGED = 1e-7
# The first range of b reaches this many σ past both its prior and the count.
_SIGMAS = 10
# And this far down in ln b, where the integrand falls as b, or as √b under Jeffreys's prior.
_LOG_DEPTH = 90
# A round of the zoom narrows a range at most 24-fold, so these rounds reach rounding.
_ZOOM_ROUNDS = 14
# The cells of each round.
_ZOOM_CELLS = 48


@dataclass(frozen=True)
class CountingLikelihood:
    """P(count | signal), with the background b integrated over its normalised prior.

    Parameters
    ----------
    experiment
        From `as_counting`. The constraint of its background serves as that prior.
    """

    experiment: Counting

    def background_range(self, sigmas: float) -> tuple[float, float]:
        """The backgrounds between which the prior has its bulk.

        Parameters
        ----------
        sigmas
            At both ends the prior has fallen as far as a Gaussian at so many σ.
        """
        e = self.experiment
        if e.kind == "lognormal":
            return e.background / e.kappa**sigmas, e.background * e.kappa**sigmas
        if e.kind == "control":
            spread = sigmas * math.sqrt(e.control + 1)
            return max(0, e.control - spread) / e.tau, (e.control + spread + sigmas**2 / 2) / e.tau
        return max(0, e.background - sigmas * e.error), max(0, e.background) + sigmas * e.error

    def log_background_prior(self, log_b: Array) -> Array:
        """ln of the normalised prior density of ln b, for a background that is not known.

        Parameters
        ----------
        log_b
            An array of ln b.
        """
        e = self.experiment
        if e.kind == "control":
            return np.asarray(
                log_poisson(e.control, e.tau * np.exp(log_b)) + log_b + math.log(e.tau)
            )
        if e.kind == "lognormal":
            width = math.log(e.kappa)
            pull = (log_b - math.log(e.background)) / width
            log_factor = 0.0
        else:  # a Gaussian cut at 0, with the Jacobian of ln b
            width = e.error
            pull = (np.exp(log_b) - e.background) / width
            log_factor = log_b - special.log_ndtr(e.background / width)
        return log_factor - 0.5 * pull**2 - math.log(math.sqrt(2 * math.pi) * width)

    def background_rule(
        self, count: Array, signal: Array, power: float = 0.0, points: int = 64
    ) -> tuple[Array, Array]:
        """Backgrounds, and ln of their terms in the integral over b; each of shape (K, nodes).

        The integrand is π(b) P(count | signal + b) (signal + b)^power. On ln b it dies away at
        both ends, so the trapezoid rule converges exponentially; it is halved until it has.

        Parameters
        ----------
        count, signal
            The observed and the signal's expected events, each of shape (K,).
        power
            As in that formula: −1/2 for Jeffreys's prior.
        points
            The least number of intervals.
        """
        count = count[:, None]
        signal = signal[:, None]
        if self.experiment.kind == "known":
            rate = signal + self.experiment.background
            return rate - signal, log_poisson(count, rate) + special.xlogy(power, rate)

        def integrand(log_b: Array) -> Array:
            rate = signal + np.exp(log_b)
            prior = self.log_background_prior(log_b)
            return prior + log_poisson(count, rate) + special.xlogy(power, rate)

        low, high = _zoom(integrand, *self._widest_range(count))
        while points <= _MAX_NODES:
            log_b = low + (high - low) * np.linspace(0, 1, points + 1)
            logs = integrand(log_b) + np.log((high - low) / points)
            peak = logs.max(axis=1, keepdims=True)
            values = np.exp(logs - peak)
            change = np.abs(2 * values[:, ::2].sum(axis=1) / values.sum(axis=1) - 1)
            rounding = 1e-14 * np.abs(peak[:, 0])
            if np.all(change < _CONVERGED + rounding):
                return np.exp(log_b), logs
            points *= 2
        sampler = recommended("sample", "speed")
        raise NoAnswerError(
            f"The integral over the background did not converge. Use --method {sampler}."
        )

    def _widest_range(self, count: Array) -> tuple[Array, Array]:
        """For each count, values of ln b that surely enclose the integrand."""
        low, high = self.background_range(_SIGMAS)
        top = np.log(np.maximum(high, count + _SIGMAS * count**0.5 + _SIGMAS**2 / 2)) + 0.5
        bottom = math.log(min(low or high, 1.0)) - _LOG_DEPTH
        return np.full_like(top, bottom), top

    @np.errstate(all="ignore")
    def log_marginal(self, count: Any, signal: Any, power: float = 0.0) -> Array:
        """ln P(count | signal), shape (K,).

        Parameters
        ----------
        count, signal
            The observed and the signal's expected events. They broadcast to one axis.
        power
            The integrand is multiplied by this power of the expected count.
        """
        count, signal = np.broadcast_arrays(np.atleast_1d(count) * 1.0, signal)
        found = []
        for first in range(0, len(count), _ROWS):
            rows = slice(first, first + _ROWS)
            _, terms = self.background_rule(count[rows], signal[rows], power)
            found.append(np.logaddexp.reduce(terms, axis=1))
        return np.concatenate(found)


def _zoom(integrand: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Shrink each row's range to where its integrand is not negligible."""
    for _ in range(_ZOOM_ROUNDS):
        step = (high - low) / _ZOOM_CELLS
        logs = integrand(low + step * np.arange(_ZOOM_CELLS + 1))
        matters = logs >= logs.max(axis=1, keepdims=True) - _NEGLIGIBLE
        first = np.maximum(matters.argmax(axis=1) - 1, 0)[:, None]
        last = np.minimum(_ZOOM_CELLS + 1 - matters[:, ::-1].argmax(axis=1), _ZOOM_CELLS)[:, None]
        high = low + step * last
        low = low + step * first
        if np.all(last - first > _ZOOM_CELLS / 3):
            break
    return low, high
