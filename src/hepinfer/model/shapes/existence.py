"""Refuses fits of shapes whose result comes from an artificial limit and not from the data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln

from hepinfer.errors import NoAnswerError
from hepinfer.model.shapes.spectrum import Component, evaluate
from hepinfer.model.specification import names_in
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.shapes.likelihood import ShapeTerm

# How many times its yield with steep tails a peak may have, if its tails are fitted.
MAX_INFLATION = 2.0
# The same if a tail's index ends on its lower bound, which then decides the yield.
MAX_INFLATION_AT_BOUND = 1.05
# The logarithm of the largest double is 709, and digits are lost below −708.
MAX_LEVEL = 690.0
# A function whose logarithm is within this of 0 at the fit has no habit of running away.
HARMLESS_LEVEL = 30.0
# Intervals and tests take a fit this many σ from the best one.
REACH = 5.0
# A peak is a spike if all of these hold. Its lower bound is below this share of the range.
UNBOUNDED_WIDTH = 2e-5
# It has narrowed to this share of its start.
SPIKE_WIDTH = 0.25
# It holds fewer events than this.
SPIKE_EVENTS = 10.0
# Chance gives such a cluster at least this often.
SPIKE_CHANCE = 1e-4


def check_maximum(term: ShapeTerm, x: Array, data: Array, movable: Array) -> None:
    """Raise `NoAnswerError` if a tail's bound or an overflow has decided the fit.

    Parameters
    ----------
    term, x, data
        The channel, its parameters at the fit, and the one data set.
    movable
        Which of the parameters the fit was free to move.
    """
    values = dict(zip(term.names, x[:, None, None], strict=True))
    free = [name for name, moves in zip(term.names, movable, strict=True) if moves]
    for component in term.spectrum.components:
        place = f"{component.name!r} in channel {term.spectrum.name!r}"
        inflation = undue_inflation(component, term.spectrum.span, values, free)
        if inflation:
            raise NoAnswerError(
                f"The fitted tail of {place} falls so slowly that the yield is {inflation:.3g} "
                "times that of the peak in the range: the rest lies outside, where no data "
                "check it. Give the sample 'yield_in_range: true', or fix the tail's n."
            )
        if component.shape.can_overflow and _nears_overflow(term, component, x, data, movable):
            raise NoAnswerError(
                f"The function of {place} overflows or underflows at or near the fit. Measure x "
                "from the middle of the range, as in exp(a*(x - x0)), or write it as a 'formula', "
                "which cannot overflow."
            )


@np.errstate(all="ignore")
def spikes(term: ShapeTerm, events: float, x: Array, start: Array, low: Array) -> Array:
    """At which of K points a peak has shrunk onto chance neighbours among single events.

    On one event it would gain without end.

    Parameters
    ----------
    term, events
        The channel, and the number of its events.
    x, start, low
        The points, and the parameters' start values and lower bounds.
    """
    points = np.vstack([x, start, low])
    values = dict(zip(term.names, points.T[:, :, None], strict=True))
    length = np.ptp(term.spectrum.span)
    found = np.zeros(len(x), dtype=bool)
    for peak in term.spectrum.components:
        if not (peak.shape.peak and names_in(peak.arguments[1])):
            continue
        widths = evaluate(peak.arguments[1], values, len(points))[0][:, 0]
        widths, (first, least) = np.split(widths, [len(x)])
        held = evaluate(peak.size, values, len(points))[0][: len(x), 0]
        neighbours = 4 * widths * events / length  # those expected within ±2 widths
        log_chance = np.log(events) + (held - 1) * np.log(neighbours) - gammaln(np.fmax(held, 1))
        is_narrow = (least < UNBOUNDED_WIDTH * length) & (widths < SPIKE_WIDTH * first)
        is_few = (held > 0) & (held < SPIKE_EVENTS)
        found |= is_narrow & is_few & (log_chance > np.log(SPIKE_CHANCE))
    return found


def undue_inflation(
    component: Component,
    span: tuple[float, float],
    values: Mapping[str, Array],
    free: Collection[str],
) -> float | None:
    """By what factor fitted tails outside the range raise a peak's yield, if by too much.

    Parameters
    ----------
    component, span
        The sample, and the channel's range.
    values, free
        The (1, 1) value of each parameter, and the names of those that were fitted.
    """
    shape = component.shape
    fitted = [slot for slot in shape.tail_slots if names_in(component.arguments[slot])]
    if not fitted or not shape.normalised or evaluate(component.size, values, 1)[0].item() == 0:
        return None
    arguments = component.arguments_at(values, 1)
    steep = list(arguments)
    allowed = np.inf
    for slot in fitted:
        steep[slot] = np.full((1, 1), shape.slots[slot].high)
        if arguments[slot].item() <= shape.slots[slot].low * (1 + 1e-6):
            arguments[slot] = np.full((1, 1), shape.slots[slot].low)
            allowed = MAX_INFLATION_AT_BOUND
        elif any(name in free for name in names_in(component.arguments[slot])):
            allowed = min(allowed, MAX_INFLATION)
    edges = np.array(span)
    inflation = (shape.areas(edges, steep) / shape.areas(edges, arguments)).item()
    return inflation if inflation > allowed else None


@np.errstate(all="ignore")
def _nears_overflow(
    term: ShapeTerm, component: Component, x: Array, data: Array, movable: Array
) -> bool:
    """Whether the logarithm of a function's highest value is within reach of a double's limits."""
    at = term.spectrum.allowed_near(np.linspace(*term.spectrum.span, 203)[None, 1:-1])

    def levels(points: Array) -> Array:
        values = dict(zip(term.names, points.T[:, :, None], strict=True))
        heights = component.shape.values(at, component.arguments_at(values, len(points)))
        return np.log(np.abs(heights).max(axis=1))

    level = abs(levels(x[None])[0])
    if not HARMLESS_LEVEL < level < np.inf:
        return False
    if level > MAX_LEVEL:
        return True
    matrix = term.curvature(x[None], data)[2][0]
    moved = np.flatnonzero(movable & (np.diag(matrix) > 0))
    widths = np.diag(matrix)[moved] ** -0.5
    step = 1e-3  # in σ
    slopes = (levels(x + step * widths[:, None] * np.eye(len(x))[moved]) - levels(x[None])) / step
    correlations = matrix[np.ix_(moved, moved)] * widths * widths[:, None]
    error = np.sqrt(slopes @ np.linalg.pinv(correlations, hermitian=True) @ slopes)
    return bool(level + REACH * error > MAX_LEVEL)
