"""Goodness of fit, by the likelihood ratio to the saturated model."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from hepinfer.errors import NoAnswerError
from hepinfer.fitting import branch, minimise_globally
from hepinfer.fitting.profile import local_minima
from hepinfer.model.model import Data, Model
from hepinfer.numerics import Array
from hepinfer.plugin import Options, delegate
from hepinfer.results import GoodnessOfFit
from hepinfer.toys import FIT_TOLERANCE, Batch, Toys, affordable, at_least, fit_failures
from hepinfer_frequentist.asymptotic import ERROR_OF_Q
from hepinfer_frequentist.fit import ignoring_bounds, in_coarse_bins
from hepinfer_frequentist.hypothesis import no_asimov, no_toys
from hepinfer_frequentist.options import ToyCount

# The default relative error of a p-value from toys; halving it takes four times as many.
PRECISION = 0.03
# The usual rule for χ²: a smaller expected count makes the deviance visibly discrete.
_FEWEST_EVENTS = 10.0
# The most that the deviance's mean may be off χ²'s, in its widths: about 0.01 in a p-value.
_MAX_SHIFT = 0.03
# Smaller p-values are near underflow, and are given as this bound.
_LEAST_P = 1e-300
# So many toys tell counts from continuous data, and give their variances roughly.
_TRIAL_TOYS = 32
# An eigenvalue of the scaled information below this share of the largest is rounding.
_SINGULAR = 1e-13
# A parameter whose whole range changes the deviance by less than this has no effect.
_NO_EFFECT = 1e-6
# Another minimum within this much of the deviance, 3σ, is often the deeper one in a repeat.
_RIVAL_DEVIANCE = 9.0
# The histogram of the toys' deviances is smooth with this many, so no more are held.
_PLOTTED_TOYS = 100_000
# A deviance of 0 may round to this share of ln L below it.
DEVIANCE_ROUNDING = 1e-6


@dataclass(frozen=True)
class Deviance:
    """The fit of the model that is tested, which is ``model`` in bins.

    ``runner_up`` is how much larger the deviance is at the next minimum, if there is one.
    """

    model: Model
    x: Array
    statistic: float
    dof: int
    runner_up: float
    notes: tuple[str, ...]

    @classmethod
    def of(cls, given: Model) -> Deviance:
        """Fit a model.

        Parameters
        ----------
        given
            The model. Its unbinned data are put in bins.
        """
        model = in_coarse_bins(given)
        notes = []
        if model is not given:
            note = "Unbinned data were put in equal bins, about 2n^0.4 of them"
            unbinned = (each for each in given.spec.shape_channels if each.unbinned)
            if any(sum(not o.conditional for o in each.observables) > 1 for each in unbinned):
                note += " in one variable, and at least four times as many in several"
            notes.append(f"{note}.")
        minima = local_minima(model)
        fit = minima.take([0]).checked("the fit")
        nll = fit.nll - model.penalty(fit.x)
        statistic = 2 * float(saturated(model, model.observed)[0] + nll[0])
        if statistic < -DEVIANCE_ROUNDING * (1 + abs(fit.nll[0])):
            raise NoAnswerError(
                "The fit is better than the saturated model, which cannot be. If you wrote a term, "
                "give its `saturated` the constants of its `log_likelihood`."
            )
        statistic = max(0.0, statistic)
        chosen = branch(model, fit.x[0])
        determined = _determined(chosen, fit.x[0])
        if determined < chosen.free.sum():
            notes.append(
                f"The data determine only {determined} of the {chosen.free.sum()} free parameters; "
                "the others take no degree of freedom."
            )
        dof = max(_measurements(model) - determined, 1)
        runner_up = 2 * float(minima.nll[1:].min(initial=math.inf) - fit.nll[0])
        return cls(model, fit.x[0], statistic, dof, runner_up, tuple(notes))


def saturated(model: Model, data: Data) -> Array:
    """ln L if every count and auxiliary measurement were predicted exactly.

    Parameters
    ----------
    model
        A model whose terms all have a saturated likelihood.
    data
        K data sets.
    """
    total = np.zeros(len(data))
    for term, part in zip(model.terms, data.parts, strict=True):
        own = term.saturated(part)
        assert own is not None, "`unsuitable` refuses such a term"
        total += own
    auxiliary = model.auxiliary
    x = np.tile(model.start, (len(data), 1))
    per_unit = np.where(auxiliary.poisson, auxiliary.arrays.tau, 1.0)
    x[:, auxiliary.arrays.parameter] = data.auxiliary / per_unit
    return total + auxiliary.derivatives(x, data.auxiliary)[0]


def _measurements(model: Model) -> int:
    """The number of bins, rows and auxiliary measurements."""
    counts = 0
    for term, part in zip(model.terms, model.observed.parts, strict=True):
        counts += term.observations(part[0]).size
    return counts + len(model.auxiliary.observed)


@np.errstate(all="ignore")
def _determined(model: Model, x: Array) -> int:
    """How many combinations of parameters the data determine at ``x``: the information's rank."""
    unconstrained = model.free & np.isnan(model.measurements.widths)
    constrained = int(model.free.sum() - unconstrained.sum())
    information = (model.curvature(x)[2] if no_asimov(model) else model.fisher(x))[0]
    diagonal = np.diag(information)
    # An infinite slope, as of √μ at 0, determines its parameter.
    steep = unconstrained & ~np.isfinite(diagonal)
    acting = unconstrained & ~steep & (diagonal * (model.high - model.low) ** 2 > _NO_EFFECT)
    scale = np.sqrt(diagonal[acting])
    values = np.linalg.eigvalsh(information[np.ix_(acting, acting)] / np.outer(scale, scale))
    return constrained + int(steep.sum() + np.sum(values > _SINGULAR * values.max(initial=0)))


