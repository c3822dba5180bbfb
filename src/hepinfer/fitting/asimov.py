"""Expected data, for expected results and blinded analyses."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array


def with_asimov(model: Model, kind: Literal["prefit", "postfit"], signal: float) -> Model:
    """``model`` with its expected data, at this ``signal``, in place of the observed.

    Pre-fit, the nuisance parameters have their start values. Post-fit, they are fitted to the
    data of the channels that are not blinded, and the auxiliary data moves with them. If
    windows are blind, that fit is the one to their sidebands, in which the signal is held.

    Parameters
    ----------
    model
        The likelihood.
    kind
        Where the nuisance parameters come from.
    signal
        The value of the parameter of interest.
    """
    x = model.point({model.poi: signal})
    if kind == "postfit":
        x = _fit_to_visible(model, x)
    label = "post-fit" if kind == "postfit" else "pre-fit"
    return model.with_data(model.expected(x), f"{label} Asimov at {model.poi} = {signal:g}")


def _fit_to_visible(model: Model, x: Array) -> Array:
    if model.spec.has_sidebands:
        return _fit_to_sidebands(model, x)
    visible = model
    if model.blinded:
        channels = tuple(channel for channel in model.spec.channels if not channel.blinded)
        terms = tuple(term for term in model.spec.terms if not term.blinded)
        spec = replace(model.spec, channels=channels, terms=terms)
        if spec.is_empty:
            return x
        visible = Model(spec)
    held = {name: x[model.index(name)] for name in (model.poi, *model.floating)}
    return minimise_globally(visible, fix=held).checked("the fit for the Asimov data").x[0]


def _fit_to_sidebands(model: Model, x: Array) -> Array:
    visible = model.sidebands()
    fitted = minimise_globally(visible).checked("the fit to the sidebands").x[0]
    visible.check_maximum(fitted)
    x = x.copy()
    for name, value, is_free in zip(visible.names, fitted, visible.free, strict=True):
        if is_free:
            x[model.index(name)] = value
    return x
