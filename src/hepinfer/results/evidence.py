"""Bayes factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.curve import Density
from hepinfer.results.table import Table, show, with_numerical_error

# Kass and Raftery's scale: the least Bayes factor of each grade.
GRADES = ((150.0, "very strong"), (20.0, "strong"), (3.0, "positive"))
_LARGEST_PRINTED_LOG = 700  # beyond it, B10 itself is near overflow or underflow
_LARGEST_EXPONENT = 709  # exp of more may overflow a double


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """One estimator's ln B10, or ln Z. ``error`` is ``None`` if it cannot know its own."""

    name: str
    value: float
    error: float | None
    remark: str = ""


@dataclass(frozen=True, kw_only=True)
class PriorWidths:
    """ln B10 with the signal prior stretched by each of ``factors``.

    ``widths`` are the lengths of the priors' ranges, or of their central 95% if they have no end.
    """

    factors: tuple[float, ...]
    widths: tuple[float, ...]
    log_bayes_factors: tuple[float, ...]
    errors: tuple[float | None, ...]


@dataclass(frozen=True, kw_only=True)
class Evidence(Result):
    """The Bayes factor B10 of the first of two ``hypotheses`` over the second.

    The verdict, ``bayes_factor`` and the posterior odds and probability follow from
    ``log_bayes_factor`` and ``prior_odds``, and are filled in. A model with no parameter
    of interest has no ratio: ``log_bayes_factor`` is ``None`` and ``log_evidence_1`` the answer.

    Attributes
    ----------
    error
        The numerical error of ln B10; ``None`` for an approximation, which cannot know it.
    log_evidence_1, log_evidence_0
        ln P(data | hypothesis), with constraints as normalised priors and not as data; ``None``
        where a prior is improper or the method gives only the ratio.
    estimators
        The estimate that is the answer, then any that it was checked against.
    posteriors
        The posterior of each parameter that means nothing without a signal, such as its mass.
    """

    kind = "evidence"

    log_bayes_factor: float | None
    error: float | None
    verdict: str = ""
    bayes_factor: float | None = None
    prior_odds: float = 1.0
    posterior_odds: float | None = None
    posterior_probability: float | None = None
    hypotheses: tuple[str, str] = ("the signal", "no signal")
    poi: str | None = None
    prior: str = ""
    log_evidence_1: float | None = None
    log_evidence_0: float | None = None
    log_evidence_1_error: float | None = None
    log_evidence_0_error: float | None = None
    estimators: tuple[Estimator, ...] = ()
    prior_widths: PriorWidths | None = None
    posteriors: dict[str, Density] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.log_bayes_factor is None:
            return
        log_odds = self.log_bayes_factor + math.log(self.prior_odds)
        vars(self).update(
            verdict=_verdict(self.log_bayes_factor, self.hypotheses),
            bayes_factor=_exp(self.log_bayes_factor),
            posterior_odds=_exp(log_odds),
            posterior_probability=1 / (1 + _exp(-log_odds)),
        )

    def summary(self) -> str:
        value = self.log_bayes_factor
        if value is None:
            assert self.log_evidence_1 is not None
            return f"ln Z {_stated(self.log_evidence_1, self.error)}."
        text = f"ln B10 {_stated(value, self.error)}"
        if abs(value) < _LARGEST_PRINTED_LOG:
            text += f", B10 = {self.bayes_factor:.3g}"
        text += f": {self.verdict}."
        if self.prior:
            text += f" Prior of {self.poi}: {self.prior}."
        if self.prior_odds != 1:
            text += f" Prior odds of {self.prior_odds:g} become {self.posterior_odds:.3g}."
        return text

    def tables(self) -> Sequence[Table]:
        tables = []
        if len(self.estimators) > 1:
            rows = [(e.name, e.value, _rough(e.error), e.remark) for e in self.estimators]
            quantity = "ln Z" if self.log_bayes_factor is None else "ln B10"
            tables.append(Table("Estimators", ("estimator", quantity, "error", ""), rows))
        if curve := self.prior_widths:
            points = zip(curve.widths, curve.log_bayes_factors, curve.errors, strict=True)
            widths = [(width, value, _rough(error)) for width, value, error in points]
            title = f"Dependence on the prior of {self.poi}"
            tables.append(Table(title, ("width", "ln B10", "error"), widths))
        if self.posteriors:
            peaks = [
                (name, max(zip(d.posterior, d.values, strict=True))[1])
                for name, d in self.posteriors.items()
            ]
            tables.append(Table("Integrated over", ("parameter", "posterior mode"), peaks))
        return tables


def _verdict(log_bayes_factor: float, hypotheses: tuple[str, str]) -> str:
    for least, grade in GRADES:
        if abs(log_bayes_factor) > math.log(least):
            favoured = hypotheses[1] if log_bayes_factor < 0 else hypotheses[0]
            return f"{grade} evidence for {favoured}"
    return "not worth more than a bare mention"


def _stated(value: float, error: float | None) -> str:
    if error is None:
        return f"≈ {show(value)} (an approximation of unknown error)"
    return f"= {with_numerical_error(value, error)}"


def _exp(value: float) -> float:
    return math.exp(value) if value < _LARGEST_EXPONENT else math.inf


def _rough(error: float | None) -> float | str:
    return "unknown" if error is None else float(f"{error:.2g}")
