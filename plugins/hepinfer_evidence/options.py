"""The options of the evidence backends."""

from __future__ import annotations

from pydantic import Field

from hepinfer.plugin.bayesian import ChainOptions
from hepinfer.plugin.evidence import EvidenceOptions


class SamplingOptions(EvidenceOptions, ChainOptions):
    """The options of every estimator that may draw random points."""


class NestedOptions(EvidenceOptions):
    live_points: int = Field(500, ge=20, le=100_000)
    """Number of live points; more are used if --precision needs them."""
