"""Upper limits."""

from __future__ import annotations

from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.curve import ClsCurve, Density
from hepinfer.results.pieces import Pieces, as_pieces, describe, tabulate
from hepinfer.results.sample import Preview
from hepinfer.results.table import Table, percent, with_numerical_error

_BANDS = ("−2σ", "−1σ", "median", "+1σ", "+2σ")


@dataclass(frozen=True, kw_only=True)
class Limit(Result):
    """An upper limit and its numerical standard ``error``.

    ``expected`` holds the limits at −2σ to +2σ without a signal, on the data that
    ``expected_from`` describes. ``prior`` is set for a credible limit, and ``by_prior`` holds
    the limit and its error under each of several priors.

    ``intervals`` is empty if everything above the limit is excluded and nothing below it.
    Otherwise it holds the pieces that are not excluded, in order, the last ending at ``limit``.
    Pieces that end elsewhere (as after `dataclasses.replace` of the limit) are dropped.
    """

    kind = "limit"

    poi: str
    cl: float
    limit: float
    error: float
    intervals: Pieces = ()
    expected: tuple[float, ...] | None = None
    expected_errors: tuple[float, ...] | None = None
    expected_from: str = ""
    prior: str | None = None
    by_prior: dict[str, tuple[float, float]] = field(default_factory=dict)
    cls: ClsCurve | None = None
    density: Density | None = None
    previews: dict[str, Preview] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        pieces = as_pieces(self.intervals)
        if pieces and pieces[-1][1] != self.limit:
            pieces = ()
        object.__setattr__(self, "intervals", pieces)

    def summary(self) -> str:
        level = "CL" if self.prior is None else f"credibility ({self.prior} prior)"
        limit = with_numerical_error(self.limit, self.error)
        text = f"{self.poi} < {limit} at {percent(self.cl)} {level}."
        if self.intervals:
            allowed = describe(self.intervals, self.error)
            text += f" The excluded region is not one piece: only {allowed} is allowed."
        return text

    def tables(self) -> list[Table]:
        tables = [tabulate(self.intervals, self.error)] if self.intervals else []
        if self.expected:
            title = "Expected limits" + (f" ({self.expected_from})" if self.expected_from else "")
            errors = self.expected_errors or [None] * len(_BANDS)
            rows = list(zip(_BANDS, self.expected, errors, strict=True))
            tables.append(Table(title, ("band", "limit", "numerical error"), rows))
        if self.by_prior:
            by_prior = [(name, *found) for name, found in self.by_prior.items()]
            tables.append(Table("Limit by prior", ("prior", "limit", "numerical error"), by_prior))
        return tables


@dataclass(frozen=True, kw_only=True)
class LimitGrid(Result):
    """The limits of every signal in a patchset. ``failures`` says why any is missing."""

    kind = "limit-grid"

    limits: dict[str, Limit]
    labels: tuple[str, ...] = ()
    points: dict[str, tuple[float | str, ...]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def summary(self) -> str:
        excluded = sum(found.limit < 1 for found in self.limits.values())
        failed = f" {len(self.failures)} have no limit." if self.failures else ""
        return f"Limits for {len(self.limits)} signals, {excluded} of them below 1.{failed}"

    def tables(self) -> list[Table]:
        rows = [
            (
                name,
                *self.points[name],
                found.limit,
                found.error,
                *(found.expected or [None] * 5),
                found.method,
            )
            for name, found in self.limits.items()
        ]
        columns = ("signal", *self.labels, "limit", "numerical error", *_BANDS, "method")
        failures = Table("No limit", ("signal", "cause"), list(self.failures.items()))
        tables = [Table("Upper limits", columns, rows, whole=True)]
        gapped = [
            (name, describe(found.intervals, found.error))
            for name, found in self.limits.items()
            if found.intervals
        ]
        if gapped:
            title = "Signals whose excluded region is not one piece"
            tables.append(Table(title, ("signal", "allowed"), gapped))
        if self.failures:
            tables.append(failures)
        return tables
