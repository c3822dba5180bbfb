"""Checks that a shape is a density, and the same one in bins, event by event and in toys."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepinfer.api.loading import load
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.testing.failures import checking
from hepinfer.testing.models import check_model

# Few enough for toys to fill them.
_BINS = 10
# In each bin, with three Gauss nodes each: that resolves a peak of a hundredth of the range.
_PANELS = 40
# As a share of the yield: what integrals may differ by, besides the brute-force one's own error.
_AGREEMENT = 1e-5
# Enough events for a fit to find the arguments, and few enough for quick unbinned toys.
_YIELD = 300.0
# In the fits an argument may move by this share of its value, so that the shape stays valid.
_ARGUMENT_RANGE = 0.1
# With so many toys, a bin with a tenth of the events is known to 2%.
_TOYS = 100
# Honest toys fail in one of the bins once in 100,000 checks.
_TOY_SIGMAS = 5
_YIELD_NAME = "shape_yield"


@dataclass(frozen=True)
class _Shape:
    """A shape in a range, and the models that hold nothing else."""

    sample: Mapping[str, Any]
    arguments: Mapping[str, float]
    edges: Array

    def binned(self, counts: Array, *, fitted: bool) -> Model:
        channel = {"bins": self.edges.tolist(), "data": counts.tolist()}
        return self._model(channel, fitted)

    def unbinned(self, events: Array, *, fitted: bool) -> Model:
        span = self.edges[[0, -1]].tolist()
        channel = {"variable": "x", "unbinned": True, "range": span}
        return self._model(channel | {"data": {"events": {"x": events}}}, fitted)

    def _model(self, channel: dict[str, Any], fitted: bool) -> Model:
        sample = {**self.sample, **self.arguments, "yield": _YIELD_NAME}
        parameters: dict[str, Any] = {_YIELD_NAME: {"start": _YIELD}}
        if fitted:
            for name, value in self.arguments.items():
                room = _ARGUMENT_RANGE * (abs(value) or 1.0)
                sample[name] = name
                parameters[name] = {"start": value, "range": [value - room, value + room]}
        channels = {"channel": channel | {"samples": {"shape": sample}}}
        return load({"channels": channels, "parameters": parameters, "poi": _YIELD_NAME})


def check_shape(
    name: str,
    arguments: Mapping[str, float],
    range: tuple[float, float],
    *,
    fraction: float = 1.0,
    **settings: Any,
) -> None:
    """Check an installed shape, as an analysis file would use it.

    Its unbinned density must have unit area, and brute-force integrals of that density must give
    the expected counts in bins and the mean counts of toys. Binned and unbinned models with free
    arguments must pass `check_model`, which tests their derivatives and toys.

    Parameters
    ----------
    name
        What users write as ``shape``.
    arguments
        A value for each of its arguments. The shape must be valid within 10% of them.
    range
        The ends of the channel. No peak should be narrower than a few hundredths of it.
    fraction
        The share of the yield inside ``range``, for a peak with unit area on the whole real line.
    **settings
        What cannot be fitted, such as ``degree``.
    """
    shape = _Shape({"shape": name, **settings}, arguments, np.linspace(*range, _BINS + 1))
    with checking(f"The shape {name!r}"):
        panels, errors = _panel_integrals(shape)
        shares = panels.sum(axis=1)
        assert abs(shares.sum() - fraction) <= _AGREEMENT + errors.sum(), (
            f"Its density integrates to {shares.sum():.6g} over the range, and should to "
            f"{fraction:g}. Its normalisation is wrong, or a peak needs its `fraction`"
        )
        counts = np.round(_YIELD * shares)
        _check_bins(shape.binned(counts, fitted=False), shares, errors)
        check_model(shape.binned(counts, fitted=True))
        check_model(shape.unbinned(_typical_events(shape, panels), fitted=True))


def _panel_integrals(shape: _Shape) -> tuple[Array, Array]:
    """The unbinned density's integral in each panel, and a bound on the error in each bin."""
    nodes, weights = np.polynomial.legendre.leggauss(3)
    cuts = np.linspace(shape.edges[0], shape.edges[-1], _BINS * _PANELS + 1)
    width = cuts[1] - cuts[0]
    positions = cuts[:-1, None] + width * (1 + nodes) / 2
    density = _density(shape, positions.ravel()).reshape(_BINS, _PANELS, len(nodes))
    gauss = width * density @ weights / 2
    midpoint = width * density[:, :, 1]
    return gauss, np.abs(gauss - midpoint).sum(axis=1)


def _density(shape: _Shape, positions: Array) -> Array:
    """The density g at unit yield, from the likelihood of one event at each position.

    At a yield ν, ln L = ln ν + ln g(x) − ν ∫g. So where ν is tiny, L is ν g(x).
    """
    # The one event is found in the model's data by its value, which is no weight or bin edge.
    marker = shape.edges[0] + (shape.edges[-1] - shape.edges[0]) * (math.pi / 6)
    model = shape.unbinned(np.array([marker]), fitted=False)
    (observed,) = model.observed.parts
    column = positions.reshape(-1, *[1] * (observed.ndim - 1))
    data = replace(
        model.observed,
        parts=(np.where(observed == marker, column, observed),),
        auxiliary=model.observed.auxiliary.repeat(len(positions), axis=0),
    )
    tiny = _AGREEMENT / 100
    density: Array = np.exp(model.log_likelihood(model.point({_YIELD_NAME: tiny}), data)) / tiny
    return density


def _check_bins(model: Model, shares: Array, errors: Array) -> None:
    x = model.point({_YIELD_NAME: _YIELD})
    expected = model.expected(x).parts[0][0] / _YIELD
    toys = model.simulate(x, np.random.default_rng(1), _TOYS).parts[0].mean(axis=0) / _YIELD
    # The added event keeps the Gaussian error valid in bins that are nearly empty.
    noise = np.sqrt(shares * _YIELD * _TOYS + 1) / (_YIELD * _TOYS)
    for what, found, allowed in (
        ("Its integral", expected, _AGREEMENT + errors),
        ("The share of its toys", toys, _TOY_SIGMAS * noise + errors),
    ):
        worst = int(np.argmax(np.abs(found - shares) - allowed))
        assert abs(found[worst] - shares[worst]) <= allowed[worst], (
            f"{what} in bin {worst + 1} of {_BINS} is {found[worst]:.6g}, but its density "
            f"integrates to {shares[worst]:.6g} there"
        )


def _typical_events(shape: _Shape, panels: Array) -> Array:
    """Events at even quantiles of the density."""
    cumulative = np.append(0.0, np.cumsum(panels))
    cuts = np.linspace(shape.edges[0], shape.edges[-1], len(cumulative))
    count = round(_YIELD * cumulative[-1])
    levels = cumulative[-1] * (np.arange(count) + 0.5) / count
    events: Array = np.interp(levels, cumulative, cuts)
    return events
