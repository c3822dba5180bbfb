"""The options of Bayes factors, and the backend that any estimator of ln Z brings with it."""

from __future__ import annotations

import functools
from typing import Any

from pydantic import Field

from hepinfer.plugin.bayesian import PriorOptions
from hepinfer.plugin.descriptors import API_VERSION, Backend, resolve

__all__ = ["EvidenceOptions", "evidence_backend"]


class EvidenceOptions(PriorOptions):
    """The options of every `evidence` backend."""

    against: Any = None
    """Another model of the same data to compare with, in place of this one without its signal."""
    null: float | None = Field(None, allow_inf_nan=False)
    """The value of the parameter of interest that means no signal; 0 by default."""
    prior_odds: float = Field(1.0, gt=0, allow_inf_nan=False)
    """The odds on the signal, or on the first model, before the data."""


def evidence_backend(
    name: str,
    log_evidence: Any,
    *,
    summary: str,
    api_version: int = API_VERSION,
    options: type[EvidenceOptions] = EvidenceOptions,
    unsuitable: Any = None,
    citation: str = "",
) -> Backend:
    """``evidence --method NAME``, from a function that gives ln Z of one posterior.

    Parameters
    ----------
    name
        What users give as ``--method``.
    log_evidence
        ``log_evidence(posterior, options)``, or its ``"module:function"``. It returns ln Z and
        its standard error, or ``None`` for an unknown error. For each hypothesis the options have
        a ``seed`` of their own, and that hypothesis's share of any ``precision``.
    options
        `EvidenceOptions`, or a subclass with the estimator's own.
    summary, api_version, unsuitable, citation
        As for `Backend`.
    """
    return Backend(
        name=name,
        question="evidence",
        api_version=api_version,
        summary=summary,
        run=functools.partial(_run, name, log_evidence),
        options=options,
        unsuitable=unsuitable,
        citation=citation,
    )


def _run(name: str, log_evidence: Any, model: Any, options: EvidenceOptions) -> Any:
    from hepinfer.posterior.bayes_factor import bayes_factor

    return bayes_factor(name, resolve(log_evidence, f"The estimator {name!r}"), model, options)
