"""Frequentist coverage."""

from __future__ import annotations

from dataclasses import dataclass

from hepinfer.results.base import Result
from hepinfer.results.table import Table, percent, show, with_numerical_error

_MOST_ROWS = 25  # the table is thinned to what a terminal shows


@dataclass(frozen=True, kw_only=True)
class Coverage(Result):
    """How often the method ``tested`` of ``question`` covers each true value in ``values``.

    ``errors`` are the numerical standard errors of ``coverage``. ``minimum`` is the least
    coverage, found at ``minimum_at``, and ``error`` its error.
    """

    kind = "coverage"

    poi: str
    question: str
    tested: str
    cl: float
    minimum: float
    minimum_at: float
    error: float
    values: tuple[float, ...]
    coverage: tuple[float, ...]
    errors: tuple[float, ...]

    def summary(self) -> str:
        return (
            f"The least coverage of the {percent(self.cl)} {self.tested} {self.question} is "
            f"{with_numerical_error(self.minimum, self.error)}, at {self.poi} = "
            f"{show(self.minimum_at)}."
        )

    def tables(self) -> list[Table]:
        rows = list(zip(self.values, self.coverage, self.errors, strict=True))
        step = 1 + (len(rows) - 1) // _MOST_ROWS
        return [
            Table("Coverage", (f"true {self.poi}", "coverage", "numerical error"), rows[::step])
        ]
