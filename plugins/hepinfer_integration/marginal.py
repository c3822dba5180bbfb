"""Credible limits and intervals without random numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics import Array, poisson_quantile
from hepinfer.plugin.bayesian import CredibleIntervalOptions, CredibleLimitOptions
from hepinfer.posterior import (
    CREDIBLE_PRECISION,
    Distribution,
    Posterior,
    limit_under_each_prior,
    prior_label,
    require_free_poi,
    spans_gaps,
    with_priors,
)
from hepinfer.results import Interval, Limit, from_ends
from hepinfer_integration import lattice
from hepinfer_integration.counting import CountingPosterior

# Finer lattices are tried, even if the precision is met, while points × data size is this small.
_CHEAP = 200_000
# The size that smaller data count as, since each point has a fixed cost too.
_LEAST_COST = 400
# The relative error that is aimed at, which is a tenth of what is demanded.
_PRECISION = 1e-3
# Expected limits cost up to six more integrals, which are made unasked up to so many parameters.
_EXPECTED_UP_TO = 4
# In ln density: a shallower dip is not worth a note.
_VALLEY_DEPTH = 0.1
# The most by which ln of the whole integral may change between two lattices that are compared.
_MASS_SETTLED = 0.02
# The mass that the tails may hide counts so many times, since it is only an estimate.
_TAIL_MARGIN = 30
# At this relative error, not even a cheap finer lattice is worth trying.
_AMPLE_PRECISION = 2e-5
# Until the changes between lattices are seen to shrink, the error is so many times theirs.
_CHANGE_MARGIN = 3
# If a change is smaller than the one before by more than this, two lattices agreed by chance.
_FASTEST_CONVERGENCE = 30
# The relative error that expected limits aim at. They are many, and only draw a band.
_EXPECTED_GOAL = 0.01
# The one that they must reach, which is still far below the width of that band.
_EXPECTED_ENOUGH = 0.03

Reading = Callable[[Distribution], tuple[float, ...]]


@dataclass(frozen=True)
class _Solution:
    marginal: Distribution
    values: tuple[float, ...]
    error: float
    log_prior: Callable[[Array], Array]
    notes: tuple[str, ...] = ()


def unsuitable(model: Model, options: Any = None) -> str | None:
    """Why quadrature cannot integrate this model.

    Parameters
    ----------
    model, options
        As every backend gets them.
    """
    nuisances = int(model.free.sum()) - 1
    if model.discrete:
        return "it cannot average over a choice of functions. Use --method bayes."
    if set(model.floating) - {model.poi}:
        return "a floating mass has too many modes for it. Use --method bayes, or fix it (--mass)."
    if nuisances > lattice.MAX_NUISANCES:
        return (
            f"the model has {nuisances} nuisance parameters, and it can integrate over "
            f"{lattice.MAX_NUISANCES}. Use --method bayes."
        )
    return None


def _read(marginal: Distribution, reading: Reading, **more: Any) -> _Solution:
    values = reading(marginal)
    return _Solution(marginal, values, max(map(marginal.error, values)), **more)


def _solve(model: Model, reading: Reading, cl: float, goal: float, enough: float) -> _Solution:
    """Read values off the marginal posterior, refining it until they settle.

    It aims at a relative error of ``goal``, and gives no answer above ``enough``.
    """
    if counted := CountingPosterior.of(model):
        return _read(counted.marginal(), reading, log_prior=counted.log_prior)
    posterior = Posterior(model)
    posterior.check()
    log_prior = functools.partial(posterior.log_prior_along, model.poi)
    history: list[tuple[float, ...]] = []
    share = math.inf
    log_mass = math.inf
    size = max(sum(part.size for part in model.observed.parts), _LEAST_COST)
    for marginal, points in lattice.marginals(posterior, 1 - cl):
        found = _read(marginal, reading, log_prior=log_prior, notes=posterior.notes)
        if not points:
            return found
        # Lattices that miss the same share of every slice agree on the values, but not on this.
        unsettled = posterior.space.curved and abs(marginal.log_mass - log_mass) > _MASS_SETTLED
        log_mass = marginal.log_mass
        if history and (unsettled or len(history[-1]) != len(found.values)):
            history.clear()
            share = math.inf
        history.append(found.values)
        if len(history) == 1:
            continue
        along = found.error * (1 + _TAIL_MARGIN * posterior.tail_share / marginal.accuracy)
        found = replace(found, error=_lattice_error(history) + along)
        length = np.diff(found.values)[::2].sum()
        share = found.error / (length or max(abs(found.values[0]), _width(marginal)))
        if share < goal and (
            points * size >= _CHEAP or (share < _AMPLE_PRECISION and len(history) > 2)
        ):
            break
    if not share <= enough:
        raise NoAnswerError(
            f"Quadrature reaches a precision of only {min(share, 1):.1g} on this posterior. "
            "Use --method hmc, or a larger --precision."
        )
    return found


def _lattice_error(history: list[tuple[float, ...]]) -> float:
    """The error of the last values, from how they changed as the lattices became finer."""
    *earlier, last = np.abs(np.diff(history, axis=0)).max(axis=1).tolist()
    if not earlier:
        return _CHANGE_MARGIN * last
    if last > earlier[-1] / 2:  # they drift, as along a curved ridge, and may have far to go
        return _CHANGE_MARGIN * (last + earlier[-1])
    return max(last, earlier[-1] / _FASTEST_CONVERGENCE)


def _targets(precision: float | None) -> tuple[float, float]:
    """`_solve`'s goal and enough. Coarse lattices can agree to 1% and yet be off by more."""
    return min(precision or _PRECISION, _PRECISION), precision or CREDIBLE_PRECISION


