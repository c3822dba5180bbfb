"""Parameters and the auxiliary measurements that constrain them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from hepinfer.errors import InputError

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

    ``high_is_hint`` marks an upper bound that came from a file format and not from physics:
    it is dropped when the parameter is of interest. ``group`` labels impacts. ``measured`` marks
    a parameter of interest that is known to be no signal strength, such as an asymmetry.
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

    def __post_init__(self) -> None:
        if not (math.isfinite(self.start) and self.low <= self.start <= self.high):
            raise InputError(
                f"Parameter {self.name!r} starts at {self.start:g}, outside its range "
                f"[{self.low:g}, {self.high:g}]. Change the start value or the range."
            )
        if self.low == self.high and not self.fixed:
            raise InputError(f"Parameter {self.name!r} has no room to move. Fix it instead.")
        if self.constraint is not None and not self.constraint.usable:
            raise InputError(
                f"Parameter {self.name!r} has the impossible constraint {self.constraint}. "
                "Give finite numbers, a positive width or τ, and a count of at least 0."
            )
