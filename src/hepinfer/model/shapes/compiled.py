"""Shapes whose density is a compiled function of one x."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hepinfer.model.shapes import loops
from hepinfer.model.shapes.base import Shape, Sloped, Slot
from hepinfer.model.shapes.loops import Loop, Part
from hepinfer.numerics.arrays import Array, doubles

Floats = tuple[float, ...]
Span = tuple[float, float]

MEAN = Slot("mean")
SIGMA = Slot("sigma", 1.0, 0.0)
WIDTH = Slot("width", 1.0, 0.0)


@dataclass(frozen=True)
class Kernels:
    """A density as functions of numbers, each decorated with `hepinfer.numerics.inner`.

    The loops around them are compiled on first use and kept on disk.

    Attributes
    ----------
    prepare
        ``prepare(arguments, settings)`` turns one value for each slot, and the shape's settings,
        into a tuple of constants. It does all the work that does not depend on x.
    density
        ``density(x, constants)`` gives a tuple of floats: the density, and then its derivative by
        each slot. Impossible arguments give NaN.
    primitive
        ``primitive(x, constants, above)`` gives such a tuple for an integral of the density up to
        x. The first of the constants is a centre, and the integral may start from another place
        ``above`` it than below. To keep the digits of both tails, give F(x) below and F(x) − 1
        above. Both are asked for at the centre itself.
    landmarks
        For a continuous density without a ``primitive``: ``landmarks(constants)`` gives the places
        of its peaks and kinks, and it is integrated by compiled adaptive quadrature.
    """

    prepare: Part
    density: Part
    primitive: Part | None = None
    landmarks: Part | None = None

    @functools.cached_property
    def values(self) -> Loop:
        """The loop over positions."""
        return loops.density_loop(self.prepare, self.density)

    @functools.cached_property
    def areas(self) -> Loop:
        """The loop over bins."""
        if self.primitive is not None:
            return loops.primitive_loop(self.prepare, self.primitive)
        if self.landmarks is not None:
            return loops.quadrature_loop(self.prepare, self.density, self.landmarks)
        raise NotImplementedError("An analytic shape needs a primitive or landmarks.")


class CompiledShape(Shape):
    """A shape that is given by its ``slots`` and its ``kernels``.

    The arguments may differ from event to event: `density`, and `integrals` over a single bin,
    take any that broadcast to (K, N).

    Attributes
    ----------
    kernels
        The density. If it has neither a primitive nor landmarks, set ``analytic`` to false.
    settings
        Numbers that no fit changes, for `Kernels.prepare`.
    outputs
        The position of each slot's derivative in the kernels' tuples, if that is not 1, 2, ...
    """

    kernels: ClassVar[Kernels]
    settings: Array = np.zeros(0)
    outputs: tuple[int, ...] = tuple(range(1, loops.MOST_OUTPUTS))
    analytic = True

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        outputs = _chosen(self.outputs, tuple(wanted))
        table = row_table(arguments)
        if table is not None and len(x) in (1, len(table)):
            found = self.kernels.values(doubles(x), table, self.settings, outputs)
            return _sloped(found)
        x, *arguments = np.broadcast_arrays(x, *arguments)
        column = doubles(x.reshape(-1, 1).copy())
        found = self.kernels.values(column, _event_table(arguments), self.settings, outputs)
        return _sloped(found.reshape(len(outputs), *x.shape))

    def areas(self, edges: Array, arguments: Sequence[Array]) -> Array:
        return self.integrals(edges, arguments, ())[0]

    def integrals(self, edges: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        outputs = _chosen(self.outputs, tuple(wanted))
        table = row_table(arguments)
        if table is not None:
            return _sloped(self.kernels.areas(doubles(edges), table, self.settings, outputs))
        arguments = np.broadcast_arrays(*arguments)
        count, events = arguments[0].shape
        if events != 1 and len(edges) != 2:
            raise ValueError("Arguments for each event can be integrated over one bin only.")
        found = self.kernels.areas(doubles(edges), _event_table(arguments), self.settings, outputs)
        return _sloped(found.reshape(len(outputs), count, events * (len(edges) - 1)))


class CompiledPeak(CompiledShape):
    """A compiled peak with unit area on the whole real line."""

    normalised = peak = positive = True


def free_width(name: str, span: Span) -> Slot:
    """A width with the start and bounds that suit a channel.

    Parameters
    ----------
    name, span
        The slot's name, and the channel's range.
    """
    length = span[1] - span[0]
    # A peak of no width on one event has an infinite likelihood.
    return Slot(name, length / 20, 1e-5 * length, length)


def row_table(arguments: Sequence[Array]) -> Array | None:
    """The ``arguments`` as one (K, slots) array, or ``None`` unless each is (K, 1)."""
    shape = (len(arguments[0]), 1)
    for argument in arguments:
        if argument.shape != shape:
            return None
    return np.ascontiguousarray(np.concatenate(arguments, axis=1), dtype=float)


def _event_table(arguments: Sequence[Array]) -> Array:
    """Arguments of one shape (K, N) as a table with a row for each of the K × N events."""
    return doubles(np.stack(arguments, axis=2).reshape(-1, len(arguments)))


@functools.cache
def _chosen(outputs: tuple[int, ...], wanted: tuple[int, ...]) -> Array:
    return np.array([0, *(outputs[slot] for slot in wanted)], dtype=np.int64)


def _sloped(found: Array) -> Sloped:
    return found[0], [found[j] for j in range(1, len(found))]
