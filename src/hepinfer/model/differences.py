"""Finite differences of a log-likelihood whose parameters may have any units."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array

Batched = Callable[[Array], Array]

# Each try can rescale a step by decades, so these reach far from any first guess.
_TRIES = 10


class Differences(NamedTuple):
    """A function's value at K points, and along each parameter its derivatives and step.

    A step's sign points away from any nearby edge of the function's domain.
    """

    value: Array
    first: Array
    second: Array
    steps: Array


@np.errstate(all="ignore")
def along_axes(function: Batched, x: Array, guess: Array, *, wide: bool = False) -> Differences:
    """Central differences, in steps that are tuned from a ``guess`` at each point.

    A step is right when the second difference is far above rounding and still far below 1, so
    that it is a small part of the parameter's error. A ``wide`` step is about that error.
    """
    value = function(x)
    size = np.maximum(np.abs(value), 1.0)
    bend_wanted = 1e-6 * np.sqrt(size)
    rise_allowed = np.maximum(0.1, 1e-3 * size)
    leeway = 4.0
    if wide:
        bend_wanted = np.ones_like(size)
        rise_allowed = np.ones_like(size)
        leeway = 1.2
    first, second, steps = np.empty((3, *x.shape))
    for column, at in enumerate(x.T):
        step, short, long = (np.full(len(x), size) for size in (guess[column], 0.0, np.inf))
        for _ in range(_TRIES):
            step = (at + np.maximum(step, 1e-14 * np.abs(at))) - at
            rise, bend, side = _stencil(function, x, value, column, step)
            excess = np.maximum(np.sqrt(np.abs(bend) / bend_wanted), np.abs(rise) / rise_allowed)
            excess = np.clip(np.where(np.isfinite(excess), excess, 100.0), 1e-3, 1e4)
            # A step that leaps from a flat stretch into a wall says nothing about this point.
            kept = (excess <= leeway) | (short == 0)
            first[kept, column] = (rise / step)[kept]
            second[kept, column] = (bend / step**2)[kept]
            steps[kept, column] = np.where(side < 0, -step, step)[kept]
            wrong = np.isfinite(value) & ((excess < 1 / leeway) | (excess > leeway))
            if not wrong.any():
                break
            short = np.where(wrong & (excess < 1), step, short)
            long = np.where(wrong & (excess > 1), step, long)
            between = (short < step / excess) & (step / excess < long)
            step = np.where(wrong, np.where(between, step / excess, np.sqrt(short * long)), step)
    return Differences(value, first, second, steps)


@np.errstate(all="ignore")
def across_kinks(function: Batched, x: Array, guess: Array, moving: Array) -> Differences:
    """`along_axes` at one maximum, in wide steps if a ``moving`` parameter sits on a kink.

    An absolute value or a linear interpolation has no second derivative there: the difference
    grows as the step shrinks, and would give an error that is far too small. Between two kinks
    it vanishes, and the error would be far too large.
    """
    fine = along_axes(function, x, guess)
    for column in np.flatnonzero(moving).tolist():
        step = 5 * np.abs(fine.steps[:, column])
        second = fine.second[:, column]
        _, bend, side = _stencil(function, x, fine.value, column, step)
        flat = abs(bend[0]) < 1e-7
        if not side[0] and (flat or abs(bend - second * step**2)[0] > 0.05 * abs(bend[0])):
            return along_axes(function, x, np.abs(fine.steps[0]), wide=True)
    return fine


def _stencil(
    function: Batched, x: Array, value: Array, column: int, step: Array
) -> tuple[Array, Array, Array]:
    """The first and second difference, and the side (0 for both) from which they were taken."""
    shift = np.zeros_like(x)
    shift[:, column] = step
    above = function(x + shift)
    below = function(x - shift)
    side = 1.0 * np.isfinite(above) - np.isfinite(below)
    rise = (above - below) / 2
    bend = (above - value) + (below - value)
    if side.any():
        near = np.where(side > 0, above, below) - value
        far = function(x + 2 * side[:, None] * shift) - value
        rise = np.where(side, side * (2 * near - far / 2), rise)
        bend = np.where(side, far - 2 * near, bend)
    return rise, bend, side


@np.errstate(all="ignore")
def second_derivatives(function: Batched, x: Array, found: Differences) -> Array:
    """The whole matrix, shape (K, p, p), in the steps of `along_axes`."""
    value, first, second, steps = found
    matrix = second[:, :, None] * np.eye(x.shape[1])
    for i, j in itertools.combinations(range(x.shape[1]), 2):
        shift = np.zeros_like(x)
        shift[:, [i, j]] = steps[:, [i, j]]
        linear = (first * shift)[:, [i, j]].sum(axis=1)
        square = (second * shift**2)[:, [i, j]].sum(axis=1) / 2
        ahead = function(x + shift) - value - linear - square
        behind = function(x - shift) - value + linear - square
        mixed = np.where(np.isfinite(ahead + behind), (ahead + behind) / 2, np.fmax(ahead, behind))
        matrix[:, i, j] = matrix[:, j, i] = mixed / (steps[:, i] * steps[:, j])
    return matrix
