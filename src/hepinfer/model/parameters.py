"""Parameters and the auxiliary measurements that constrain them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from hepinfer.errors import InputError

__all__ = ["GaussianConstraint", "Parameter", "PoissonConstraint"]

MC_STATISTICS = "MC statistics"
"""The group of the parameters that describe the finite size of simulated samples."""


@dataclass(frozen=True)
class GaussianConstraint:
    """``observed ~ N(θ, sigma)``. With ``sigma_above``, that width holds for θ > observed."""

    observed: float = 0.0
    sigma: float = 1.0
    sigma_above: float | None = None

    @property
    def usable(self) -> bool:
        """Whether the numbers define a density."""
        widths = (self.sigma, self.sigma_above or self.sigma)
        return math.isfinite(self.observed) and all(0 < width < math.inf for width in widths)


@dataclass(frozen=True)
class PoissonConstraint:
    """``observed ~ Poisson(tau θ)``: a control count or an effective number of MC events."""

    observed: float
    tau: float = 1.0

    @property
    def usable(self) -> bool:
        """Whether the numbers define a density."""
        return 0 <= self.observed < math.inf and 0 < self.tau < math.inf


Constraint = GaussianConstraint | PoissonConstraint


@dataclass(frozen=True)
class Parameter:
    """One scalar parameter. Per-bin parameters are named ``name[bin]``.

    Attributes
    ----------
    name, start, low, high, fixed
        Its name, where fits start, its bounds, and whether it is held at its start.
    constraint
        An auxiliary measurement of it.
    group
        The label under which its impact is summed with others.
    high_is_hint
        Whether the upper bound came from a file format and not from physics. It is then dropped
        when the parameter is of interest.
    measured
        Whether it is known to be no signal strength, such as an asymmetry.
    start_is_guess, range_is_default
        Whether nobody chose the start, or the bounds, so that a look at the data may change them.
    choices
        For a discrete parameter, the names of its values 0, 1, ...
    """

    name: str
    start: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    fixed: bool = False
    constraint: Constraint | None = None
    group: str | None = None
    high_is_hint: bool = False
    measured: bool = False
    start_is_guess: bool = False
    range_is_default: bool = False
    choices: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (math.isfinite(self.start) and self.low <= self.start <= self.high):
            raise InputError(
                f"Parameter {self.name!r} starts at {self.start:g}, outside its range "
                f"[{self.low:g}, {self.high:g}]. Change the start value or the range."
            )
        if self.low == self.high and not self.fixed:
            raise InputError(f"Parameter {self.name!r} has no room to move. Fix it instead.")
        if self.choices and self.start not in range(len(self.choices)):
            raise InputError(
                f"Parameter {self.name!r} chooses among {', '.join(self.choices)}, so it cannot be "
                f"{self.start:g}. Give a whole number from 0 to {len(self.choices) - 1}."
            )
        if self.constraint is not None and not self.constraint.usable:
            raise InputError(
                f"Parameter {self.name!r} has the impossible constraint {self.constraint}. "
                "Give finite numbers, a positive width or τ, and a count of at least 0."
            )


def start_within(wanted: float, low: float, high: float) -> float:
    """The ``wanted`` start if it is between ``low`` and ``high``, or else a value well inside."""
    if low <= wanted <= high:
        return wanted
    if math.isfinite(high - low):
        return (low + high) / 2
    return low + max(1, abs(low) / 10) if wanted < low else high - max(1, abs(high) / 10)
