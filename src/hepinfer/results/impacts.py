"""Pulls, constraints and impacts of nuisance parameters."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.table import Table, show, with_error


@dataclass(frozen=True, kw_only=True)
class Impact:
    """One nuisance parameter at the best fit, and how it moves the parameter of interest.

    ``pull`` is (value − measured) and ``constraint`` the HESSE ``error``, both in units of the
    auxiliary measurement's width. ``postfit_up`` and ``postfit_down`` are the changes of the
    parameter of interest with this one held at value ± error, and ``prefit_up`` and
    ``prefit_down`` at value ± that width. A parameter with no constraint has ``None`` for all
    that needs the width.
    """

    value: float
    error: float
    postfit_up: float
    postfit_down: float
    prefit_up: float | None = None
    prefit_down: float | None = None
    pull: float | None = None
    constraint: float | None = None
    group: str | None = None


@dataclass(frozen=True, kw_only=True)
class Impacts(Result):
    """The ``parameters`` in order of post-fit impact, and the parts of the ``total`` error.

    ``statistical`` is the error with every constrained parameter held at its best value, and
    ``systematic`` the rest in quadrature. ``groups`` holds the same difference for each group.
    ``error`` bounds the numerical error of an impact.
    """

    kind = "impacts"

    poi: str
    estimate: float
    total: float
    statistical: float
    systematic: float
    error: float
    parameters: dict[str, Impact]
    groups: dict[str, float] = field(default_factory=dict)

    def summary(self) -> str:
        moving = (n for n, i in self.parameters.items() if i.postfit_up or i.postfit_down)
        first = next(moving, None)
        return (
            f"{self.poi} = {with_error(self.estimate, self.total)} (statistical "
            f"{show(self.statistical)}, systematic {show(self.systematic)})."
            + (f" The largest impact is that of {first}." if first else "")
        )

    def tables(self) -> list[Table]:
        rows = [
            (name, i.pull, i.constraint, i.postfit_up, i.postfit_down, i.prefit_up, i.prefit_down)
            for name, i in self.parameters.items()
        ]
        columns = ("pull", "constraint", "post-fit +", "post-fit −", "pre-fit +", "pre-fit −")
        tables = [
            Table(f"Impacts on {self.poi}", ("parameter", *columns), rows),
            Table("Error by group", ("group", "error"), list(self.groups.items())),
        ]
        return [table for table in tables if table.rows]
