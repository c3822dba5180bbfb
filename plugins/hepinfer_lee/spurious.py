"""The spurious signal: what a fit finds in a spectrum that holds only background."""

from __future__ import annotations

from typing import Any

import numpy as np

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.fitting.profile import best_fit
from hepinfer.model.model import Data, Model
from hepinfer.model.specification import Observable, ShapeChannel
from hepinfer.numerics import Array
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
    try:
        given = {channel.name: channel for channel in hepinfer.load(source).spec.shape_channels}
    except InputError as error:
        raise InputError(f"The template: {error}") from None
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


def _in_bins_of(template: ShapeChannel, channel: ShapeChannel) -> Array:
    place = f"Channel {channel.name!r} of the template"
    if len(template.observables) > 1 or len(channel.observables) > 1:
        raise InputError(f"{place} needs one variable, here and in the analysis. Leave it out.")
    if template.blinded or template.blind_windows:
        raise InputError(f"{place} is blind, so events are missing. Remove its 'blind'.")
    wanted = channel.observables[0]
    own = template.observables[0]
    if not _same(_windows(own, wanted), _windows(wanted, wanted)):
        raise InputError(f"{place} has another range or other vetoes than the data. Give it those.")
    assert wanted.edges is not None
    if own.edges is None:
        weights = template.multiplicities if template.weights is None else template.weights
        counts = np.histogram(template.observed[:, 0], wanted.edges, weights=weights)[0]
    elif _same(own.edges, wanted.edges):
        counts = template.observed
    else:
        raise InputError(
            f"{place} has other bins than the data. Give it the same, or make it unbinned."
        )
    if (counts < 0).any():
        raise InputError(f"{place} has a bin whose weights add up to less than 0. Simulate more.")
    if not counts.sum() > 0:
        raise InputError(f"{place} has no events. Fill it.")
    return counts


def _windows(observable: Observable, within: Observable) -> Array:
    """The intervals in which an ``observable`` has events, ``within`` the range of another."""
    whole = [(observable.low, observable.high)]
    ends = np.clip(observable.windows or whole, within.low, within.high)
    return ends[~np.isclose(ends[:, 0], ends[:, 1], atol=0)]


def _same(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second)
