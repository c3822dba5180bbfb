"""Predictions of new data."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.table import Cell, Table, percent

Numbers = tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Points:
    """Observed values, with the ends of their error bars. Many rows are averaged in bins."""

    x: Numbers
    y: Numbers
    low: Numbers
    high: Numbers


@dataclass(frozen=True, kw_only=True)
class Series:
    """One predicted quantity at each input: a response, one class's probability, or a channel.

    Attributes
    ----------
    mean, curve_sd, curve_low, curve_high
        The expected value, and its uncertainty from the parameters alone.
    noise_sd
        The scatter of a new observation around the curve.
    sd, low, high
        The spread of a new observation, from the curve's uncertainty and the noise together.
    error
        The Monte Carlo error of ``mean``; empty if there is none.
    observed
        The data, for a plot.
    """

    name: str
    mean: Numbers
    curve_sd: Numbers
    curve_low: Numbers
    curve_high: Numbers
    noise_sd: Numbers = ()
    sd: Numbers = ()
    low: Numbers = ()
    high: Numbers = ()
    error: Numbers = ()
    observed: Points | None = None


@dataclass(frozen=True, kw_only=True)
class Prediction(Result):
    """Predictions with central bands of probability ``cl``.

    Attributes
    ----------
    inputs
        The value of every input at each predicted point.
    axis
        The one input that varies; ``None`` if several do, and the points only have an order.
    labels
        Whether a new observation is a label, so that its band is not worth drawing.
    """

    kind = "prediction"

    cl: float
    inputs: dict[str, tuple[float | str, ...]] = field(repr=False)
    axis: str | None
    series: tuple[Series, ...] = field(repr=False)
    labels: bool = False

    def summary(self) -> str:
        names = ", ".join(series.name for series in self.series[:4])
        more = f" and {len(self.series) - 4} more" if len(self.series) > 4 else ""
        count = len(self.series[0].mean)
        where = f"{count} points" if count > 1 else "1 point"
        return f"Prediction of {names}{more} at {where}, with {percent(self.cl)} bands."

    def tables(self) -> list[Table]:
        return [self._table(series) for series in self.series]

    def _table(self, series: Series) -> Table:
        columns: dict[str, tuple[Cell, ...]] = {
            "mean": series.mean,
            "± curve": series.curve_sd,
            "curve low": series.curve_low,
            "curve high": series.curve_high,
        }
        if series.sd and not self.labels:
            columns |= {"± new data": series.sd, "new low": series.low, "new high": series.high}
        rows = zip(*self.inputs.values(), *columns.values(), strict=False)
        return Table(series.name, [*self.inputs, *columns], list(rows))
