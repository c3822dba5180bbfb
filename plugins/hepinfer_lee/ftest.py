"""The F-test for the degree of a background function, by the likelihood ratio."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.profile import best_fit
from hepinfer.model.model import Model
from hepinfer.model.specification import ShapeSample
from hepinfer.numerics import Array
from hepinfer.plugin import answer, unsuitable
from hepinfer.results import Degree, FTest
from hepinfer.toys import FIT_TOLERANCE, Toys, at_least, fit_failures
from hepinfer_lee.functions import ALL_FAMILIES, backgrounds, with_functions
from hepinfer_lee.options import FTestOptions

# With so many events for each coefficient in every part of the range, χ² is good to a few percent.
ENOUGH_EVENTS = 10.0
# In errors: a coefficient nearer to its bound than this makes the statistic smaller than χ².
CLEAR_OF_BOUND = 3.0
# The relative error of a p-value from toys, unless one is asked for: ±0.005 at the threshold.
PRECISION = 0.1
FIRST_TOYS = 200  # enough for a p-value far above the threshold
MAX_TOYS = 2000  # gives the threshold that precision, and shows any smaller p to be below it
# A degree whose goodness of fit is below this is passed over, even if the next is no better.
POOR_FIT_P = 0.01
GOF_TOYS = 1000  # they tell a poor fit from that threshold, which is all that is needed


def ftest(model: Model, options: FTestOptions) -> FTest:
    """The lowest degree that fits, and that the next one does not improve on significantly.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    channel, sample = _background(model, options)
    own = sample.density.kind
    family = options.family or (own if own in ALL_FAMILIES else "bernstein")
    if family not in ALL_FAMILIES:
        raise InputError(f"There is no family {family!r}. {nearest(family, ALL_FAMILIES)}")
    notes = []
    if model.floating:
        x = best_fit(model).x[0]
        position = {name: float(x[model.index(name)]) for name in model.floating}
        model = model.with_parameters(fix=position)
        where = ", ".join(f"{name} = {value:.4g}" for name, value in position.items())
        notes.append(f"The signal is fitted too, at {where}, where it fits best.")
    degrees = range(options.max_degree + 2)
    models = (with_functions(model, [(family, degree)], channel) for degree in degrees)
    lower = next(models)
    rows = []
    chosen = None
    for degree, higher in enumerate(models):
        rows.append(_tested(degree, lower, higher, channel, options))
        fits = rows[-1].gof is None or rows[-1].gof > POOR_FIT_P
        if chosen is None and fits and rows[-1].p > options.threshold:
            chosen = degree
        elif chosen is not None:  # one more is shown, since a symmetric spectrum skips a degree
            if rows[-1].p <= options.threshold:
                notes.append(f"Degree {degree + 1} improves on {degree}. Consider it too.")
            break
        lower = higher
    return FTest(
        channel=channel,
        family=family,
        threshold=options.threshold,
        degree=chosen,
        degrees=tuple(rows),
        notes=tuple(notes),
    )


def _background(model: Model, options: FTestOptions) -> tuple[str, ShapeSample]:
    found = backgrounds(model)
    if not found:
        raise InputError("The model has no background shape with free parameters. Give it one.")
    name = options.channel or next(iter(found))
    if options.channel is None and len(found) > 1:
        raise InputError(f"Say whose background to test: --channel {' or '.join(found)}.")
    if name not in found:
        raise InputError(f"No channel {name!r} has a background shape. {nearest(name, found)}")
    return name, found[name]


def _tested(
    degree: int, lower: Model, higher: Model, channel: str, options: FTestOptions
) -> Degree:
    first = best_fit(lower)
    second = best_fit(higher)
    gain = max(2 * float(first.nll[0] - second.nll[0]), 0.0)
    p = math.erfc(math.sqrt(gain / 2))
    error = 0.0
    bound = False
    coefficients = [name for name in higher.names if name not in lower.names]
    by_toys = bool(options.toys) or not _is_regular(higher, second, channel, coefficients)
    if by_toys:
        shared = (lower, first.x[0], higher, second.x[0])
        sizes: dict[str, Any] = {
            "first": options.toys or FIRST_TOYS,
            "budget": options.toys or MAX_TOYS,
        }
        with Toys(options, shared, f"Degree {degree}", batch_size=FIRST_TOYS) as toys:
            tail = toys.p_value(_gains, gain, options.precision or PRECISION, **sizes)
        p = tail.p
        error = tail.error
        bound = tail.empty
    gof = None
    if unsuitable("gof", "toys", lower, options) is None:
        gof = answer("gof", lower, "toys", toys=GOF_TOYS, seed=options.seed, workers=1)
    return Degree(
        degree=degree,
        twice_nll=2 * float(first.nll[0]),
        gain=gain,
        p=p,
        error=error,
        bound=bound,
        by_toys=by_toys,
        gof=gof.p if gof else None,
        gof_bound=gof.bound if gof else False,
        gof_error=gof.error if gof else None,
    )


def _is_regular(model: Model, fit: Minima, channel: str, coefficients: list[str]) -> bool:
    """Whether Wilks's theorem holds: many events everywhere, and no coefficient near a bound."""
    x = fit.x[0]
    own = [model.index(name) for name in coefficients]
    information = model.fisher(x)[0][np.ix_(own, own)]
    errors = np.sqrt(np.abs(np.diag(np.linalg.pinv(information, hermitian=True))))
    room = np.minimum(x - model.low, model.high - x)[own]
    counts = next(c.observed for c in model.in_bins().spec.shape_channels if c.name == channel)
    parts = np.array_split(counts, len(coefficients) + 1)
    return bool((room > CLEAR_OF_BOUND * errors).all() and min(map(np.sum, parts)) >= ENOUGH_EVENTS)


def _gains(
    shared: tuple[Model, Array, Model, Array], observed: float, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    lower, truth, higher, start = shared
    data = lower.simulate(truth, rng, size)
    first = minimise(lower, data, start=truth, tolerance=FIT_TOLERANCE)
    second = minimise(higher, data, start=start, tolerance=FIT_TOLERANCE)
    gains = np.maximum(2 * (first.nll - second.nll), 0.0)
    return {"in_tail": at_least(gains, observed), **fit_failures(first, second)}
