"""Every method's answer to the same question."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.table import Table


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One method's answer: a limit, a Z, an ln B10, or an interval from ``low`` to ``value``.

    ``quantity`` says which, and ``error`` is the numerical standard error of ``value``.
    """

    question: str
    method: str
    quantity: str
    value: float
    error: float | None
    seconds: float
    low: float | None = None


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
        skipped = Table("Not applicable", ("method", "reason"), list(self.skipped.items()))
        return [Table("Answers", columns, rows), *([skipped] if self.skipped else [])]