def _determined_elsewhere(model: Model, x: Array) -> int:
    """The rank at or beside ``x``, where no slope vanishes by accident, as that of c² does at 0."""
    inwards = np.where(model.high - x < x - model.low, -1, 1)
    steps = inwards * model.widths(x) * np.linspace(0.1, 0.3, len(x))
    return max(_determined(model, x), _determined(model, x + model.free * steps))


def unsuitable(model: Model, options: Options) -> str | None:
    """Why the fit cannot be tested, if so.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    model = in_coarse_bins(model)
    for term, part in zip(model.terms, model.observed.parts, strict=True):
        if term.saturated(part) is None:
            return (
                "the data have no saturated model to compare with, as with single labels, fitted "
                "noise or a bare likelihood. Compare models with `evidence`, or look at `predict`. "
                "If you wrote the term, give it the method `saturated(data)`."
            )
    measurements = _measurements(model)
    enough_parameters = measurements <= model.free.sum()
    if enough_parameters and measurements <= _determined_elsewhere(model, model.start):
        return (
            "the free parameters can match any data, so nothing is left to test. "
            "Hold the signal (--fix), or use `significance`."
        )
    return None


def unsuitable_for_toys(model: Model, options: Options) -> str | None:
    """Why toys cannot test the fit, if so.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    return unsuitable(model, options) or no_toys(model)


def asymptotic(model: Model, options: Options) -> GoodnessOfFit:
    """The χ² tail of the deviance.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    fit = Deviance.of(model)
    p, lower = special.chdtrc(fit.dof, [fit.statistic, fit.statistic + ERROR_OF_Q]).tolist()
    return GoodnessOfFit(
        statistic=fit.statistic,
        dof=fit.dof,
        p=max(p, _LEAST_P),
        error=p - lower,
        bound=p < _LEAST_P,
        notes=fit.notes,
    )


def by_toys(model: Model, options: ToyCount) -> GoodnessOfFit:
    """The share of toys from the best fit whose own global fit is as bad.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    fit = Deviance.of(model)
    first = options.toys or affordable(fit.model, 0.1, 400, 10_000)
    patience = 60 if options.precision else 3
    most = options.toys or affordable(fit.model, patience, 2000, int(patience * 100_000))
    kept: list[float] = []

    def keep(batch: Batch) -> None:
        if len(kept) < _PLOTTED_TOYS:
            kept.extend(batch["deviance"][np.isfinite(batch["deviance"])].tolist())

    task = (fit.x, fit.statistic)
    precision = options.precision or PRECISION
    with Toys(options, fit.model, "Toys for the goodness of fit") as toys:
        tail = toys.p_value(_deviances, task, precision, first=first, budget=most, on_batch=keep)
    counts, edges = np.histogram(kept, 50)
    return GoodnessOfFit(
        statistic=fit.statistic,
        dof=fit.dof,
        p=tail.p,
        error=tail.error,
        bound=tail.empty,
        toy_edges=tuple(edges.tolist()),
        toy_counts=tuple(counts.tolist()),
        notes=(*fit.notes, *tail.notes(options.precision), *toys.notes),
        diagnostics=dict(toys.counts),
    )


