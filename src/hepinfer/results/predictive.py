"""Posterior predictive counts."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.table import Table, percent, with_error, with_numerical_error


@dataclass(frozen=True, kw_only=True)
class PredictedBins:
    """One channel's predicted counts, with a central interval in each bin.

    ``p_observed`` is the chance that a repeat of the experiment has at least the observed count.
    """

    observed: tuple[float, ...]
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    p_observed: tuple[float, ...]
    edges: tuple[float, ...] | None = None
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class PredictedCounts(Result):
    """The total count of a new run with ``exposure`` times the data, and its bins by channel.

    Attributes
    ----------
    mean, sd, low, high
        Of the total count; the interval is central, and holds at least ``cl``.
    pmf, p_at_least
        The probabilities of exactly and of at least ``count`` events, if a count was asked for.
    error
        The numerical error of ``p_at_least``, or without a ``count`` that of ``mean``.
    counts, probabilities
        The distribution of the total count.
    p_value
        The posterior predictive check: the chance that a repeat has a larger Poisson deviance.
    """

    kind = "predicted-counts"

    prior: str
    exposure: float
    cl: float
    mean: float
    sd: float
    low: float
    high: float
    error: float
    p_value: float
    p_value_error: float
    count: int | None = None
    pmf: float | None = None
    p_at_least: float | None = None
    counts: tuple[int, ...] = field(default=(), repr=False)
    probabilities: tuple[float, ...] = field(default=(), repr=False)
    channels: dict[str, PredictedBins] = field(default_factory=dict, repr=False)

    def summary(self) -> str:
        text = (
            f"A run of exposure {self.exposure:g} will have {with_error(self.mean, self.sd)} "
            f"events, {self.low:.0f} to {self.high:.0f} at {percent(self.cl)} ({self.prior} prior)."
        )
        if self.p_at_least is not None:
            text += (
                f" P(N = {self.count}) = {self.pmf:.4g} and P(N ≥ {self.count}) = "
                f"{with_numerical_error(self.p_at_least, self.error)}."
            )
        check = with_numerical_error(self.p_value, self.p_value_error)
        return f"{text} Posterior predictive p-value: {check}."

    def tables(self) -> list[Table]:
        rows = [
            (f"{name}[{i}]", *row)
            for name, c in self.channels.items()
            for i, row in enumerate(
                zip(c.observed, c.mean, c.sd, c.low, c.high, c.p_observed, strict=True)
            )
        ]
        columns = ("bin", "observed", "mean", "sd", "low", "high", "P(repeat ≥ observed)")
        return [Table("Predicted counts", columns, rows)] if len(rows) > 1 else []