def _width(marginal: Distribution) -> float:
    return float(np.ptp(marginal.quantile([0.25, 0.75])))


def _limit(model: Model, cl: float, goal: float, enough: float) -> Limit:
    found = _solve(model, lambda marginal: (float(marginal.quantile(cl)),), cl, goal, enough)
    return Limit(
        poi=model.poi,
        cl=cl,
        limit=found.values[0],
        error=found.error,
        prior=prior_label(model),
        density=found.marginal.for_plot(found.log_prior),
        notes=(*model.spec.notes, *found.notes),
    )


def limit(model: Model, options: CredibleLimitOptions) -> Limit:
    """The value below which the marginal posterior has probability ``cl``.

    Parameters
    ----------
    model, options
        As every backend gets them.
    """
    goal, enough = _targets(options.precision)
    solve = functools.partial(_limit, cl=options.cl, goal=goal, enough=enough)
    add_expected = functools.partial(_with_expected, wanted=options.expected)
    return limit_under_each_prior(model, options, solve, add_expected)


def _with_expected(found: Limit, model: Model, wanted: bool | None) -> Limit:
    if counted := CountingPosterior.of(model):
        return found if wanted is False else _with_exact_bands(found, counted)
    from hepinfer.posterior import with_expected_limits  # it loads the fitting kernels

    rough = functools.partial(_limit, cl=found.cl, goal=_EXPECTED_GOAL, enough=_EXPECTED_ENOUGH)
    cheap = model.free.sum() <= _EXPECTED_UP_TO
    return with_expected_limits(found, model, rough, wanted, cheap=cheap)


def _with_exact_bands(found: Limit, counted: CountingPosterior) -> Limit:
    """The limit rises with the count, so its quantiles are the limits at the count's quantiles."""
    backgrounds, weights = counted.background_rule()
    counts = [poisson_quantile(p, backgrounds, weights) for p in special.ndtr(np.arange(-2, 3))]
    marginals = {count: counted.marginal(count) for count in set(counts)}
    limits = {count: float(marginal.quantile(found.cl)) for count, marginal in marginals.items()}
    return replace(
        found,
        expected=tuple(limits[count] for count in counts),
        expected_errors=tuple(marginals[count].error(limits[count]) for count in counts),
        expected_from="quantiles of the count without a signal",
    )


def _has_valley(marginal: Distribution) -> bool:
    """Whether the density somewhere in its central 99% is lower than on both sides."""
    heights = marginal.log_density(marginal.quantile(np.linspace(0.005, 0.995, 199)))
    highest_below = np.maximum.accumulate(heights)
    highest_above = np.maximum.accumulate(heights[::-1])[::-1]
    return bool((np.minimum(highest_below, highest_above) - heights).max() > _VALLEY_DEPTH)


def interval(model: Model, options: CredibleIntervalOptions, *, shortest: bool) -> Interval:
    """The central interval of the marginal posterior, or its region of highest density.

    Parameters
    ----------
    model, options
        As every backend gets them.
    shortest
        Whether to give the latter.
    """
    require_free_poi(model)
    model = with_priors(model, options.prior, options.priors)
    cl = options.cl

    def ends(marginal: Distribution) -> tuple[float, ...]:
        if shortest:
            return marginal.highest(cl)
        return tuple(marginal.quantile([(1 - cl) / 2, (1 + cl) / 2]).tolist())

    found = _solve(model, ends, cl, *_targets(options.precision))
    notes = [*model.spec.notes, *found.notes]
    if not shortest and _has_valley(found.marginal):
        notes.append(spans_gaps())
    return Interval(
        poi=model.poi,
        cl=cl,
        low=found.values[0],
        high=found.values[-1],
        intervals=from_ends(found.values),
        error=found.error,
        estimate=found.marginal.mode(),
        prior=prior_label(model),
        density=found.marginal.for_plot(found.log_prior),
        notes=tuple(notes),
        diagnostics={"integration": "quadrature"},
    )
