"""A coherent sum of resonances and a constant."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.shapes.base import Shape, Sloped, Slot, Unit
from hepinfer.model.shapes.composed import Composite
from hepinfer.model.shapes.peaks import RelativisticBreitWigner
from hepinfer.model.shapes.polynomials import Uniform
from hepinfer.numerics.arrays import Array

# A phase has room for two turns, so that every value also occurs far from a bound.
_COEFFICIENT = (Slot("magnitude", 1.0, 0.0), Slot("phase", 1.0, -2 * math.pi, 2 * math.pi))


class _Wave(Shape):
    """a·exp(iφ), for a resonance times MΓ/(M² − x² − iMΓ), which is i at x = M."""

    def __init__(self, part: Shape, is_reference: bool) -> None:
        if type(part) not in (RelativisticBreitWigner, Uniform):
            raise InputError(
                "The parts of an interference are each a relativistic_breit_wigner or uniform. "
                "Write any other amplitude as a 'formula' of the squared sum."
            )
        self.peak = part.peak
        self.slots = (*part.slots, *_COEFFICIENT)
        self._is_reference = is_reference

    @property
    def defaults(self) -> Mapping[str, float]:
        return {"magnitude": 1.0, "phase": 0.0} if self._is_reference else {}

    def units(self) -> dict[str, Unit]:
        return {slot.name: Unit(0) for slot in _COEFFICIENT}

    def amplitude(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        """The complex amplitude and its derivatives."""
        *resonance, magnitude, phase = arguments
        unit = np.exp(1j * phase)
        logarithmic = []
        if resonance:
            mass, width = (np.where(each > 0, each, np.nan) for each in resonance)
            inverse = 1 / ((mass - x) * (mass + x) - 1j * mass * width)
            unit = unit * mass * width * inverse
            logarithmic = [(1 / mass, 1j * width - 2 * mass), (1 / width, 1j * mass)]
        value = magnitude * unit
        slopes = []
        for slot in wanted:
            if slot < len(resonance):
                slopes.append(value * (logarithmic[slot][0] + logarithmic[slot][1] * inverse))
            else:
                slopes.append(unit if slot == len(resonance) else 1j * value)
        return value, slopes


class Interference(Composite):
    """|Σ aₖ exp(iφₖ) Aₖ(x)|². The first of the ``parts`` has a = 1 and φ = 0 by default."""

    def __init__(self, parts: Sequence[Shape]) -> None:
        self._waves = [_Wave(part, i == 0) for i, part in enumerate(parts)]
        if len(parts) < 2 or not any(wave.peak for wave in self._waves):
            raise InputError("An interference needs a resonance and another part. Add to 'parts'.")
        super().__init__(self._waves)
        self.positive = self.rugged = True
        self.support = (0.0, math.inf)

    def density(self, x: Array, arguments: Sequence[Array], wanted: Sequence[int]) -> Sloped:
        shares = list(self.shares(arguments, wanted))
        found = [
            wave.amplitude(x, share.arguments, share.wanted)
            for wave, share in zip(self._waves, shares, strict=True)
        ]
        total = functools.reduce(np.add, [value for value, _ in found])
        slopes = [total] * len(wanted)
        for share, (_, own) in zip(shares, found, strict=True):
            for output, slope in zip(share.outputs, own, strict=True):
                slopes[output] = 2 * (total.real * slope.real + total.imag * slope.imag)
        return total.real**2 + total.imag**2, slopes
