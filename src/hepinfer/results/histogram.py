"""A histogram filled from an ntuple."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hepinfer.results.base import Result
from hepinfer.results.table import Table, show


@dataclass(frozen=True, kw_only=True)
class FilledHistogram(Result):
    """Sums of weights in bins that hold their lower edge and not their upper one.

    Attributes
    ----------
    variances
        Sums of squared weights.
    flow_variances
        Those of the underflow and the overflow.
    invalid
        For each kind of invalid arithmetic, the number of entries that met it.
    """

    kind: ClassVar[str] = "histogram"

    variable: str
    cut: str | None
    weight: str | None
    edges: tuple[float, ...]
    values: tuple[float, ...]
    variances: tuple[float, ...]
    underflow: float
    overflow: float
    flow_variances: tuple[float, float]
    invalid: dict[str, int] = field(default_factory=dict)

    def summary(self) -> str:
        return (
            f"{self.variable}: {show(sum(self.values))} between {self.edges[0]:g} and "
            f"{self.edges[-1]:g}, {show(self.underflow)} below and {show(self.overflow)} above."
        )

    def tables(self) -> Sequence[Table]:
        bins = zip(itertools.pairwise(self.edges), self.values, self.variances, strict=True)
        rows = [(f"{a:g} to {b:g}", value, math.sqrt(variance)) for (a, b), value, variance in bins]
        return [Table("Bins", ("bin", "sum of weights", "error"), rows)]

    def to_hist(self) -> Any:
        """The same as a ``hist.Hist``, with flow."""
        import hist

        axis = hist.axis.Variable(self.edges, label=self.variable)
        histogram = hist.Hist(axis, storage=hist.storage.Weight())
        view: Any = histogram.view(flow=True)
        view.value = (self.underflow, *self.values, self.overflow)
        view.variance = (self.flow_variances[0], *self.variances, self.flow_variances[1])
        return histogram
