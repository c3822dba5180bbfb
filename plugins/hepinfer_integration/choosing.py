"""Chooses between quadrature and Markov chains."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.plugin import delegate
from hepinfer.plugin.bayesian import CredibleIntervalOptions, CredibleLimitOptions
from hepinfer.posterior import ImproperError, interval_from_sampler
from hepinfer.results import Interval, Limit
from hepinfer_integration import marginal

Answer = TypeVar("Answer", Limit, Interval)

# Up to so many data values, a lattice of three dimensions is still quick.
_SMALL_DATA = 100
# Tempering costs tens of chains for each one, which only small models can spare unasked.
_TEMPERING_UP_TO = 30


def _first_that_works(model: Model, run: Callable[[str], Answer]) -> Answer:
    nuisances = int(model.free.sum()) - 1
    plans = {"hmc": f"there are {nuisances} nuisance parameters to integrate over"}
    # A lattice of three dimensions needs ten times the evaluations of chains.
    small = nuisances == 3 and sum(part.size for part in model.observed.parts) <= _SMALL_DATA
    if (nuisances < 3 or small) and not marginal.unsuitable(model):
        plans = {"quadrature": "the model has few parameters", "hmc": "quadrature did not settle"}
    elif model.floating:
        plans = {"hmc": f"{model.floating[0]} floats and is integrated over"}
    if nuisances <= _TEMPERING_UP_TO:
        plans["tempering"] = "Hamiltonian chains alone did not converge"
    *earlier, last = plans
    for method in earlier:
        try:
            return replace(run(method), reason=plans[method])
        except ImproperError:
            raise
        except NoAnswerError:
            continue
    return replace(run(last), reason=plans[last])


def limit(model: Model, options: CredibleLimitOptions) -> Limit:
    """The credible limit by the quickest method that converges.

    Parameters
    ----------
    model, options
        As every backend gets them.
    """
    return _first_that_works(model, lambda method: delegate("limit", method, model, options))


def _interval(model: Model, options: CredibleIntervalOptions, *, shortest: bool) -> Interval:
    def run(method: str) -> Interval:
        if method == "quadrature":
            return marginal.interval(model, options, shortest=shortest)
        return interval_from_sampler(method, model, options, shortest=shortest)

    if options.sampler:
        return interval_from_sampler(options.sampler, model, options, shortest=shortest)
    return replace(_first_that_works(model, run), reason="")


central = functools.partial(_interval, shortest=False)
hpd = functools.partial(_interval, shortest=True)
