"""Maximum-likelihood fits of many data sets or hypotheses at once."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting import attempts
from hepinfer.fitting.descent import Descent, Objective
from hepinfer.fitting.driver import NOTHING_KNOWN, Known
from hepinfer.fitting.envelope import Envelope
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array, doubles

__all__ = ["Minima", "minimise"]

# In −ln L: an attempt that has not converged must be this much lower to win.
_UNCONVERGED_HANDICAP = 1e-4


@dataclass(frozen=True)
class Minima:
    """K fits: points (K, P), −ln L, whether each converged, and whether it had to be retried.

    A fit is retried if Newton's method fails even with walls and kinks as constraints.
    A fit that found no possible point has ``nll`` infinite and has not converged.
    """

    x: Array
    nll: Array
    converged: Array
    retried: Array

    def take(self, rows: Array | list[int]) -> Minima:
        """Some of the fits.

        Parameters
        ----------
        rows
            Their positions, or a mask.
        """
        return Minima(self.x[rows], self.nll[rows], self.converged[rows], self.retried[rows])

    def joined(self, other: Minima) -> Minima:
        """These fits followed by others.

        Parameters
        ----------
        other
            Fits of the same model.
        """
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Minima(*map(np.concatenate, pairs))

    @property
    def merit(self) -> Array:
        """−ln L for ranking attempts at one fit, with a handicap for not converging."""
        return self.nll + _UNCONVERGED_HANDICAP * ~self.converged

    def lowest(self) -> Minima:
        """The best of several attempts at one fit, preferring one that converged."""
        return self.take([int(np.argmin(self.merit))])

    def or_lower(self, other: Minima) -> Minima:
        """For each of K problems, the better of two fits.

        Parameters
        ----------
        other
            The second fit of each.
        """
        count = len(self.nll)
        return self.joined(other).take(np.arange(count) + count * (other.merit < self.merit))

    def checked(self, what: str) -> Minima:
        """These fits, or a `NoAnswerError` if one of them failed.

        Parameters
        ----------
        what
            What the message calls them, such as "the fit at mu = 1".
        """
        if not np.isfinite(self.nll).all():
            raise NoAnswerError(
                f"The likelihood is zero wherever {what} looked: some data cannot occur under "
                "that hypothesis. Check for bins with data but no background, and the start values."
            )
        if not self.converged.all():
            raise NoAnswerError(
                f"{what[0].upper()}{what[1:]} did not converge. Look for parameters that the data "
                "cannot tell apart, and fix or constrain them (--fix, --range)."
            )
        return self


def minimise(
    model: Model,
    data: Data | None = None,
    *,
    fix: Mapping[str, float | Array] | None = None,
    start: Array | None = None,
    tolerance: float = 1e-8,
    objective: Objective | None = None,
    evaluations: int | None = None,
    known: Minima | None = None,
) -> Minima:
    """Minimise −ln L over the free parameters, within their bounds.

    The fit is local. Newton's method does nearly all fits, with the walls and kinks that the
    terms declare as constraints once it meets one. It also brings an impossible start back inside
    the walls; failing that, the start is scattered until it is possible. Edges that no term
    declares are left to a logarithmic barrier, and then to MIGRAD.

    Indices that choose among functions are profiled too, and ``nll`` then includes the penalty.

    Parameters
    ----------
    model
        The likelihood.
    data
        One or K data sets; by default the observed one.
    fix
        Parameters to hold, each at one value or at K.
    start
        One or K points to start from.
    tolerance
        The estimated distance to the minimum in −ln L at which a fit stops.
    objective
        What to maximise in place of the likelihood, such as a posterior density.
    evaluations
        Stop after this many and retry nothing, as suits the many trials of a global search.
    known
        For each such trial, a minimum on which it may end as soon as it clearly returns to it.
    """
    if model.discrete:
        fit = functools.partial(
            minimise, tolerance=tolerance, objective=objective, evaluations=evaluations
        )
        return Envelope.of(model, data, fix, start, fit).lowest()
    data = model.observed if data is None else data
    start = model.start if start is None else attempts.inside_bounds(model, start)
    held = {model.index(name): np.asarray(value) for name, value in (fix or {}).items()}
    count = max(len(data), start.size // len(model.names), *[v.size for v in held.values()])
    x = np.empty((count, len(model.names)))
    free = model.free.copy()
    x[:] = start
    for position, value in held.items():
        x[:, position] = value
        free[position] = False
    descent = Descent(model, free, tolerance, objective)
    if evaluations is not None:
        trials = attempts.by_trial(descent, x, data, evaluations, _as_known(known))
        return Minima(*trials, retried=np.zeros(count, dtype=bool))
    fits = attempts.by_newton(descent, x, data)
    retried = ~fits.converged
    if retried.any():
        attempts.rescue(descent, fits, data)
    return Minima(*fits, retried)


def _as_known(minima: Minima | None) -> Known:
    if minima is None:
        return NOTHING_KNOWN
    return Known(doubles(minima.x), np.where(minima.converged, minima.nll, np.inf))
