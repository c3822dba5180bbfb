"""MIGRAD on a log density with its gradient, and as the last resort of a failed fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from iminuit import Minuit

from hepinfer.fitting.descent import Objective
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array

Density = Callable[[Array], tuple[Array, Array]]

# Minuit needs finite values; this one is worse than any possible point.
_IMPOSSIBLE = 1e30
# Each attempt forgets the last one's covariance, which a kink may have spoilt.
_ATTEMPTS = 4


def quiet_migrad(minuit: Minuit, **options: Any) -> Minuit:
    """MIGRAD without Minuit's own messages, which would land among the results.

    Parameters
    ----------
    minuit
        The minimiser.
    **options
        Those of `Minuit.migrad`.
    """
    level = minuit.print_level
    minuit.print_level = -1
    try:
        return minuit.migrad(**options)
    finally:
        minuit.print_level = max(level, 0)


class Cost:
    """−ln L and its gradient for Minuit, which asks for the two in turn at each point."""

    errordef = Minuit.LIKELIHOOD

    def __init__(self, density: Density) -> None:
        self.density = density
        self.point = b""

    def _at(self, x: Array) -> None:
        if x.tobytes() != self.point:
            value, gradient = self.density(x)
            possible = np.isfinite(value[0]) and np.isfinite(gradient[0]).all()
            self.point = x.tobytes()
            self.value = -float(value[0]) if possible else _IMPOSSIBLE
            self.slope = -gradient[0] if possible else np.zeros(len(x))

    def __call__(self, x: Array) -> float:
        self._at(x)
        return self.value

    def gradient(self, x: Array) -> Array:
        """The gradient of −ln L at ``x``, or 0 where that point is impossible.

        Parameters
        ----------
        x
            One point.
        """
        self._at(x)
        return self.slope


def _bounded_minuit(model: Model, x: Array, free: Array, density: Density, errors: Array) -> Minuit:
    """A `Minuit` at ``x`` in the model's own parameters, with their bounds."""
    cost = Cost(density)
    minuit = Minuit(cost, x, grad=cost.gradient, name=model.names)
    minuit.limits = list(zip(model.low, model.high, strict=True))
    minuit.errors = np.where((errors > 0) & np.isfinite(errors), errors, 1.0)
    minuit.fixed = ~free
    return minuit


def rescue(
    model: Model, data: Data, x: Array, free: Array, objective: Objective | None
) -> tuple[Array, float, bool]:
    """MIGRAD from where Newton's method stopped: the point, −ln L, and whether it is a minimum.

    Parameters
    ----------
    model, data
        The likelihood and one data set.
    x, free
        The point to start from, and which parameters may move.
    objective
        What to maximise in place of the likelihood, if anything.
    """

    def density(at: Array) -> tuple[Array, Array]:
        return objective(at[None], data)[:2] if objective else model.gradient(at, data)

    nll = -float(density(x)[0][0])
    for _ in range(_ATTEMPTS):
        minuit = _bounded_minuit(model, x, free, density, model.widths(x, data))
        minuit.strategy = 0
        minuit.tol = 0.01
        quiet_migrad(minuit, ncall=500 + 10 * int(free.sum()), iterate=2, use_simplex=False)
        gain = nll - minuit.fval
        if gain > 0:
            x = np.array(minuit.values)
            nll = minuit.fval
        # On a kink no gradient vanishes. Two attempts that end at one value settle it.
        if minuit.valid or gain < (1e-9 if minuit.fmin.has_reached_call_limit else 1e-4):
            return x, nll, True
    return x, nll, False
