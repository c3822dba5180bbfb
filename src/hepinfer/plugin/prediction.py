"""The options of predictions from a regression."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hepinfer.plugin.bayesian import ChainOptions, PriorOptions
from hepinfer.plugin.options import Assignments, IntervalOptions

__all__ = ["AutoOptions", "ConjugateOptions", "PredictOptions", "SampledOptions"]

Size = Annotated[float, Field(gt=0, le=1e15)]


def _as_mapping(given: Any) -> Any:
    if hasattr(given, "columns") and not isinstance(given, Mapping):
        return {name: given[name] for name in given.columns}
    return given


class PredictOptions(IntervalOptions):
    """Where to predict, and what a new observation is like."""

    at: Annotated[Assignments[Any], BeforeValidator(_as_mapping)] = Field(default_factory=dict)
    """INPUT=VALUE, INPUT=A,B,C or INPUT=LOW:HIGH. By default the first input spans its data, and
    the others are at their medians."""
    points: int = Field(101, ge=2, le=100_000)
    """Number of points in a range."""
    noise: Size | None = None
    """The error of a new Gaussian observation; by default the data's median error."""
    exposure: Size | None = None
    """The exposure of a new count; by default 1."""
    trials: Annotated[int, Field(ge=1, le=10**15)] | None = None
    """The number of trials in a new observation; by default 1."""
    response: str | None = None
    """The response to predict, if the model has several."""


class ConjugateOptions(PredictOptions, PriorOptions):
    """The options of a posterior prediction in closed form."""


class SampledOptions(PredictOptions, ChainOptions):
    """The options of a posterior prediction from draws."""

    sampler: str | None = None
    """The method of `sample` to take draws from."""


class AutoOptions(SampledOptions):
    """The options of every method that `auto` may choose."""

    count: Annotated[int, Field(ge=0)] | None = None
    """For counts and histograms: a total count whose probability is wanted."""