def _deviances(
    model: Model, task: tuple[Array, float], size: int, rng: np.random.Generator
) -> dict[str, Any]:
    x, observed = task
    data = model.simulate(x, rng, size)
    fits = minimise_globally(model, data, start=x, tolerance=FIT_TOLERANCE)
    deviance = 2 * (saturated(model, data) + fits.nll - model.penalty(fits.x))
    return {"deviance": deviance, "in_tail": at_least(deviance, observed), **fit_failures(fits)}


def choose(model: Model, options: Options) -> GoodnessOfFit:
    """χ² where counts are large and no bound is near; else toys.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    if no_toys(model):
        return delegate("gof", "asymptotic", model, options, "the model gives no toys")
    fit = Deviance.of(model)
    doubt = _doubt(fit)
    if doubt is None:
        reason = "the counts are large, and no bound is near enough to matter"
        return delegate("gof", "asymptotic", model, options, reason)
    result = delegate("gof", "toys", model, options, doubt)
    chi_square = float(special.chdtrc(fit.dof, fit.statistic))
    return replace(result, diagnostics={**result.diagnostics, "asymptotic_p": chi_square})


def _doubt(fit: Deviance) -> str | None:
    """Why the deviance may not follow χ², if so."""
    model = fit.model
    if no_asimov(model):
        return "the model gives no expected data, by which to judge whether χ² holds"
    if model.discrete:
        return "the fit chooses among functions, which χ² does not allow for"
    counts = _expected_counts(fit)
    if counts.min(initial=math.inf) < _FEWEST_EVENTS:
        return f"a count is expected to be only {counts.min():.2g}, too few for χ²"
    if fit.runner_up < _RIVAL_DEVIANCE:
        return "the likelihood has several minima of similar depth, which χ² does not allow for"
    if _measurements(model) - fit.dof < _determined_elsewhere(model, fit.x):
        return "a parameter has no effect at the best fit, but has one beside it"
    # A count raises the mean deviance by 1/6ν, and a parameter near its bound by about 1/2.
    room = np.minimum(fit.x - model.low, model.high - fit.x)
    held = np.sum(model.free & (room <= 2 * np.sqrt(np.diag(ignoring_bounds(model, fit.x)))))
    shift = (np.sum(1 / (6 * counts)) + held / 2) / math.sqrt(2 * fit.dof)
    if shift > _MAX_SHIFT:
        cause = "a parameter near its bound" if held else "the many small counts"
        return f"{cause} would shift χ² by {shift:.1g} of its width"
    return None


def _expected_counts(fit: Deviance) -> Array:
    """The means of all data that are counts; for a regression of counts, their variances."""
    model = fit.model
    expected = model.expected(fit.x)
    counts = [expected.auxiliary[0, model.auxiliary.poisson]]
    for term, columns, part in zip(model.terms, model.columns, expected.parts, strict=True):
        if term.poisson_bins:
            counts.append(term.observations(part[0]))
            continue
        drawn = term.simulate(np.tile(fit.x[columns], (_TRIAL_TOYS, 1)), np.random.default_rng(0))
        if np.all(drawn == np.round(drawn)):
            counts.append(np.minimum(part[0], 2 * drawn.var(axis=0)).ravel())
    return np.concatenate(counts)
