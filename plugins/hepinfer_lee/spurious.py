"""The spurious signal: what a fit finds in a spectrum that holds only background."""

from __future__ import annotations

from typing import Any

import numpy as np

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.profile import best_fit
from hepinfer.model.model import Data, Model
from hepinfer.model.specification import ShapeChannel
from hepinfer.results import Spurious, SpuriousCurve
from hepinfer_lee.background import spurious_signal
from hepinfer_lee.functions import ENVELOPE, backgrounds, each_function, either_sign
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.options import SpuriousOptions

_TEMPLATE = "template"
_OWN = "the model"


def spurious(model: Model, options: SpuriousOptions) -> Spurious:
    """The signal that each function finds in a template, or in the others' Asimov data.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    model = either_sign(model).in_bins()
    models = {}
    if options.function or model.discrete or options.template is None:
        models = each_function(model, options.function, options.index)
    if options.template is None:
        truths = {name: _without_signal(one) for name, one in models.items() if name != ENVELOPE}
    else:
        truths = {_TEMPLATE: _template(model, options.template)}
    if options.function or not models:
        models[_OWN] = model
    hunt = Hunt(model, two_sided=True)
    positions = [hunt.position(x) for x in hunt.grid.inside[:, hunt.grid.inside.shape[1] // 2]]
    curves = []
    for fitted, one in models.items():
        points = np.array([one.point(position) for position in positions])
        for truth, data in truths.items():
            if truth != fitted:
                strength, z, converged = spurious_signal(one, data, points)
                if not converged:
                    raise NoAnswerError(
                        f"A fit of {fitted} to {truth} did not converge. Leave that function out, "
                        "or narrow the range of the mass (--range)."
                    )
                curves.append(SpuriousCurve(truth=truth, fitted=fitted, strength=strength, z=z))
    axis = next(iter(positions[0]), "")
    return Spurious(
        poi=model.poi,
        parameter=axis,
        masses=tuple(position.get(axis, 0.0) for position in positions),
        curves=tuple(curves),
    )


def _without_signal(model: Model) -> Data:
    """The Asimov background. It is fitted beside a signal, which it would otherwise take in."""
    x = best_fit(model).x.copy()
    x[:, model.index(model.poi)] = 0.0
    return model.expected(x)


def _template(model: Model, source: Any) -> Data:
    """The data of another analysis in this one's bins, scaled to this one's number of events."""
    given = {channel.name: channel for channel in hepinfer.load(source).spec.shape_channels}
    measurements = model.measurements
    parts = list(measurements.main_parts(_without_signal(model)))
    first = bool(model.spec.template_channels)
    smooth = backgrounds(model)
    for place, channel in enumerate(model.spec.shape_channels, first):
        if channel.name in given:
            counts = _in_bins_of(given[channel.name], channel)
            parts[place] = counts[None] * channel.count / counts.sum()
        elif channel.name in smooth:
            raise InputError(f"The template has no channel of shapes {channel.name!r}. Add it.")
    return measurements.data(parts, measurements.values(model.observed))


def _in_bins_of(template: ShapeChannel, channel: ShapeChannel) -> Any:
    edges = channel.observables[0].edges
    own = template.observables[0].edges
    assert edges is not None
    if own is None:
        counts = np.histogram(template.observed[:, 0], edges, weights=template.multiplicities)[0]
    elif own.shape == edges.shape and np.allclose(own, edges):
        counts = template.observed
    else:
        raise InputError(
            f"Channel {channel.name!r} of the template has other bins than the data. Give it the "
            "same, or make it unbinned."
        )
    if not counts.sum() > 0:
        raise InputError(f"Channel {channel.name!r} of the template has no events. Fill it.")
    return counts
