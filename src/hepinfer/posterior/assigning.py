"""Gives a model its priors, and makes its ranges agree with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hepinfer.errors import InputError
from hepinfer.model.joint import conditional
from hepinfer.model.model import Model
from hepinfer.model.priors import (
    CorrelatedGaussian,
    Flat,
    GaussianPrior,
    Jeffreys,
    Prior,
    Reference,
)
from hepinfer.model.priors_parsing import parse_prior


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
    model
        Any model. Its own priors stay for the parameters that get no new one.
    prior, priors
        That of the parameter of interest, and any by name; "a,b" names a joint one.
    from_zero
        For upper limits: a flat or formal prior of the parameter of interest starts at 0.
    """
    return _measurements_as_priors(with_original_priors(model, prior, priors, from_zero=from_zero))


def with_original_priors(
    model: Model, prior: Any, priors: Mapping[str, Any] | None, *, from_zero: bool
) -> Model:
    """`with_priors`, but joint constraints stay measurements, so that other data can move them.

    Parameters
    ----------
    model, prior, priors, from_zero
        As for `with_priors`.
    """
    given = [parse_prior(one, _names_in(key)) for key, one in (priors or {}).items()]
    if prior is not None:
        given.append(parse_prior(prior, [model.poi]))
    chosen = [factor for own in model.spec.priors for factor in _factors(own)]
    named: set[str] = set()
    for new in (factor for one in given for factor in _factors(one)):
        for name in new.names:
            if name in named or not model.free[model.index(name)]:
                why = "is given two priors. Keep one" if name in named else "is fixed. Free it"
                raise InputError(f"Parameter {name!r} {why}, or leave its prior out.")
            named.add(name)
        chosen = _replacing(chosen, new)
    chosen = [one for one in chosen if any(model.free[model.index(n)] for n in one.names)]
    model = _cut(model.with_spec(priors=tuple(chosen)))
    return _from_zero(model) if from_zero else model


def _measurements_as_priors(model: Model) -> Model:
    """The model with each joint constraint as the proper prior that it gives a flat one.

    One stays in the likelihood if a member is of interest or has a prior that is not flat, or if
    Jeffreys's prior of all parameters needs its information.
    """
    spec = model.spec
    if any(isinstance(prior, Jeffreys) and prior.joint for prior in spec.priors):
        return model
    shaped = [prior for prior in spec.priors if not isinstance(prior, Flat)]
    taken = {*spec.pois, *(name for prior in shaped for name in prior.names)}
    moved = [joint for joint in spec.constraints if taken.isdisjoint(joint.names)]
    if not moved:
        return model
    members = {name for joint in moved for name in joint.names}
    priors = [prior for prior in spec.priors if members.isdisjoint(prior.names)]
    fixed = {p.name: p.start for p in spec.parameters if p.fixed}
    for joint in moved:
        own = conditional(joint, fixed)
        if len(own.names) == 1:
            sigma = math.sqrt(own.covariance.item())
            priors.append(GaussianPrior(own.names, own.observed.item(), sigma))
        elif own.names:
            rows = tuple(map(tuple, own.covariance.tolist()))
            priors.append(CorrelatedGaussian(own.names, tuple(own.observed.tolist()), rows))
    kept = tuple(joint for joint in spec.constraints if joint not in moved)
    return Model(replace(spec, priors=tuple(priors), constraints=kept))


def _names_in(key: str) -> list[str]:
    return [name.strip() for name in key.split(",")] if "," in key else [key]


def _replacing(priors: list[Prior], new: Prior) -> list[Prior]:
    """The priors with ``new`` in place of those of its parameters."""
    kept = []
    for old in priors:
        if set(old.names).isdisjoint(new.names):
            kept.append(old)
        elif not set(old.names) <= set(new.names):
            raise InputError(
                f"{', '.join(old.names)} have a joint prior in the model, and the new prior "
                "would replace only part of it. Change it in the model."
            )
    return [*kept, new]


def _factors(prior: Prior) -> list[Prior]:
    """The independent factors of a prior."""
    return [replace(prior, names=(n,)) for n in prior.names] if prior.separable else [prior]


def prior_of(model: Model, name: str) -> Prior:
    """The original prior of a parameter, which is flat if none was given.

    Parameters
    ----------
    model
        One from `with_priors`, such as `Posterior.model`.
    name
        The parameter.
    """
    return next((prior for prior in model.spec.priors if name in prior.names), Flat((name,)))


def prior_label(model: Model) -> str:
    """What results call the prior: that of the parameter of interest, if there is one.

    Parameters
    ----------
    model
        One from `with_priors`.
    """
    if model.spec.pois:
        return prior_of(model, model.poi).label
    return ", ".join(dict.fromkeys(prior.label for prior in model.spec.priors)) or "flat"


def require_free_poi(model: Model) -> None:
    """Raise `InputError` if the parameter of interest is fixed.

    Parameters
    ----------
    model
        The model that a limit or an interval is asked of.
    """
    if not model.free[model.index(model.poi)]:
        raise InputError(f"Parameter {model.poi!r} is fixed. Free it, or choose another (--poi).")


def _cut(model: Model) -> Model:
    """The model with each range cut to the support of its prior."""
    ranges = {}
    notes = list(model.spec.notes)
    for prior in model.spec.priors:
        for parameter in (model.parameters[model.index(name)] for name in prior.names):
            name = parameter.name
            start, end = prior.support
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
