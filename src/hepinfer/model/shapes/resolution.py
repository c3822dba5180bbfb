"""Bins too narrow to hide any feature of a spectrum's shapes."""

from __future__ import annotations

import itertools
import math

import numpy as np

from hepinfer.model.shapes.gauss_rules import Quadrature, gauss_rule
from hepinfer.model.shapes.integrals import bin_areas
from hepinfer.model.shapes.spectrum import Component, Spectrum
from hepinfer.numerics.arrays import Array

# Bins of a quarter of a Gaussian's sigma hide this much by the measure of `_widths`.
_HIDDEN_DETAIL = 0.004
# Bins of even a flat spectrum, so that a fit can still bend it.
_FEWEST = 32
# This bounds the size of Asimov data, whatever the narrowest peak.
_MOST = 2**15


def resolving_edges(spectrum: Spectrum) -> Array:
    """Bins that subdivide those of any templates, and widen where a searched peak does.

    None is vetoed in part, and those in a veto are not subdivided.
    """
    low, high = spectrum.span
    x = np.linspace(low, high, 4097)
    width = np.full(len(x), spectrum.widths(np.array([low, high]))[0] / _FEWEST)
    for component in spectrum.components:
        places, widths = _widths(spectrum, component)
        if len(places):
            width = np.minimum(width, np.interp(x, *_lower_hull(places, widths)))
    running = np.append(0.0, np.cumsum(np.diff(x) / np.minimum(width[1:], width[:-1])))
    running *= min(1.0, _MOST / running[-1])
    kept = spectrum.split(spectrum.edges if spectrum.templates else np.array([low, high]))
    bins = itertools.pairwise(np.interp(kept, x, running))
    pairs = itertools.compress(bins, spectrum.widths(kept) > 0)
    added = [np.linspace(a, b, 1 + math.ceil(b - a - 1e-9))[1:-1] for a, b in pairs]
    return np.union1d(kept, np.interp(np.concatenate(added), running, x))


@np.errstate(all="ignore")
def _widths(spectrum: Spectrum, component: Component) -> tuple[Array, Array]:
    """Where the shape is at each probe, and the width of bins whose halves hold nearly equal
    shares of it."""
    arguments = spectrum.probed(component)
    count = _FEWEST
    if set(spectrum.moving).isdisjoint(component.shape_names):
        arguments = [each[:1] for each in arguments]
    widths = np.array(np.inf)
    rough = np.array(True)
    while rough.any() and count <= _MOST:
        halves = np.linspace(*spectrum.span, 2 * count + 1)
        areas = np.abs(_areas(spectrum, component, halves, arguments))
        areas /= areas.sum(axis=1, keepdims=True)
        left = areas[:, ::2]
        right = areas[:, 1::2]
        detail = np.nansum((left - right) ** 2 / (left + right), axis=1)
        # The detail falls as the square of the width, once the shape is resolved.
        enough = (halves[2] - halves[0]) * np.minimum(np.sqrt(_HIDDEN_DETAIL / detail), 2)
        widths = np.where(rough | (detail > _HIDDEN_DETAIL), enough, widths)
        rough = detail > _HIDDEN_DETAIL
        count = 2 * count
    places = areas @ (halves[1:] + halves[:-1]) / 2
    return places[np.isfinite(places)], widths[np.isfinite(places)]


def _areas(
    spectrum: Spectrum, component: Component, halves: Array, arguments: list[Array]
) -> Array:
    """A shape's integrals over the halves of bins. The step at a veto is no feature of it."""
    if component.shape.analytic:
        return bin_areas(component.shape, None, halves, arguments, ())[0]
    rule = Quadrature(gauss_rule(halves, halves), halves)
    areas = bin_areas(spectrum.shape_of(component), rule, halves, arguments, ())[0]
    whole = np.isclose(spectrum.widths(halves[::2]), np.diff(halves[::2]), atol=0)
    return areas * whole.repeat(2)


def _lower_hull(places: Array, widths: Array) -> tuple[Array, Array]:
    """The points in order, each lowered to the lowest straight line between two others."""
    order = np.argsort(places)
    places = places[order]
    widths = widths[order]
    for i, j in itertools.combinations(range(len(places)), 2):
        line = np.interp(places[i : j + 1], places[[i, j]], widths[[i, j]])
        widths[i : j + 1] = np.minimum(widths[i : j + 1], line)
    return places, widths
