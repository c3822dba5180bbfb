"""A tail probability from toys, as running sums with their error."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.stopping import stopped_early

BOUND_LEVEL = 0.95
"""The confidence level of the bound on p when no toy reaches the tail."""
# Fits of the same data differ by up to this much in −2 ln λ, absolutely and by rounding.
TIE_ABSOLUTE = 2e-5
TIE_RELATIVE = 1e-10  # decides only above 200,000


def tie_floor(statistic: ArrayLike) -> Array:
    """The least value that equals a statistic to within the accuracy of the fits.

    Parameters
    ----------
    statistic
        Values on the scale of −2 ln λ.
    """
    finite = np.minimum(statistic, 1e300)
    return finite - TIE_ABSOLUTE - TIE_RELATIVE * np.abs(finite)


def at_least(statistic: Array, observed: float) -> Array:
    """Which toys are in the upper tail. Ties are, which matters for whole counts.

    Parameters
    ----------
    statistic
        The value of each toy, on the scale of −2 ln λ.
    observed
        The value of the data.
    """
    return statistic >= tie_floor(observed)


@dataclass(frozen=True)
class TailSum:
    """p as the mean over all toys of weight × [the toy is in the tail]. Sums add with ``+``.

    Attributes
    ----------
    toys
        The number of toys, in the tail or not.
    total, squares
        The sums of their contributions, and of the squares of those.
    log_unit
        ln of the unit of a contribution, so that p may lie far below the smallest float.
    """

    toys: int = 0
    total: float = 0.0
    squares: float = 0.0
    log_unit: float = -math.inf

    @classmethod
    def of(cls, in_tail: Array, log_weight: Array | float = 0.0) -> TailSum:
        """The sums over some toys.

        Parameters
        ----------
        in_tail
            Whether each toy is in the tail; or any unbiased estimate of that, of either sign.
        log_weight
            ln of the weight of each toy, or of all.
        """
        counted = (in_tail != 0) & np.not_equal(log_weight, -np.inf)
        if not counted.any():
            return cls(len(in_tail))
        log_weights = np.broadcast_to(log_weight, len(in_tail))[counted]
        log_unit = float(log_weights.max())
        terms = in_tail[counted] * np.exp(log_weights - log_unit)
        return cls(len(in_tail), float(terms.sum()), float(np.sum(terms**2)), log_unit)

    def __add__(self, other: TailSum) -> TailSum:
        log_unit = max(self.log_unit, other.log_unit)
        total = 0.0
        squares = 0.0
        for part in (self, other):
            if part.squares:
                scale = math.exp(part.log_unit - log_unit)
                total += scale * part.total
                squares += scale**2 * part.squares
        return TailSum(self.toys + other.toys, total, squares, log_unit)

    @property
    def empty(self) -> bool:
        """Whether no toy has reached the tail."""
        return not self.total > 0

    @property
    def log_mean(self) -> float:
        """ln of the mean contribution, which weights can carry above 0."""
        if self.empty:
            return -math.inf
        return math.log(self.total / self.toys) + self.log_unit

    @property
    def log_p(self) -> float:
        """ln p. For an empty tail it is an upper bound at 95% CL, if the toys have no weights."""
        if self.empty:
            return math.log(-math.expm1(math.log1p(-BOUND_LEVEL) / self.toys))
        return min(0.0, self.log_mean)

    @property
    def p(self) -> float:
        """The tail probability, or the bound of `log_p`."""
        return math.exp(self.log_p)

    @property
    def relative_error(self) -> float:
        """The standard error of p over p. If all toys agree, one more might not have."""
        if self.empty:
            return 1.0
        variance = self.squares / self.total**2 - 1 / self.toys
        return math.sqrt(max(variance, self.toys**-2))

    @property
    def error(self) -> float:
        """The standard error of p."""
        return self.p * self.relative_error

    def notes(self, precision: float | None = None) -> tuple[str, ...]:
        """What a reader should know if the toys fell short.

        Parameters
        ----------
        precision
            The relative error that was asked for, if any.
        """
        if self.empty:
            return (f"None of {self.toys} toys reached the data, so p is a bound at 95% CL.",)
        if precision is not None and self.relative_error > precision:
            return (stopped_early(self.toys),)
        return ()
