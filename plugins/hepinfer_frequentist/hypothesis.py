"""What all tests of a signal share: when they apply, and how their answers are stated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.normal import z_of_log_tail
from hepinfer.plugin import Options
from hepinfer.results import Interval, Significance

if TYPE_CHECKING:
    from hepinfer.fitting.profile import Piece, Profile


def mass_floats(model: Model, options: Options) -> str | None:
    """Why a method for a fixed mass does not apply, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if not model.floating:
        return None
    name = model.floating[0]
    return f"{name!r} floats. Hold it (--mass, or --fix {name}=VALUE), or use `search`."


def untestable(model: Model, options: Options) -> str | None:
    """Why no test of the signal strength can be made, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    index = model.index(model.poi)
    if not model.free[index]:
        return f"{model.poi!r} is fixed. Free it, or choose another (--poi)."
    if not model.low[index] <= 0 < model.high[index]:
        return f"the range of {model.poi!r} does not reach from 0 upwards. Widen it with --range."
    return mass_floats(model, options)


def no_asimov(model: Model) -> str | None:
    """Why the model has no expected data, if so.

    Parameters
    ----------
    model
        The model, with the observed data.
    """
    try:
        model.expected(model.start)
    except InputError:
        return "the model defines no expected data. Give it `expected`, or use --method bayes."
    return None


def no_toys(model: Model, options: Options | None = None) -> str | None:
    """Why the model gives no toys, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    if not model.spec.main_is_templates:
        try:
            model.simulate(model.start, np.random.default_rng(0))
        except InputError as error:
            return f"{str(error)[0].lower()}{str(error)[1:]}"
    return None


def unsuitable_for_toys(model: Model, options: Options) -> str | None:
    """Why toys cannot test the signal strength, if so.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    return untestable(model, options) or no_toys(model)


def tested_range(model: Model, *, signed: bool = False) -> Model:
    """The model with its signal bounded by 0 alone, as one-sided tests need, or not at all.

    A non-linear parameter keeps its other bounds, as the model may mean nothing beyond them.

    Parameters
    ----------
    model
        The model, with the observed data.
    signed
        Whether the signal may be negative.
    """
    index = model.index(model.poi)
    bounds = (-math.inf if signed else 0.0, math.inf)
    if model.poi in model.nonlinear:
        low = float(model.low[index]) if signed and model.low[index] < 0 else bounds[0]
        bounds = (low, float(model.high[index]))
    if (model.low[index], model.high[index]) == bounds:  # what its fits have taught is kept
        return model
    return model.with_parameters(range={model.poi: bounds})


def beyond_range(model: Model, limit: float) -> tuple[str, ...]:
    """A note if the limit lies above the range that the user gave.

    Parameters
    ----------
    model, limit
        The model as the user gave it, and its limit.
    """
    high = model.high[model.index(model.poi)]
    if limit < high:
        return ()
    if limit == high:
        return (f"The data do not exclude the bound {model.poi} = {high:g}.",)
    return (f"The limit is above the bound {model.poi} = {high:g}: no allowed value is excluded.",)


def bound_notes(model: Model, *ends: float) -> tuple[str, ...]:
    """A note for each end of an interval that is a bound of the parameter.

    Parameters
    ----------
    model
        The model, with the observed data.
    *ends
        The ends of the interval.
    """
    index = model.index(model.poi)
    stopped = [end for end in ends if end in (model.low[index], model.high[index])]
    return tuple(f"The interval stops at the bound {model.poi} = {end:g}." for end in stopped)


def interval_of(
    profile: Profile,
    cl: float,
    pieces: Sequence[Piece],
    error: float,
    notes: Sequence[str] = (),
    **more: Any,
) -> Interval:
    """The result for the accepted ``pieces`` of a profile's parameter.

    Parameters
    ----------
    profile, cl
        The profile of the data, and the confidence level.
    pieces, error
        The accepted ranges, rising, and the numerical error of their ends.
    notes, **more
        Further notes and fields of the result.
    """
    low = pieces[0][0]
    high = pieces[-1][1]
    return Interval(
        poi=profile.name,
        cl=cl,
        low=low,
        high=high,
        intervals=tuple(pieces),
        error=error,
        estimate=profile.estimate,
        notes=(*bound_notes(profile.model, low, high), *notes),
        **more,
    )


def empty_interval(model: Model) -> NoAnswerError:
    """The error for a central belt that accepts nothing.

    Parameters
    ----------
    model
        The model, with the observed data.
    """
    return NoAnswerError(
        f"The central interval is empty: the data lie outside the belt of every allowed "
        f"{model.poi!r}. Use --method feldman-cousins, which is never empty."
    )


def significance_of(
    model: Model, log_p: float, relative_error: float, *, signed: bool, **more: Any
) -> Significance:
    """The result for a p-value. Unless ``signed``, Z stops at 0.

    Parameters
    ----------
    model
        The model, with the observed data.
    log_p, relative_error
        ln p, and the error of p over p.
    signed
        Whether a deficit has a negative Z.
    **more
        Further fields of the result.
    """
    z = z_of_log_tail(log_p)
    p = math.exp(log_p)
    return Significance(
        poi=model.poi,
        z=z if signed else max(0.0, z),
        p=p,
        log_p=log_p + 0.0,
        error=relative_error * p,
        **more,
    )
