"""Gives a model its priors, and makes its ranges agree with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.model.priors import Flat, Jeffreys, Prior, Reference, parse_prior


def with_priors(
    model: Model,
    prior: Any = None,
    priors: Mapping[str, Any] | None = None,
    *,
    from_zero: bool = False,
) -> Model:
    """``model`` with these priors over its own, and its ranges cut to where they are positive.

    Parameters
    ----------
    prior, priors
        That of the parameter of interest, and any by name; "a,b" names a joint one.
    from_zero
        For upper limits: a flat or formal prior of the parameter of interest starts at 0.
    """
    given = [
        parse_prior(description, [n.strip() for n in key.split(",")] if "," in key else [key])
        for key, description in (priors or {}).items()
    ]
    if prior is not None:
        given.append(parse_prior(prior, [model.poi]))
    chosen = [one for own in model.spec.priors for one in split(own)]
    named: set[str] = set()
    for new in (one for joint in given for one in split(joint)):
        for name in new.names:
            if name in named or not model.free[model.index(name)]:
                why = "is given two priors. Keep one" if name in named else "is fixed. Free it"
                raise InputError(f"Parameter {name!r} {why}, or leave its prior out.")
            named.add(name)
        for old in chosen:
            if set(old.names) & set(new.names) and not set(old.names) <= set(new.names):
                raise InputError(
                    f"{', '.join(old.names)} have a joint prior in the model, and the new prior "
                    "would replace only part of it. Change it in the model."
                )
        chosen = [old for old in chosen if not set(old.names) & set(new.names)] + [new]
    chosen = [one for one in chosen if any(model.free[model.index(n)] for n in one.names)]
    model = _cut(model.with_spec(priors=tuple(chosen)))
    return _from_zero(model) if from_zero else model


def split(prior: Prior) -> list[Prior]:
    """The independent factors of a prior."""
    return [replace(prior, names=(n,)) for n in prior.names] if prior.separable else [prior]


def prior_of(model: Model, name: str) -> Prior:
    """The prior that a parameter of a model from `with_priors` has."""
    return next((prior for prior in model.spec.priors if name in prior.names), Flat((name,)))


def prior_label(model: Model) -> str:
    """What results call the prior: that of the parameter of interest, if there is one."""
    if model.spec.pois:
        return prior_of(model, model.poi).label
    return ", ".join(dict.fromkeys(prior.label for prior in model.spec.priors)) or "flat"


def _cut(model: Model) -> Model:
    ranges = {}
    notes = list(model.spec.notes)
    for prior in model.spec.priors:
        for parameter in (model.parameters[model.index(name)] for name in prior.names):
            name = parameter.name
            (start, end) = prior.support
            if parameter.fixed:
                continue
            # A file's hint must not cut a prior, but is all that bounds an improper one.
            dropped = parameter.high_is_hint and prior.proper
            low = max(parameter.low, start)
            high = end if dropped else min(parameter.high, end)
            if not low < high:
                raise InputError(
                    f"The prior {prior.label} is zero in all the range of {name!r}, "
                    f"[{parameter.low:g}, {parameter.high:g}]. Change one of them (--range)."
                )
            if prior.proper and (low, high) != (start, end):
                notes.append(
                    f"The prior of {name} is cut to that parameter's range, [{low:g}, {high:g}]."
                )
            ranges[name] = (low, high)
    return model.with_parameters(range=ranges).with_spec(notes=tuple(dict.fromkeys(notes)))


def _from_zero(model: Model) -> Model:
    position = model.index(model.poi)
    prior = prior_of(model, model.poi)
    formal = isinstance(prior, Flat | Jeffreys | Reference) and prior.support[0] == -math.inf
    if not (formal and model.free[position] and model.low[position] < 0 < model.high[position]):
        return model
    note = (
        f"For an upper limit the {prior.label} prior of {model.poi} starts at 0. "
        "To allow negative values, give --prior uniform:LOW:HIGH."
    )
    model = model.with_parameters(range={model.poi: (0.0, float(model.high[position]))})
    return model.with_spec(notes=(*model.spec.notes, note))
