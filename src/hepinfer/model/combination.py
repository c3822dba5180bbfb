"""The joint likelihood of independent measurements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import JointConstraint, Specification


def product(specs: Sequence[Specification]) -> Specification:
    """The description of the joint likelihood of ``specs``; see `hepinfer.combine`."""
    if any(spec.data_label != "observed" for spec in specs):
        raise InputError("Combine the models first, and replace their data afterwards.")
    parameters: dict[str, Parameter] = {}
    for parameter in chain.from_iterable(spec.parameters for spec in specs):
        parameters[parameter.name] = _merge(parameters.get(parameter.name, parameter), parameter)
    formulas = {name: formula for spec in specs for name, formula in spec.formulas.items()}
    for name, formula in chain.from_iterable(spec.formulas.items() for spec in specs):
        if formula != formulas[name]:
            raise InputError(f"The models define {name!r} by different formulas. Rename one.")
    priors = {prior.names: prior for spec in specs for prior in spec.priors}
    for prior in chain.from_iterable(spec.priors for spec in specs):
        if prior != priors[prior.names]:
            raise InputError(f"The models give {prior.names[0]!r} different priors. Keep one.")
    families = [spec.family for spec in specs if spec.family]
    if len(families) > 1:
        raise InputError("Several models have a family of signals. Choose a signal in each first.")
    return Specification(
        parameters=tuple(parameters.values()),
        channels=tuple(channel for spec in specs for channel in spec.channels),
        regressions=tuple(each for spec in specs for each in spec.regressions),
        terms=tuple(term for spec in specs for term in spec.terms),
        pois=_union(spec.pois for spec in specs),
        formulas=formulas,
        priors=tuple(priors.values()),
        search_over=_union(spec.search_over for spec in specs),
        inputs=_union(spec.inputs for spec in specs),
        notes=_union((*spec.notes, *spec.combination_notes) for spec in specs),
        constraints=_each_once([joint for spec in specs for joint in spec.constraints]),
        family=families[0] if families else (),
    )


def _each_once(constraints: Sequence[JointConstraint]) -> tuple[JointConstraint, ...]:
    """A measurement that several models quote counts once."""
    kept: dict[tuple[str, ...], JointConstraint] = {}
    for joint in constraints:
        first = kept.setdefault(joint.names, joint)
        same_values = np.array_equal(first.observed, joint.observed)
        if not (same_values and np.array_equal(first.covariance, joint.covariance)):
            raise InputError(
                f"The models constrain {', '.join(joint.names)} differently. Make them agree, or "
                "rename those of one."
            )
    return tuple(kept.values())


def _union(groups: Iterable[Iterable[Any]]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))


def _merge(first: Parameter, second: Parameter) -> Parameter:
    low = max(first.low, second.low)
    high = min(first.high, second.high)
    fixed = [p.start if p.fixed else None for p in (first, second)]
    if first.constraint != second.constraint or fixed[0] != fixed[1] or low > high:
        raise InputError(
            f"The models share parameter {first.name!r} but constrain, fix or bound it "
            "differently. Make them agree, or rename one."
        )
    if first.choices != second.choices:
        raise InputError(
            f"The models give the index {first.name!r} different functions. Rename one."
        )
    hint = all(p.high_is_hint for p in (first, second) if p.high == high)
    start = min(max(first.start, low), high)
    return replace(first, start=start, low=low, high=high, high_is_hint=hint)
