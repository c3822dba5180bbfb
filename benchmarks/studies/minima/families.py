"""The families by name, and their seeded draws."""

from __future__ import annotations

import zlib

import numpy as np

from minima import polynomials, spectra, systematics
from minima.draws import Draw

FAMILIES = {
    family.__name__: family
    for family in (
        polynomials.interference,
        polynomials.wilson,
        polynomials.wilson_no_range,
        polynomials.wilson_normalised,
        polynomials.two_wilson,
        polynomials.zero_slope,
        polynomials.asymmetry,
        systematics.one_sided,
        systematics.two_one_sided,
        systematics.low_counts,
        systematics.negative_signal,
        systematics.shape_wall,
        systematics.combine_floor,
        spectra.mass_scale,
        spectra.free_mass,
        spectra.formula_peak,
        spectra.far_formula,
        spectra.turn_on,
    )
}


def draw(family: str, seed: int) -> Draw:
    """The model of that family and seed, whatever other families there are."""
    return FAMILIES[family](np.random.default_rng([zlib.crc32(family.encode()), seed]))
