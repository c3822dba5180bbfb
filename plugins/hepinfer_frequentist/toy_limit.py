"""CLs limits from toys: the observed limit, the curve of CLs, and the result."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from hepinfer.fitting.profile import Piece, regions
from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.results import ClsCurve, Limit
from hepinfer.toys import Batch, Toys
from hepinfer_frequentist.asymptotic import check_possible, unless_simple
from hepinfer_frequentist.cls_toys import ClsToys, log_cls
from hepinfer_frequentist.curves import CURVE_POINTS, cls_between
from hepinfer_frequentist.hypothesis import beyond_range, tested_range
from hepinfer_frequentist.interpolation import between_nodes
from hepinfer_frequentist.inversion import NEAREST_END, Crossings, Inversion, find_end, imprecise
from hepinfer_frequentist.options import BandOptions
from hepinfer_frequentist.resampling import is_above
from hepinfer_frequentist.toy_bands import Bands, expected_limits, expected_log_cls
from hepinfer_frequentist.toys import signed_t

# CLs at the best fit is about 1/2 or more, so above this level the best fit is surely allowed.
BEST_FIT_ALLOWED_ABOVE = 0.75
# A curve that rises again is sampled at so many signals, in groups that share their toys.
CURVE_NODES = 24
CURVE_GROUPS = 6  # the weights of one group serve only nearby signals
# The curve goes on to this multiple of the limit, so that a plot shows the crossing.
CURVE_MARGIN = 1.1


def limit(model: Model, options: BandOptions) -> Limit:
    """The CLs limit and its expected bands.

    Parameters
    ----------
    model
        The model, with the observed data.
    options
        The level, the precision, and whether the bands are wanted.
    """
    with Toys(options, tested_range(model), "Toys for the limit") as toys:
        test = ClsToys(toys, options)
        allowed, ends = _allowed(test)
        bands = expected_limits(test) if options.expected else None
        curve = _curve(test, bands, allowed) if bands else None
    value = allowed[-1][1]
    error = max((float(end.errors[0]) for end in ends), default=0.0)
    check_possible(test.profile, value + 3 * error)
    result = Limit(
        poi=model.poi,
        cl=options.cl,
        limit=value,
        intervals=unless_simple(allowed),
        error=error,
        notes=(*beyond_range(model, value), *imprecise(*ends), *toys.notes),
        diagnostics={"best_fit": test.profile.estimate, **toys.counts},
    )
    if bands is None:
        return result
    order = np.argsort(bands.limits)  # near no events, two bands can cross
    return replace(
        result,
        expected=tuple(bands.limits[order].tolist()),
        expected_errors=tuple(bands.errors[order].tolist()),
        expected_from="post-fit toys",
        cls=curve,
    )


def _allowed(test: ClsToys) -> tuple[list[Piece], list[Crossings]]:
    """The signals that are not excluded, and the searches for their ends."""
    surely_allowed = test.profile.estimate if test.cl > BEST_FIT_ALLOWED_ABOVE else 0.0
    searches = []

    def allows(value: float) -> bool:
        return value == surely_allowed or _allows(test, value)

    def end(origin: float, stop: float) -> float:
        if origin == surely_allowed and stop <= surely_allowed:
            return 0.0
        if origin == stop or (stop == test.top and _allows(test, stop)):
            return stop
        crossing = _end(test, origin, stop)
        searches.append(crossing)
        return origin + math.copysign(float(crossing.distances[0]), stop - origin)

    marks = [surely_allowed, *test.guide.landmarks]
    return regions(marks, test.profile.bounds, allows, end), searches


def _allows(test: ClsToys, value: float) -> bool:
    """Whether the observed CLs at one signal is above the level."""
    if math.isinf(value) or test.guide.far_excluded(value):
        return False
    values = np.array([value, value])
    (is_allowed,) = is_above(
        test.level,
        lambda size: test.draw_observed(values, size, value),
        lambda sample: _observed_log_cls(test, values, sample)[:, :, 0],
        test.pilot,
    )
    return bool(is_allowed)


def _end(test: ClsToys, origin: float, stop: float) -> Crossings:
    """How far signals stay allowed from ``origin`` towards ``stop``."""
    side = math.copysign(1, stop - origin)
    guess = test.guide.distance(origin, stop)
    inversion = Inversion(
        name=test.model.poi,
        draw=lambda distances, size: test.draw_observed(origin + side * distances, size, origin),
        log_p=lambda distances, sample: _observed_log_cls(test, origin + side * distances, sample),
        level=test.level,
        tolerance=lambda distances: test.precision * (origin + side * distances),
        bound=abs(stop - origin),
        min_distance=NEAREST_END * guess if origin > test.profile.estimate else 0.0,
    )

    def observed(distance: float) -> float:
        return signed_t(test.profile, origin + side * distance)

    return find_end(inversion, observed, guess, test.pilot)


def _observed_log_cls(test: ClsToys, values: Array, sample: Batch) -> Array:
    """ln CLs between two signals, with shape (resamplings, 1, places)."""
    places = between_nodes(sample, [signed_t(test.profile, value) for value in values])
    return np.column_stack([log_cls(sample, *place) for place in places])[:, None]


def _curve(test: ClsToys, bands: Bands, allowed: list[Piece]) -> ClsCurve:
    """CLs for a plot, from where the bands were tested and the ends of the allowed signals."""
    rounds = list(bands.rounds)
    observed_limit = allowed[-1][1]
    last_nodes = [nodes[-1] for nodes, _ in rounds]
    top = min(max(CURVE_MARGIN * observed_limit, *bands.limits, *last_nodes), test.top)
    rises_again = bool(test.guide.landmarks)
    if rises_again or not rounds:
        grid = np.union1d(np.linspace(0, top, CURVE_NODES + 1)[1:], test.guide.landmarks)
        for group in np.array_split(grid[grid <= top], CURVE_GROUPS):
            rounds.append((group, test.draw_expected(group, test.pilot, 0.0)))
    nodes = np.concatenate([group for group, _ in rounds])
    expected = np.hstack([expected_log_cls(sample)[0] for _, sample in rounds])
    observed = np.concatenate([_observed_at_nodes(test, *each) for each in rounds])

    # Far beyond its limit, the observed tail may hold none of these toys.
    known = np.isfinite(observed)
    ends = np.array([end for end in np.ravel(allowed) if 0 < end < test.top])
    places = np.concatenate([[0.0], ends, nodes[known]])
    depths = np.concatenate([[0.0], np.full(len(ends), -math.log1p(-test.cl)), -observed[known]])
    values = np.union1d(np.linspace(0, top, CURVE_POINTS), ends[ends < observed_limit])
    rows = [
        cls_between(values, np.append(0, nodes), np.append(0, -row), falling=not rises_again)
        for row in expected
    ]
    return ClsCurve(
        values=tuple(values.tolist()),
        observed=cls_between(values, places, depths, falling=not rises_again),
        expected=tuple(zip(*rows, strict=True)),
    )


def _observed_at_nodes(test: ClsToys, nodes: Array, sample: Batch) -> Array:
    """The observed ln CLs at the signals at which some toys were tested."""
    found = np.empty(len(nodes))
    for column, value in enumerate(nodes):
        t = sample["t"][:, column]
        log_weight = sample["log_weight"][:, column]
        found[column] = log_cls(sample, t, log_weight, signed_t(test.profile, value))[0]
    return found
