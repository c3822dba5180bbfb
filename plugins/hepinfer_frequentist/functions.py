"""The answers that rest on one covariance matrix, for models that may choose among functions."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting import branch, label
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import Profile, best_fit, local_minima
from hepinfer.model.model import Model
from hepinfer.normal import sigmas
from hepinfer.results import Estimate, Fit, FunctionFit
from hepinfer_frequentist import fit as plain
from hepinfer_frequentist.options import FitOptions


def fit(model: Model, options: FitOptions) -> Fit:
    """The best fit. With a choice, the error of each parameter of interest is the envelope's.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if not model.discrete:
        return plain.fit(model, options)
    if options.contour:
        raise InputError(
            "The region of an envelope of functions has corners, and can have several pieces. "
            f"Use `scan`, or pick a function (--fix {model.discrete[0]}=FUNCTION)."
        )
    visible = plain.outside_vetoes(model)
    x = best_fit(visible).x[0]
    result = plain.fit(branch(visible, x), options.model_copy(update={"minos": ()}))
    parameters = dict(result.parameters)
    of_interest = [name for name in model.spec.pois if not parameters[name].fixed]
    for name in of_interest if result.valid else ():
        parameters[name] = _from_envelope(Profile(visible, name=name), parameters[name])
    for name in options.minos:
        ends = _distances(Profile(visible, name=name), sigmas(options.cl) ** 2)
        parameters[name] = replace(parameters[name], minos=ends)
    note = f"The best function is {label(model, x)}."
    if of_interest:
        note += f" The error of {', '.join(of_interest)} is from the envelope of all functions."
    note += " Other HESSE errors and the correlations are for the best function alone."
    functions = _functions(visible)
    return replace(result, parameters=parameters, functions=functions, notes=(*result.notes, note))


def _distances(profile: Profile, level: float) -> tuple[float, float]:
    """From the estimate to the outermost places where the profile reaches ``level``."""
    low = profile.crossing(level, -1)
    high = profile.crossing(level, +1)
    return low - profile.estimate, high - profile.estimate


def _from_envelope(profile: Profile, estimate: Estimate) -> Estimate:
    """The estimate with the mean of the envelope's two errors, or the one that no bound cuts."""
    distances = _distances(profile, 1.0)
    room = [bound - profile.estimate for bound in profile.bounds]
    uncut = [abs(each) for each, most in zip(distances, room, strict=True) if each != most]
    error = float(np.mean(uncut)) if uncut else estimate.error
    # Beside a bound, the one side that is left can be narrower than the curvature says.
    if len(uncut) == 1:
        error = max(error, estimate.error)
    return replace(estimate, error=error, minos=distances)


def _functions(model: Model) -> tuple[FunctionFit, ...]:
    """The best fit with each function of each choice, with any other choices profiled."""
    minima = local_minima(model)
    found = []
    for name in model.discrete:
        column = model.index(name)
        for k, function in enumerate(model.parameters[column].choices):
            starts = np.vstack([minima.x[:1], minima.x[minima.x[:, column] == k][:1]])
            best = minimise(model, fix={name: float(k)}, start=starts).lowest()
            is_known = model.spec.pois and math.isfinite(best.nll[0])
            found.append(
                FunctionFit(
                    index=name,
                    function=function,
                    rise=round(max(2 * float(best.nll[0] - minima.nll[0]), 0.0), 6),
                    penalty=2 * float(model.penalties[name][k]),
                    estimate=float(best.x[0, model.index(model.poi)]) if is_known else None,
                )
            )
    return tuple(found)


def _with_best_function(model: Model, run: Any, options: Any, meaning: str) -> Any:
    if not model.discrete:
        return run(model, options)
    visible = plain.outside_vetoes(model)
    x = best_fit(visible).x[0]
    result = run(branch(visible, x), options)
    note = f"This is for the best function, {label(model, x)}. {meaning}"
    return replace(result, notes=(*result.notes, note))


def yields(model: Model, options: Any) -> Any:
    """The yields, with the best functions of any choice.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    from hepinfer_frequentist.yields import yields as run

    return _with_best_function(model, run, options, "The uncertainties leave out that choice.")


def impacts(model: Model, options: Any) -> Any:
    """The impacts with the best functions. What the envelope adds is a group of its own.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    from hepinfer_frequentist.impacts import impacts as run

    meaning = "Only the total error and the group 'choice of function' come from the envelope."
    result = _with_best_function(model, run, options, meaning)
    if not model.discrete:
        return result
    profile = Profile(plain.outside_vetoes(model))
    estimate = _from_envelope(profile, Estimate(value=result.estimate, error=result.total))
    added = math.sqrt(max(estimate.error**2 - result.total**2, 0.0))
    return replace(
        result,
        total=math.hypot(result.total, added),
        systematic=math.hypot(result.systematic, added),
        groups={**result.groups, "choice of function": added},
    )
