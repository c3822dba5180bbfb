"""Landau's distribution of energy losses."""

from __future__ import annotations

from hepinfer.model.shapes.compiled import MEAN, SIGMA, CompiledPeak, Floats, Kernels
from hepinfer.model.shapes.peaks import mean_and_inverse_width
from hepinfer.numerics.compiled import inner
from hepinfer.numerics.landau import landau_density, landau_odds


@inner
def _density(x: float, constants: Floats) -> Floats:
    mean, inverse = constants
    t = (x - mean) * inverse
    height, slope = landau_density(t)
    return height * inverse, -slope * inverse * inverse, -(slope * t + height) * inverse * inverse


@inner
def _primitive(x: float, constants: Floats, above: bool) -> Floats:
    mean, inverse = constants
    t = (x - mean) * inverse
    odds = landau_odds(t)
    height = landau_density(t)[0] * inverse
    return (-1.0 if above else odds) / (1.0 + odds), -height, -height * t


class Landau(CompiledPeak):
    """RooLandau. Its mode is at ``mean`` − 0.22278 ``sigma``."""

    slots = (MEAN, SIGMA)
    kernels = Kernels(mean_and_inverse_width, _density, _primitive)
