"""The one step from a specification to the terms of its likelihood, and back for other data.

The terms come in this order: all template channels as one, each channel of shapes, each
regression, each joint constraint, and the specification's own terms. Their modules load late, so
that answers in closed form start quickly.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepinfer.model.choices import choices_of, chosen, index_of, outcomes
from hepinfer.model.specification import Channel, ShapeChannel, Specification
from hepinfer.model.switch import switch
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula
    from hepinfer.model.parameters import Parameter


class _Built(NamedTuple):
    term: Term
    formulas: Mapping[str, Formula]


# Planning a channel's integrals can take longer than fitting it, so models that share the channel
# share its term.
_built: weakref.WeakKeyDictionary[ShapeChannel, _Built] = weakref.WeakKeyDictionary()


def build_terms(spec: Specification) -> tuple[Term, ...]:
    """The factors of the likelihood that ``spec`` describes, but for single constraints."""
    terms: list[Term] = []
    if spec.template_channels:
        from hepinfer.model.templates import Templates

        names = [parameter.name for parameter in spec.parameters]
        terms.append(Templates(spec.template_channels, spec.formulas, names))
    terms += [shape_term(channel, spec) for channel in spec.shape_channels]
    terms += [regression.term() for regression in spec.regressions]
    if spec.constraints:
        from hepinfer.model.joint import JointGaussian

        terms += map(JointGaussian, spec.constraints)
    return (*terms, *spec.terms)


def joint_positions(spec: Specification) -> range:
    """Where the joint constraints of ``spec`` are among its terms."""
    first = bool(spec.template_channels) + len(spec.shape_channels) + len(spec.regressions)
    return range(first, first + len(spec.constraints))


def shape_term(channel: ShapeChannel, spec: Specification) -> Term:
    """The likelihood of one ``channel`` of shapes, with the formulas and parameters of ``spec``."""
    from hepinfer.model.shapes.building import channel_term, probes_of

    known = _built.get(channel)
    if known is not None and known.formulas.items() <= spec.formulas.items():
        return known.term
    term: Term
    if sizes := {index_of(choice): len(choice.parts) for choice in choices_of(channel)}:
        term = switch(sizes, [shape_term(chosen(channel, one), spec) for one in outcomes(channel)])
    elif channel.weighted and len(channel.observables) > 1 and channel.sweights is None:
        from hepinfer.model.shapes.multivariate.weighted import weighted_multivariate_term

        term = weighted_multivariate_term(channel, spec.formulas, probes_of(channel, spec))
    elif channel.weighted:
        from hepinfer.model.shapes.weighted import weighted_term

        term = weighted_term(channel, spec)
    else:
        term = channel_term(channel, spec)
    if channel.probes is not None:  # without them, the term depends on the parameters' starts
        _built[channel] = _Built(term, spec.formulas)
    return term


def first_term(channel: ShapeChannel, spec: Specification) -> Term:
    """The `shape_term` of a ``channel`` of ``spec``, with the first function of any choice."""
    return shape_term(chosen(channel, outcomes(channel)[0]), spec)


def in_bins(spec: Specification, count: int | None) -> Specification:
    """``spec`` with each unbinned channel in ``count`` bins; see `Model.in_bins`."""
    binned = {
        channel.name: _histogrammed(channel, spec, count)
        for channel in spec.shape_channels
        if channel.unbinned
    }
    return replace(spec, channels=tuple(binned.get(each.name, each) for each in spec.channels))


def _histogrammed(channel: ShapeChannel, spec: Specification, count: int | None) -> ShapeChannel:
    from hepinfer.model.shapes.building import histogrammed
    from hepinfer.model.shapes.weighted import weighted_histogram

    if channel.weighted:
        return weighted_histogram(channel, shape_term(channel, spec), count)
    return histogrammed(channel, first_term(channel, spec), count)


def projections(spec: Specification, count: int) -> list[Specification]:
    """``spec`` with only one variable of one channel, in ``count`` bins, for each in turn."""
    alone = replace(spec, terms=(), regressions=(), constraints=())
    return [
        replace(alone, channels=(each,))
        for channel in spec.shape_channels
        for each in _projected(channel, spec, count)
    ]


def _projected(channel: ShapeChannel, spec: Specification, count: int) -> list[ShapeChannel]:
    from hepinfer.model.shapes.building import projected

    if len(channel.observables) > 1 and channel.weighted:
        from hepinfer.model.shapes.multivariate.weighted import weighted_projections

        return weighted_projections(channel, shape_term(channel, spec), count)
    if len(channel.observables) > 1:
        return projected(channel, first_term(channel, spec), count)
    return [_histogrammed(channel, spec, count) if channel.unbinned else channel]


def described(
    spec: Specification, terms: Sequence[Term], auxiliary: Array, label: str
) -> Specification:
    """``spec`` with other data.

    Parameters
    ----------
    terms
        Its terms, which observe the new data.
    auxiliary
        The new value of each single constraint.
    label
        What results call the data.
    """
    remaining = iter(terms)
    channels: dict[str, Channel | ShapeChannel] = {}
    if spec.template_channels:
        channels |= _with_counts(spec.template_channels, next(remaining).observed)
    for channel in spec.shape_channels:
        channels[channel.name] = _observed_by(channel, next(remaining), spec)
    regressions = [each.with_observed(next(remaining).observed) for each in spec.regressions]
    constraints = [replace(joint, observed=next(remaining).observed) for joint in spec.constraints]
    return replace(
        spec,
        parameters=_with_measurements(spec.parameters, auxiliary),
        channels=tuple(channels[channel.name] for channel in spec.channels),
        regressions=tuple(regressions),
        constraints=tuple(constraints),
        terms=tuple(remaining),
        data_label=label,
        withheld=(*spec.withheld, *spec.blinded),
    )


def _with_counts(channels: Sequence[Channel], counts: Array) -> dict[str, Channel]:
    ends = np.cumsum([len(channel.observed) for channel in channels])
    pairs = zip(channels, np.split(counts, ends[:-1]), strict=True)
    return {channel.name: replace(channel, observed=own, blinded=False) for channel, own in pairs}


def _observed_by(channel: ShapeChannel, term: Term, spec: Specification) -> ShapeChannel:
    data: dict[str, Any] = {"observed": term.observed}
    if channel.unbinned:
        data = {"observed": term.observed[:, :-1], "multiplicities": term.observed[:, -1]}
    if channel.blinded:  # its new data covers the whole range
        data["blind_windows"] = ()
    if any(each.conditional for each in channel.observables):
        from hepinfer.model.shapes.multivariate.base import conditions_of

        data["conditions"] = conditions_of(channel)
    changed = replace(channel, blinded=False, **data)
    if changed.probes is not None:
        _built[changed] = _Built(term, spec.formulas)
    return changed


def _with_measurements(parameters: Sequence[Parameter], auxiliary: Array) -> tuple[Parameter, ...]:
    values = iter(auxiliary.tolist())
    changed = []
    for parameter in parameters:
        constraint = parameter.constraint
        if constraint is not None and (value := next(values)) != constraint.observed:
            parameter = replace(parameter, constraint=replace(constraint, observed=value))
        changed.append(parameter)
    return tuple(changed)
