"""The options of Bayes factors."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from hepinfer.plugin.bayesian import PriorOptions


class EvidenceOptions(PriorOptions):
    """The options of every `evidence` backend."""

    against: Any = None
    """Another model of the same data to compare with, in place of this one without its signal."""
    null: float | None = Field(None, allow_inf_nan=False)
    """The value of the parameter of interest that means no signal; 0 by default."""
    prior_odds: float = Field(1.0, gt=0, allow_inf_nan=False)
    """The odds on the signal, or on the first model, before the data."""
