"""Every method's answer to the same question."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.pieces import Pieces, describe
from hepinfer.results.table import Table


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One method's answer: a limit, a Z, an ln B10, or an interval from ``low`` to ``value``.

    ``quantity`` says which, and ``error`` is the numerical standard error of ``value``.
    ``intervals`` holds the allowed pieces of an interval or limit that has gaps.
    """

    question: str
    method: str
    quantity: str
    value: float
    error: float | None
    seconds: float
    low: float | None = None
    intervals: Pieces = ()


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """The answers, and for each ``"question method"`` that gave none, the reason."""

    kind = "compare"

    entries: tuple[Entry, ...]
    skipped: dict[str, str] = field(default_factory=dict)

    def summary(self) -> str:
        return f"{len(self.entries)} methods answered, and {len(self.skipped)} did not apply."

    def tables(self) -> list[Table]:
        rows = [
            (e.question, e.method, e.quantity, e.low, e.value, e.error, e.seconds)
            for e in self.entries
        ]
        columns = ("question", "method", "quantity", "from", "value", "numerical error", "seconds")
        tables = [Table("Answers", columns, rows)]
        gapped = [
            (e.question, e.method, describe(e.intervals, e.error or 0.0))
            for e in self.entries
            if e.intervals
        ]
        if gapped:
            tables.append(Table("Answers with gaps", ("question", "method", "allowed"), gapped))
        if self.skipped:
            tables.append(Table("Not applicable", ("method", "reason"), list(self.skipped.items())))
        return tables
