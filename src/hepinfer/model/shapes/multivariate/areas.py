"""Checked normalisations: over several variables, and as a function of other columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.polynomial import chebyshev, legendre

from hepinfer.model.shapes.windows import Windows
from hepinfer.numerics.arrays import Array

Columns = Mapping[str, Array]
"""Values by name. The first axis of each has length 1 or K, and all broadcast together."""

Integrand = Callable[[Array, Sequence[Array]], tuple[Array, Array]]
"""For some rows and (1, N) coordinates: the stack of a function and its derivatives, divided by
exp(scale), and that (rows, 1) scale."""

# One panel with this many nodes integrates a Gaussian over ±5σ to all digits.
ORDER = 32
# A Gauss rule is exact to twice the degree of the polynomial through its nodes. So if the last
# coefficients of that are this share of the integral, its error is near the square of this.
_SMOOTH = 1e-6
# The nodes that are evaluated at once, which bounds the memory.
_BATCH_NODES = 2**17
# A column with no more values than this, such as a flavour tag, is taken value by value.
MOST_LEVELS = 8
# So many entries are enough to show that a column is continuous.
_GLANCE = 64
# The error allowed in an interpolated ln(area). It is multiplied by the number of events.
_INTERPOLATION_ERROR = 1e-10
# The same far from the best fit, where a longer series would only slow a scan.
_FAR_ERROR = 1e-6
# The first suits a resolution well inside the range, and the others one that reaches its ends.
_DEGREES = (16, 48, 192)


@functools.cache
def _checked_rule() -> tuple[Array, Array, Array]:
    """Nodes and weights on [0, 1], and the matrix that gives the last Legendre coefficients."""
    nodes, weights = legendre.leggauss(ORDER)
    last = np.linalg.inv(legendre.legvander(nodes, ORDER - 1))[-2:]
    return (1 + nodes) / 2, weights / 2, last.T


def tensor_areas(
    integrand: Integrand, windows: Sequence[Windows], rows: Array, outputs: int, most_nodes: int
) -> tuple[Array, Array]:
    """Integrals by products of Gauss rules, whose panels are halved along any axis that fails.

    Parameters
    ----------
    integrand, windows
        The function, and the intervals of each of its variables.
    rows, outputs
        The rows to integrate, and the height of the integrand's stack.
    most_nodes
        The size of the largest rule to try.

    Returns
    -------
    logs, resolved
        The stack of ln(area) and its derivatives, and the rows whose check has passed.
    """
    logs = np.full((outputs, len(rows)), np.nan)
    resolved = np.zeros(len(rows), dtype=bool)
    panels = np.ones(len(windows), dtype=int)
    intervals = math.prod(len(each.low) for each in windows)
    while not resolved.all():
        size = intervals * math.prod(ORDER * panels)
        if size > most_nodes:
            break
        pending = np.flatnonzero(~resolved)
        rough_axes = np.zeros(len(windows), dtype=bool)
        for part in np.array_split(
            pending, min(len(pending), 1 + len(pending) * size // _BATCH_NODES)
        ):
            found, rough = _by_one_rule(integrand, windows, panels, rows[part])
            passed = ~rough.any(axis=0)
            logs[:, part[passed]] = found[:, passed]
            resolved[part] = passed
            rough_axes |= rough.any(axis=1)
        panels[rough_axes] *= 2
    return logs, resolved


def _by_one_rule(
    integrand: Integrand, windows: Sequence[Windows], panels: Array, rows: Array
) -> tuple[Array, Array]:
    """The stack of ln(area), and for each axis the rows that need more panels along it."""
    places, weights, last = _checked_rule()
    nodes = []
    widths = []
    for own, count in zip(windows, panels, strict=True):
        edges = np.linspace(own.low, own.high, count + 1, axis=1)
        widths.append(np.diff(edges).ravel())
        nodes.append((edges[:, :-1].reshape(-1, 1) + np.outer(widths[-1], places)).ravel())
    coordinates = [each.reshape(1, -1) for each in np.meshgrid(*nodes, indexing="ij")]
    stack, scale = integrand(rows, coordinates)
    volumes = functools.reduce(np.multiply.outer, [np.outer(w, weights).ravel() for w in widths])
    areas = stack @ volumes.ravel()
    weighted = stack[0].reshape(-1, *volumes.shape) * volumes
    rough = []
    for axis in range(len(windows)):
        lines = np.moveaxis(weighted, axis + 1, -1).reshape(len(weighted), -1, ORDER)
        tails = np.abs(lines @ (last / weights[:, None])).sum(axis=(1, 2))
        rough.append(tails > _SMOOTH * np.abs(areas[0]))
    return logarithms(areas, scale[:, 0]), np.array(rough)


def logarithms(areas: Array, scale: Array) -> Array:
    """From a stack of ``areas`` and their derivatives over exp(``scale``) to that of ln(area)."""
    positive = np.where(areas[0] > 0, areas[0], np.nan)
    logs = areas / positive
    logs[0] = np.log(positive) + scale
    return logs


def levels_of(column: Array) -> Array | None:
    """The distinct values of a ``column``, if they are few."""
    if len(np.unique(column.flat[:_GLANCE])) > MOST_LEVELS:
        return None
    levels = np.unique(column)
    return levels if len(levels) <= MOST_LEVELS else None


def tabulated(function: Callable[[Columns], Array], columns: Columns, smooth: bool) -> Array:
    """A costly function of (1 or K, N) columns, from as few of its values as keep it exact.

    Parameters
    ----------
    function
        Gives a stack of shape (outputs, K, N). The first output decides the accuracy.
    columns
        Discrete ones are taken value by value. One continuous column is interpolated.
    smooth
        Whether `is_smooth` holds near the best fit. A point at which no short series fits is then
        far from it, and gets NaN in place of an integral for each event.
    """
    varying = [name for name, column in columns.items() if column.size > 1]
    if all(columns[name].size <= _DEGREES[0] for name in varying):
        return function(columns)
    for name in varying:
        levels = levels_of(columns[name])
        if levels is not None:
            found = np.zeros(())
            for level in levels:
                at_level = tabulated(function, {**columns, name: np.full((1, 1), level)}, smooth)
                found = np.where(columns[name] == level, at_level, found)
            return found
    if len(varying) > 1:
        return function(columns)
    (name,) = varying
    return _interpolated(lambda at: function({**columns, name: at}), columns[name], smooth)


def _interpolated(function: Callable[[Array], Array], column: Array, smooth: bool) -> Array:
    """A Chebyshev series whose last terms vanish, or failing that the function itself."""
    # An error can span decades, and a normalisation changes on the scale of the error itself.
    is_positive = column.min() > 0
    places = np.log(column) if is_positive else column
    middle = (places.max() + places.min()) / 2
    half = places.max() - middle
    for degree in _DEGREES:
        if degree >= column.shape[1]:
            break
        nodes, to_series = _chebyshev_rule(degree)
        at = middle + half * nodes[None]
        series = function(np.exp(at) if is_positive else at) @ to_series
        tails = np.abs(series[0, :, -3:]).max(axis=1)
        if smooth and degree == _DEGREES[1]:
            series[:, tails > _FAR_ERROR] = np.nan
        elif (tails > _INTERPOLATION_ERROR).any():
            continue
        basis = chebyshev.chebvander((places - middle) / half, degree)
        return (series.swapaxes(0, 1) @ basis.swapaxes(1, 2)).swapaxes(0, 1)
    return function(column)


def is_smooth(function: Callable[[Columns], Array], columns: Columns) -> bool:
    """Whether a short series gives a ``function`` across the range of its ``columns``."""
    sizes = []

    def counted(at: Columns) -> Array:
        sizes.append(max(column.size for column in at.values()))
        return function(at)

    found = tabulated(counted, columns, smooth=False)
    return max(sizes) <= _DEGREES[1] + 1 and bool(np.isfinite(found).all())


@functools.cache
def _chebyshev_rule(degree: int) -> tuple[Array, Array]:
    nodes = chebyshev.chebpts2(degree + 1)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, degree)).T
