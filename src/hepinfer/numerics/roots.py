"""Root searches that keep a bracket, and so cannot diverge.

They need only NumPy, which spares a short command the start-up cost of `scipy.optimize`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array

# A double has 53 bits. The other 11 serve a root that is 2,000 times smaller than its bracket.
FULL_PRECISION_STEPS = 64
# No double reaches 2¹⁰²⁴, so this many halvings close any bracket of whole numbers.
_WHOLE_STEPS = 1100
# False position takes under ten steps on a smooth function, and this many only beside a jump.
_FALSE_POSITION_STEPS = 200
# A smaller factor than this would throw the next guess against the far end of the bracket.
_LEAST_DAMPING = 0.1


class Bracket(NamedTuple):
    """The two sides of the place where a condition stops holding. Either may be the larger.

    Attributes
    ----------
    inside
        A number, or an array of them, at which the condition holds.
    outside
        The same, where it does not.
    """

    inside: Any
    outside: Any

    @property
    def middle(self) -> Any:
        """The point halfway between the two."""
        return (self.inside + self.outside) / 2


def bisect(
    holds: Callable[[Any], Any],
    inside: Any,
    outside: Any,
    *,
    steps: int = FULL_PRECISION_STEPS,
    is_narrow: Callable[[Bracket], bool] | None = None,
) -> Bracket:
    """Narrow one bracket, or an array of them in lockstep, by bisection.

    The condition may jump, since nothing but its truth is used.

    Parameters
    ----------
    holds
        Whether the condition holds at each of the points that it is given.
    inside, outside
        Where it is taken to hold, and not to hold. They broadcast with what ``holds`` returns.
    steps
        The most halvings. The search ends sooner when no double lies within any bracket.
    is_narrow
        Ends the search as soon as it is true of the brackets.

    Returns
    -------
    Bracket
        Plain floats if a single bracket was given.
    """
    return _halve(holds, Bracket(inside, outside), lambda ends: ends.middle, steps, is_narrow)


def least_whole(is_enough: Callable[[Any], Any], low: Any, high: Any) -> Any:
    """The least whole number in (``low``, ``high``] that is enough, for one search or an array.

    Parameters
    ----------
    is_enough
        False up to some number and true from then on. It is never asked about ``low``.
    low, high
        Whole numbers, of which the first is too small and the second is enough.
    """

    def middle(ends: Bracket) -> Any:
        return -(-ends.middle // 1)  # rounded up, so a closed bracket asks about its upper end

    return _halve(is_enough, Bracket(high, low), middle, _WHOLE_STEPS, None).inside


def _halve(
    holds: Callable[[Any], Any],
    ends: Bracket,
    middle_of: Callable[[Bracket], Any],
    steps: int,
    is_narrow: Callable[[Bracket], bool] | None,
) -> Bracket:
    for _ in range(steps):
        middle = middle_of(ends)
        is_open = (middle != ends.inside) & (middle != ends.outside)
        if not np.count_nonzero(is_open) or (is_narrow is not None and is_narrow(ends)):
            break
        held = holds(middle)
        if isinstance(held, np.ndarray) and held.ndim:
            inside = np.where(is_open & held, middle, ends.inside)
            outside = np.where(is_open & ~held, middle, ends.outside)
            ends = Bracket(inside, outside)
        elif held:
            ends = Bracket(middle, ends.outside)
        else:
            ends = Bracket(ends.inside, middle)
    return ends


def grow_bracket(
    holds: Callable[[float], Any],
    origin: float,
    step: float,
    *,
    growth: float = 4.0,
    low: float = -math.inf,
) -> Bracket:
    """Walk ever further from a point at which a condition holds, until it does not.

    Parameters
    ----------
    holds
        The condition.
    origin
        Where it is taken to hold.
    step
        The first distance from ``origin``, with the sign of the direction.
    growth
        The factor by which that distance grows.
    low
        A bound at which the walk ends. The condition may then still hold at ``outside``, as it
        may if that is infinite.
    """
    inside = origin
    outside = max(origin + step, low)
    while low < outside < math.inf and outside != inside and holds(outside):
        inside = outside
        outside = max(origin + growth * (outside - origin), low)
    return Bracket(inside, outside)


def falls_to(function: Callable[[float], float], target: float) -> float:
    """The positive value at which a decreasing function reaches a target, to full precision.

    Parameters
    ----------
    function
        Of one positive number.
    target
        A value below that of ``function`` at 0.
    """

    def is_above(value: float) -> bool:
        return function(value) > target

    return float(bisect(is_above, *grow_bracket(is_above, 0.0, 1.0)).outside)


def false_position(
    function: Callable[[float], float],
    first: tuple[float, float],
    second: tuple[float, float],
    tolerance: float,
    origin: float = 0.0,
) -> float:
    """One root of a costly, continuous function, by the Anderson-Björck method.

    That is false position in which the value at an end that stays is damped, so that both ends
    close in. Next to an infinite value it bisects.

    Parameters
    ----------
    function
        Of one number.
    first, second
        Two points on either side of the root, each with the function's value there.
    tolerance, origin
        The root is found to this share of its distance from ``origin``.
    """
    old, old_value = first
    new, new_value = second
    for _ in range(_FALSE_POSITION_STEPS):
        if math.isfinite(old_value - new_value):
            guess = new - new_value * (new - old) / (new_value - old_value)
        else:
            guess = (old + new) / 2
        if min(abs(guess - new), abs(new - old)) <= tolerance * abs(new - origin):
            break
        value = function(guess)
        if (value < 0) == (new_value < 0):
            damping = 1 - value / new_value if math.isfinite(new_value) else 0.5
            old_value *= damping if damping > _LEAST_DAMPING else 0.5
        else:
            old = new
            old_value = new_value
        new = guess
        new_value = value
    return guess


def bracketed_newton(
    function: Callable[[Array], tuple[Array, Array]],
    start: Array,
    low: Array,
    high: Array,
    *,
    steps: int,
    value_tolerance: float = 0.0,
    step_tolerance: float = 0.0,
) -> tuple[Array, Array]:
    """Newton's method for many roots at once, which bisects wherever a step leaves the bracket.

    Parameters
    ----------
    function
        The values and slopes at an array of points.
    start
        The first points.
    low, high
        Points below and above them, at which the function is negative and positive.
    steps
        The most evaluations.
    value_tolerance, step_tolerance
        The search ends when all values, or all steps, are smaller than this.

    Returns
    -------
    roots, last_steps
        Subtracting Newton's last steps from roots that have converged doubles their digits.
    """
    x = start
    step = np.zeros_like(start)
    for _ in range(steps):
        value, slope = function(x)
        with np.errstate(all="ignore"):
            step = value / slope
        if (np.abs(value) < value_tolerance).all() or (np.abs(step) < step_tolerance).all():
            break
        low = np.where(value < 0, x, low)
        high = np.where(value > 0, x, high)
        x = x - step
        x = np.where((low <= x) & (x <= high), x, (low + high) / 2)
    return x, step
