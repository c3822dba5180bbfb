"""The compiled loops that take a density, written for one x, over batches.

Each loop takes a (K, slots) table of arguments, the shape's settings, and the ``outputs`` of the
density that are asked for. It returns (outputs, K, N) numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import inner, kernel

Part = Callable[..., Any]
Loop = Callable[[Array, Array, Array, Array], Array]

# Results go through a buffer with rows of this length. It stays in the fastest cache, and the
# compiler can see that its rows do not overlap, so it vectorises.
_BLOCK = 128
MOST_OUTPUTS = 24
"""The rows of that buffer: a density and its derivatives."""

# More nodes make panels wider, but cost more in bins that are narrow anyway.
_NODES = 16
# A rule is exact to about twice the degree of the polynomial through its nodes. So if the last
# coefficients of that are this share of the density, the integral has nearly all its digits.
_SMOOTH = 1e-7
# At a kink they never are, and a panel passes once they are this share of the bin's area.
_HARMLESS = 1e-13
# Below this a density is about to underflow, and jumps to 0.
_TINY = 1e-280
# A bin that needs more tries than this gets no integral.
_MOST_PANELS = 2000


def _lobatto_rule() -> tuple[Array, Array, Array]:
    """Nodes and weights on [0, 1], and the matrix that gives the last two Legendre coefficients.

    The ends are nodes, so a panel that starts on a narrow peak cannot miss it.
    """
    last = legendre.Legendre.basis(_NODES - 1)
    nodes = np.concatenate([[-1.0], last.deriv().roots().real, [1.0]])
    to_coefficients = np.linalg.inv(legendre.legvander(nodes, _NODES - 1))
    return (1 + nodes) / 2, to_coefficients[0].copy(), to_coefficients[-2:].copy()


_PLACES, _WEIGHTS, _LAST_COEFFICIENTS = _lobatto_rule()


def _compiled(loop: Loop, part: Part) -> Loop:
    """A loop as a kernel, with a name of its own in the cache."""
    loop.__qualname__ = f"{loop.__name__}_{part.__module__.replace('.', '_')}_{part.__name__}"
    return kernel(loop)


@inner
def _store(results: tuple[float, ...], buffer: Array, i: int) -> None:
    for output in range(len(results)):
        buffer[np.uint64(output * _BLOCK + i)] = results[output]


def density_loop(prepare: Part, density: Part) -> Loop:
    """The loop over positions of shape (1 or K, N); see `Kernels` for the arguments."""

    def values(x: Array, table: Array, settings: Array, outputs: Array) -> Array:
        size = x.shape[1]
        found = np.empty((len(outputs), len(table), size))
        buffer = np.empty(MOST_OUTPUTS * _BLOCK)
        for k in range(len(table)):
            constants = prepare(table[k], settings)
            row = k if len(x) > 1 else 0
            if len(outputs) == 1:  # the compiler drops all work on derivatives here
                for i in range(size):
                    found[0, k, i] = density(x[row, i], constants)[0]
                continue
            for first in range(0, size, _BLOCK):
                count = min(_BLOCK, size - first)
                for i in range(count):
                    _store(density(x[row, np.uint64(first + i)], constants), buffer, i)
                for j in range(len(outputs)):
                    start = outputs[j] * _BLOCK
                    for i in range(count):
                        found[j, k, np.uint64(first + i)] = buffer[np.uint64(start + i)]
        return found

    return _compiled(values, density)


def primitive_loop(prepare: Part, primitive: Part) -> Loop:
    """The loop over bins for an integral in closed form; see `Kernels` for the arguments."""

    def areas(edges: Array, table: Array, settings: Array, outputs: Array) -> Array:
        bins = len(edges) - 1
        found = np.empty((len(outputs), len(table), bins))
        buffer = np.empty(MOST_OUTPUTS * _BLOCK)
        # The first two places are the centre, seen from below and from above.
        places = np.empty(_BLOCK)
        for k in range(len(table)):
            constants = prepare(table[k], settings)
            centre = constants[0]
            places[0] = centre
            places[1] = centre
            for first in range(0, bins, _BLOCK - 3):
                count = min(_BLOCK - 3, bins - first)
                for i in range(count + 1):
                    places[i + 2] = edges[np.uint64(first + i)]
                for i in range(count + 3):
                    above = (places[i] >= centre) & (i > 0)
                    _store(primitive(places[i], constants, above), buffer, i)
                for j in range(len(outputs)):
                    start = outputs[j] * _BLOCK
                    whole = buffer[start] - buffer[start + 1]
                    for i in range(count):
                        area = buffer[np.uint64(start + i + 3)] - buffer[np.uint64(start + i + 2)]
                        crosses = (places[i + 2] < centre) & (places[i + 3] >= centre)
                        found[j, k, np.uint64(first + i)] = area + whole if crosses else area
        return found

    return _compiled(areas, primitive)


@inner
def _panel_mean(buffer: Array, output: int) -> float:
    mean = 0.0
    for i in range(_NODES):
        mean += _WEIGHTS[i] * buffer[np.uint64(output * _BLOCK + i)]
    return mean


@inner
def _is_rough(buffer: Array, width: float, area_so_far: float) -> bool:
    """Whether the density at a panel's nodes calls for a narrower panel."""
    even = 0.0
    odd = 0.0
    for i in range(_NODES):
        even += _LAST_COEFFICIENTS[0, i] * buffer[i]
        odd += _LAST_COEFFICIENTS[1, i] * buffer[i]
    allowed = _SMOOTH * abs(_panel_mean(buffer, 0)) + _HARMLESS * abs(area_so_far) / width
    return abs(even) + abs(odd) > allowed + _TINY


def quadrature_loop(prepare: Part, density: Part, landmarks: Part) -> Loop:
    """The loop over bins for adaptive quadrature; see `Kernels` for the arguments.

    Panels run from left to right and end at edges and landmarks. One that fails is halved, and
    the one after a success is twice as wide.
    """

    def areas(edges: Array, table: Array, settings: Array, outputs: Array) -> Array:
        found = np.empty((len(outputs), len(table), len(edges) - 1))
        buffer = np.empty(MOST_OUTPUTS * _BLOCK)
        for k in range(len(table)):
            constants = prepare(table[k], settings)
            stops = landmarks(constants)
            step = math.inf
            for b in range(len(edges) - 1):
                for j in range(len(outputs)):
                    found[j, k, b] = 0.0
                left = edges[b]
                tries = 0
                while left < edges[b + 1] and tries < _MOST_PANELS:
                    tries += 1
                    right = min(left + step, edges[b + 1])
                    for stop in stops:
                        right = stop if left < stop < right else right
                    width = right - left
                    for i in range(_NODES):
                        _store(density(left + width * _PLACES[i], constants), buffer, i)
                    if _is_rough(buffer, width, found[0, k, b]):
                        step = 0.5 * width
                        continue
                    for j in range(len(outputs)):
                        found[j, k, b] += width * _panel_mean(buffer, outputs[j])
                    step = max(step, 2.0 * width)
                    left = right
                if left < edges[b + 1]:
                    found[0, k, b] = math.nan
        return found

    return _compiled(areas, density)
