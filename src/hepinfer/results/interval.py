"""Two-sided intervals."""

from __future__ import annotations

from dataclasses import dataclass

from hepinfer.results.base import Result
from hepinfer.results.curve import Density
from hepinfer.results.pieces import Pieces, as_pieces, describe, tabulate
from hepinfer.results.table import Table, percent, show


@dataclass(frozen=True, kw_only=True)
class Belt:
    """A Neyman belt: for each true value, the least and greatest accepted ``statistic``."""

    statistic: str
    values: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    observed: tuple[float, ...]
    """The observed statistic at each true value."""


@dataclass(frozen=True, kw_only=True)
class Interval(Result):
    """An interval; ``error`` is the largest numerical standard error of its ends.

    ``intervals`` holds each allowed piece as ``(low, high)``, in order, and ``low`` and ``high``
    are their outer ends. If it is not given, or has other outer ends (as after
    `dataclasses.replace` of an end), it becomes the one piece from ``low`` to ``high``.

    ``estimate`` is the best fit or the posterior's mode. ``prior`` is set for a credible interval.
    """

    kind = "interval"

    poi: str
    cl: float
    low: float
    high: float
    error: float
    intervals: Pieces = ()
    estimate: float | None = None
    prior: str | None = None
    density: Density | None = None
    belt: Belt | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        pieces = as_pieces(self.intervals)
        if not pieces or (pieces[0][0], pieces[-1][1]) != (self.low, self.high):
            pieces = as_pieces([(self.low, self.high)])
        object.__setattr__(self, "intervals", pieces)

    def summary(self) -> str:
        level = "CL" if self.prior is None else f"credibility ({self.prior} prior)"
        scale = min(high - low for low, high in self.intervals) / 2
        best = "" if self.estimate is None else f"; best value {show(self.estimate, scale)}"
        pieces = describe(self.intervals, self.error)
        return f"{self.poi} is in {pieces} at {percent(self.cl)} {level}{best}."

    def tables(self) -> list[Table]:
        return [tabulate(self.intervals, self.error)] if len(self.intervals) > 1 else []
