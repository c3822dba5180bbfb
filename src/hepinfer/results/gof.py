"""Goodness of fit."""

from __future__ import annotations

from dataclasses import dataclass

from hepinfer.results.base import Result
from hepinfer.results.table import show, with_numerical_error


@dataclass(frozen=True, kw_only=True)
class GoodnessOfFit(Result):
    """The deviance from the saturated model, and its p-value with a numerical ``error``.

    ``toy_counts`` is the histogram of the toys' statistics between ``toy_edges``; both are empty
    for the χ² formula with ``dof`` degrees of freedom. With ``bound``, ``p`` is an upper bound.
    """

    kind = "gof"

    statistic: float
    dof: int
    p: float
    error: float
    bound: bool = False
    toy_edges: tuple[float, ...] = ()
    toy_counts: tuple[int, ...] = ()

    def summary(self) -> str:
        return (
            f"p {'<' if self.bound else '='} {with_numerical_error(self.p, self.error)}: the "
            f"deviance is {show(self.statistic)} for {self.dof} degrees of freedom."
        )
