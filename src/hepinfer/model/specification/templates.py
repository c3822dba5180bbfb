"""Channels of counts that templates predict.

A template's yield in a bin is ``morphed template × factors × per-bin factors``. Interpolation
belongs to each modifier, so pyhf's, ROOT's and Combine's arithmetic can share a model.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, slots=True)
class Factor:
    """Multiplies a sample by a parameter, or by one of the specification's formulas."""

    parameter: str


@dataclass(frozen=True, slots=True)
class Normalisation:
    """Multiplies a sample by ``up`` at θ = 1 and by ``down`` at θ = −1, exponentially beyond.

    ``polynomial`` joins the two sides with a sixth-order polynomial in |θ| < 1 (pyhf and ROOT,
    code 4). ``exponent`` blends the two exponents in |θ| < 0.5 (Combine's lnN).
    """

    parameter: str
    up: float
    down: float
    interpolation: Literal["polynomial", "exponent"] = "polynomial"


@dataclass(frozen=True, slots=True, eq=False)
class Variation:
    """Morphs a template into the yields ``up`` at x = 1 and ``down`` at x = −1, x = scale·θ.

    Linear outside |x| < ``smoothing``, and a sixth-order polynomial inside (pyhf's code 4p).
    ``up_errors`` and ``down_errors`` are the MC statistical errors of the two, where known. They
    do not enter the likelihood.
    """

    parameter: str
    up: Array
    down: Array
    scale: float = 1.0
    smoothing: float = 1.0
    up_errors: Array | None = None
    down_errors: Array | None = None


@dataclass(frozen=True, slots=True)
class BinFactors:
    """Multiplies each bin by a parameter of its own; ``None`` leaves that bin alone."""

    parameters: tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class BinShifts:
    """Adds θ × the sample's ``errors`` to each bin after morphing; ``None`` skips a bin."""

    parameters: tuple[str | None, ...]


Modifier = Factor | Normalisation | Variation | BinFactors | BinShifts


@dataclass(frozen=True, eq=False)
class Sample:
    """One process in one channel.

    ``errors`` are the MC statistical errors of ``nominal``; they act only through `BinShifts`
    and `Channel.total_shifts`. The rest is Combine's arithmetic: ``log_morph`` applies the
    variations to logarithms, ``floor`` is the least yield of a morphed bin, and ``renormalise``
    scales the morphed template back to the nominal sum.
    """

    name: str
    nominal: Array
    modifiers: tuple[Modifier, ...] = ()
    errors: Array | None = None
    log_morph: bool = False
    floor: float | None = None
    renormalise: bool = False


@dataclass(frozen=True, eq=False)
class Channel:
    """Observed counts and the template samples that predict them.

    ``edges`` is ``None`` for unrolled or unlabelled bins. A parameter in ``total_shifts`` adds
    θ × the quadrature sum of the samples' normalised errors to its bin. A ``blinded`` channel's
    data was never read: ``observed`` is a placeholder. With ``floor_totals``, a negative total is
    raised to 0 in the bins that have no such shift; elsewhere it is impossible.
    """

    name: str
    observed: Array
    samples: tuple[Sample, ...]
    edges: Array | None = None
    label: str = ""
    total_shifts: tuple[str | None, ...] = ()
    blinded: bool = False
    floor_totals: bool = False

    @property
    def names(self) -> Iterator[str]:
        """Every parameter or formula that the channel uses, with repeats."""
        yield from filter(None, self.total_shifts)
        for sample in self.samples:
            yield from modifier_names(sample.modifiers)


def modifier_names(modifiers: Iterable[Modifier]) -> Iterator[str]:
    """Every parameter or formula that the ``modifiers`` use, with repeats."""
    for modifier in modifiers:
        if isinstance(modifier, BinFactors | BinShifts):
            yield from filter(None, modifier.parameters)
        else:
            yield modifier.parameter
