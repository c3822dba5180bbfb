"""The options of Bayesian methods, and the backends that any sampler brings with it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, create_model

from hepinfer.plugin.descriptors import API_VERSION, Backend, Need, resolve
from hepinfer.plugin.options import Assignments, IntervalOptions, LimitOptions, Many, Options

__all__ = [
    "ChainOptions",
    "CredibleIntervalOptions",
    "CredibleLimitOptions",
    "PriorOptions",
    "SampleOptions",
    "sampler_backends",
]


class PriorOptions(Options):
    """The options of every Bayesian method."""

    prior: Any = None
    """Prior of the parameter of interest: flat, jeffreys, reference, uniform:LO:HI,
    loguniform:LO:HI, gaussian:MEAN:SIGMA, lognormal:MEDIAN:KAPPA, gamma:SHAPE:SCALE or
    formula:DENSITY. By default the model's own, or flat. Give several to compare limits."""
    priors: Assignments[Any] = Field(default_factory=dict)
    """NAME=PRIOR: the prior of any parameter."""


class ChainOptions(PriorOptions):
    """The options of every method that may run Markov chains."""

    chains: Annotated[int, Field(ge=4, le=4096)] | None = None
    """Number of chains."""
    max_draws: int = Field(10_000_000, ge=1, le=50_000_000)
    """Give up when all chains together would need more draws than this."""


class SampleOptions(ChainOptions):
    """The options of every `sample` backend."""

    draws: int = Field(0, ge=0, le=10_000_000)
    """The least number of draws, of all chains together."""
    output: Path | None = None
    """Write the draws to this file: .nc for ArviZ, or .npz."""
    goal: Any = Field(None, exclude=True)
    """A function of the parameter of interest's draws, shape (chains, length), that returns the
    Monte Carlo error over its target. Sampling goes on until that is at most 1."""


class CredibleLimitOptions(ChainOptions, LimitOptions):
    """The options of every Bayesian limit."""

    prior: Many[Any] = Field((), description=PriorOptions.model_fields["prior"].description)
    expected: bool | None = None
    """Whether to give expected limits; by default, where they are cheap."""


class CredibleIntervalOptions(ChainOptions, IntervalOptions):
    """The options of every credible interval."""

    sampler: str | None = None
    """A method of `sample` to take draws from; by default integration, if that applies."""


def sampler_backends(
    name: str,
    chains: Any,
    *,
    summary: str,
    api_version: int = API_VERSION,
    options: type[Options] = Options,
    citation: str = "",
    recommended_for: tuple[Need, ...] = (),
) -> list[Backend]:
    """``sample --method NAME`` and ``limit --method NAME``, from a generator of draws.

    Parameters
    ----------
    name
        What users give as ``--method``.
    chains
        ``chains(posterior, options)``, or its ``"module:function"``. After burn-in it yields
        `hepinfer.posterior.Block` after block of the same chains, for as long as it is asked.
    options
        The sampler's own options.
    summary, api_version, citation, recommended_for
        As for a `Backend`.
    """

    def backend(question: str, base: type[Options], run: Any) -> Backend:
        return Backend(
            name=name,
            question=question,
            api_version=api_version,
            summary=summary,
            run=run,
            options=base if options is Options else create_model(name, __base__=(base, options)),
            citation=citation,
            recommended_for=recommended_for,
        )

    return [
        backend("sample", SampleOptions, functools.partial(_sample, name, chains)),
        backend("limit", CredibleLimitOptions, functools.partial(_limit, name)),
    ]


def _sample(name: str, chains: Any, model: Any, options: SampleOptions) -> Any:
    from hepinfer.posterior.sampling import run_chains

    return run_chains(resolve(chains, f"The sampler {name!r}"), model, options)


def _limit(name: str, model: Any, options: CredibleLimitOptions) -> Any:
    from hepinfer.posterior.credible import limit_from_sampler

    return limit_from_sampler(name, model, options)
