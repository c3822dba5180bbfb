"""Tells from the way a file uses a parameter whether its negative values mean something."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.errors import InputError

if TYPE_CHECKING:
    from hepinfer.formats.analysis.schema import Analysis

# Formulas are compared at this many random values of their names, which lie between 0 and 1.
_TEST_POINTS = 16


class Role(enum.Enum):
    """What a parameter is, as far as its sign goes."""

    STRENGTH = enum.auto()
    """A yield or a factor, or its root: at least 0, which means no signal."""
    SQUARED = enum.auto()
    """Only its square scales a sample: 0 means no signal, and it has either sign."""
    COEFFICIENT = enum.auto()
    """It scales one sample and its square another, as a Wilson coefficient does: of either sign."""
    MAGNITUDE = enum.auto()
    """No yield, but at least 0: negative values are undefined, or repeat a shape's width."""
    OTHER = enum.auto()
    """An asymmetry, a slope or a mass: of either sign."""


class _Use(enum.Enum):
    """How one formula depends on one name."""

    PROPORTIONAL = enum.auto()
    SQUARE = enum.auto()
    EVEN = enum.auto()
    ONLY_POSITIVE = enum.auto()
    OTHER = enum.auto()


def roles(analysis: Analysis, pois: Collection[str]) -> dict[str, Role]:
    """The roles of the parameters of interest, and of any other that is a coefficient.

    Parameters
    ----------
    analysis
        The file, whose channels are looked through.
    pois
        The parameters of interest. Those that no channel's yield, factor or shape names are left
        out.
    """
    in_sizes: dict[str, set[_Use]] = {}
    in_shapes: dict[str, set[_Use]] = {}
    for text, is_size in dict.fromkeys(_formulas(analysis)):
        for name, use in _uses(text).items():
            (in_sizes if is_size else in_shapes).setdefault(name, set()).add(use)
    found = {
        name: _role(in_sizes.get(name, set()), in_shapes.get(name, set()))
        for name in in_sizes | in_shapes
    }
    return {name: role for name, role in found.items() if name in pois or role is Role.COEFFICIENT}


def _role(in_sizes: set[_Use], in_shapes: set[_Use]) -> Role:
    everywhere = in_sizes | in_shapes
    is_even = everywhere <= {_Use.SQUARE, _Use.EVEN}
    if is_even and in_sizes:
        return Role.SQUARED if _Use.SQUARE in in_sizes else Role.OTHER
    if _Use.ONLY_POSITIVE in everywhere or is_even:
        scales_a_sample = in_sizes & {_Use.PROPORTIONAL, _Use.SQUARE, _Use.ONLY_POSITIVE}
        return Role.STRENGTH if scales_a_sample else Role.MAGNITUDE
    if _Use.PROPORTIONAL not in in_sizes:
        return Role.OTHER
    return Role.COEFFICIENT if _Use.SQUARE in in_sizes else Role.STRENGTH


def _formulas(analysis: Analysis) -> Iterator[tuple[str, bool]]:
    """Each name or formula in the samples, and whether it is a yield or factor."""
    for channel_name, channel in analysis.channels.items():
        for sample_name, sample in channel.samples.items():
            for text in sample.factor:
                yield text, True
            for key, text in sample.expressions(f"{channel_name}_{sample_name}_").items():
                yield text, key == "yield"


def _uses(text: str) -> dict[str, _Use]:
    if text.strip().isidentifier():
        return {text.strip(): _Use.PROPORTIONAL}
    from hepinfer.model.formula import Formula

    found = {}
    with contextlib.suppress(InputError):  # its sample will refuse it, and give the line
        formula = Formula(text)
        rng = np.random.default_rng(0)
        values = {name: rng.uniform(0.05, 1.0, _TEST_POINTS) for name in formula.names}
        for name in formula.names:
            at = (formula(values | {name: times * values[name]}) for times in (1.0, -1.0, 0.5))
            found[name] = _use(*at)
    return found


def _use(plain: np.ndarray, mirrored: np.ndarray, halved: np.ndarray) -> _Use:
    """The use, from a formula's values at θ, −θ and θ/2."""
    defined = np.isfinite(plain) & (plain != 0)
    if not defined.any():
        return _Use.OTHER
    if np.isnan(mirrored[defined]).all():
        return _Use.ONLY_POSITIVE

    def is_times(changed: np.ndarray, ratio: float) -> bool:
        return np.allclose(changed[defined], ratio * plain[defined], rtol=1e-12, atol=0)

    if is_times(mirrored, 1.0):
        return _Use.SQUARE if is_times(halved, 0.25) else _Use.EVEN
    return _Use.PROPORTIONAL if is_times(mirrored, -1.0) and is_times(halved, 0.5) else _Use.OTHER
