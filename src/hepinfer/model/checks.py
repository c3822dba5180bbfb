"""Refuses specifications that describe no sensible likelihood, naming the place."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.model.choices import check_choices
from hepinfer.model.specification import (
    BinFactors,
    BinShifts,
    Channel,
    Factor,
    Normalisation,
    Sample,
    ShapeChannel,
    Specification,
    Variation,
)
from hepinfer.model.specification.whole import (
    MAX_BINS,
    MAX_PARAMETERS,
    formula_order,
    parameter_names,
)
from hepinfer.numerics.arrays import Array


def check(spec: Specification) -> None:
    """Raise `InputError` for the first fault of ``spec``."""
    bins = sum(len(channel.observed) for channel in spec.template_channels)
    bins += sum(len(channel.observed) for channel in spec.shape_channels if not channel.unbinned)
    if bins > MAX_BINS or len(spec.parameters) > MAX_PARAMETERS:
        raise InputError(
            f"The model has {bins} bins and {len(spec.parameters)} parameters; the limits are "
            f"{MAX_BINS} and {MAX_PARAMETERS}. Rebin it or merge systematics."
        )
    if spec.is_empty:
        raise InputError("The model has no channel. Add one.")
    names = [parameter.name for parameter in spec.parameters]
    _unique("parameters", [*names, *spec.formulas])
    _unique("channels", (channel.name for channel in spec.channels))
    needed = [*spec.pois, *spec.search_over]
    for formula in formula_order(spec.formulas):
        needed += [name for name in spec.formulas[formula].names if name not in spec.formulas]
    needed += [name for term in spec.terms for name in term.names]
    needed += [name for regression in spec.regressions for name in regression.names]
    needed += [name for joint in spec.constraints for name in joint.names]
    needed += [name for name in parameter_names(spec.shape_channels) if name not in spec.formulas]
    if unknown := set(needed) - set(names):
        name = min(unknown)
        raise InputError(f"The model has no parameter {name!r}. {nearest(name, names)}")
    known = {*names, *spec.formulas}
    coefficients = {*spec.formulas, *(n for each in spec.formulas.values() for n in each.names)}
    for channel in spec.template_channels:
        _check_channel(channel, known)
        # Toys and Asimov data come from other parameter values than the nominal ones.
        if spec.data_label == "observed":
            _check_nominal_yields(channel, coefficients)
    for shapes in spec.shape_channels:
        _check_shape_channel(shapes, known)
    _check_constraints(spec)
    _check_sweighted(spec)
    check_choices(spec)
    if spec.weighted and any(parameter.choices for parameter in spec.parameters):
        raise InputError(
            "A choice of functions compares their likelihoods, and weighted data have none. Fit "
            "each function in a file of its own."
        )


def _check_sweighted(spec: Specification) -> None:
    """Refuse channels beside one with sWeights whose fluctuations are not independent of it."""
    for first, second in itertools.permutations(spec.shape_channels, 2):
        if first.fitted_weights is None:
            continue
        shared = first.rows and second.rows and first.rows.overlap(second.rows)
        if shared or second.fitted_weights is not None:
            raise InputError(
                f"Channel {first.name!r} takes sWeights from a fit, and its errors may be "
                f"correlated with those of {second.name!r}. Fit them apart."
            )


def _check_shape_channel(channel: ShapeChannel, known: set[str]) -> None:
    place = f"Channel {channel.name!r}"
    observables = channel.observables
    if not observables or not (channel.shapes or channel.samples):
        raise InputError(f"{place} has no samples or no observable. Fill it or remove it.")
    sample_names = [each.name for each in channel.shapes] + [each.name for each in channel.samples]
    _unique(f"samples of channel {channel.name!r}", sample_names)
    _unique(f"observables of channel {channel.name!r}", (each.name for each in observables))
    for observable in observables:
        if not observable.low < observable.high:
            raise InputError(f"{place}: the range of {observable.name!r} is empty. Correct it.")
    if channel.unbinned:
        _check_events(place, channel)
    if channel.unbinned and not channel.samples:
        return
    edges = [each.template_bins for each in observables if each.template_bins is not None]
    if len(edges) < len(observables):
        raise InputError(f"{place} has counts or templates, so its observables need edges.")
    bins = math.prod(len(each) - 1 for each in edges)
    for sample in channel.samples:
        _check_sample(f"{place}, sample {sample.name!r}", sample, bins, known)
    if not channel.unbinned:
        bins = math.prod(len(each.edges) - 1 for each in observables if each.edges is not None)
        if channel.observed.shape != (bins,):
            raise InputError(f"{place} has {bins} bins. Give it one count for each.")
        # The sum of weights in a bin may be negative, and their squares may not.
        _check_counts(place, channel.observed if channel.variances is None else channel.variances)


def _check_events(place: str, channel: ShapeChannel) -> None:
    events = channel.observed
    weights = channel.weights
    if weights is not None:
        if weights.shape != events.shape[:1] or not np.isfinite(weights).all():
            raise InputError(f"{place} needs one finite weight for each event. Correct them.")
        if len(weights) and weights.sum() <= 0:
            raise InputError(
                f"{place} has weights that add up to {weights.sum():g}, which no density "
                "describes. Check 'weight' and 'scale'."
            )
    if events.ndim != 2 or events.shape[1] != len(channel.observables):
        raise InputError(f"{place} is unbinned. Give its data one column for each observable.")
    for observable, values in zip(channel.observables, events.T, strict=True):
        if len(values) and not observable.low <= values.min() <= values.max() <= observable.high:
            raise InputError(
                f"{place} has events outside the range of {observable.name!r}. Leave them out."
            )


def _check_counts(place: str, counts: Array) -> None:
    _refuse(place, ~(np.isfinite(counts) & (counts >= 0)), "the data is negative or not finite")


def _check_constraints(spec: Specification) -> None:
    measured = [parameter.name for parameter in spec.parameters if parameter.constraint]
    for joint in spec.constraints:
        size = len(joint.names)
        matrix = joint.covariance
        is_square = joint.observed.shape == (size,) and matrix.shape == (size, size)
        is_finite = np.isfinite(matrix).all() and np.isfinite(joint.observed).all()
        if not (is_square and is_finite and _is_covariance(matrix)):
            raise InputError(
                f"The constraint of {', '.join(joint.names)} needs {size} finite values and a "
                "symmetric, positive definite covariance of that size. Correct it."
            )
        measured += joint.names
    for name, count in Counter(measured).items():
        if count > 1:
            raise InputError(f"Parameter {name!r} has two constraints. Keep one.")


def _is_covariance(matrix: Array) -> bool:
    if not (np.diag(matrix) > 0).all():
        return False
    errors = np.sqrt(np.diag(matrix))
    correlations = matrix / np.outer(errors, errors)
    return np.allclose(correlations, correlations.T) and np.linalg.eigvalsh(correlations)[0] > 0


def _unique(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"Two {kind} are named {name!r}. Rename one.")


def _check_channel(channel: Channel, known: set[str]) -> None:
    place = f"Channel {channel.name!r}"
    observed = channel.observed
    if not channel.samples or not len(observed):
        raise InputError(f"{place} has no samples or no bins. Fill it or remove it.")
    _unique(f"samples of channel {channel.name!r}", (sample.name for sample in channel.samples))
    _check_counts(place, observed)
    for sample in channel.samples:
        _check_sample(f"{place}, sample {sample.name!r}", sample, len(observed), known)


def _check_nominal_yields(channel: Channel, coefficients: set[str]) -> None:
    place = f"Channel {channel.name!r}"
    observed = channel.observed
    nominal = np.array([sample.nominal for sample in channel.samples])
    # A floor keeps a yield from going negative, but is no prediction.
    floors = np.array([-np.inf if sample.floor is None else 0.0 for sample in channel.samples])
    total = np.maximum(nominal, floors[:, None]).sum(axis=0)
    # The sum means nothing where a negative term has a coefficient, as interference does.
    is_plain = np.ones(len(observed), dtype=bool)
    for sample in channel.samples if coefficients else ():
        if any(isinstance(m, Factor) and m.parameter in coefficients for m in sample.modifiers):
            is_plain &= sample.nominal >= 0
    _refuse(place, is_plain & (total < 0), "the samples add up to a negative yield")
    is_unexplained = is_plain & (total == 0) & (observed > 0)
    _refuse(place, is_unexplained, "there is data but no sample predicts any")


def _refuse(place: str, bad: Array, cause: str) -> None:
    if bad.any():
        raise InputError(
            f"{place}, bin {bad.argmax()} (counting from 0): {cause}. "
            "Correct the input, merge the bin with a neighbour, or leave it out."
        )


def _check_sample(place: str, sample: Sample, bins: int, known: set[str]) -> None:
    lengths = {len(sample.nominal)}
    variations = []
    for modifier in sample.modifiers:
        if isinstance(modifier, BinFactors | BinShifts):
            lengths.add(len(modifier.parameters))
            names = [name for name in modifier.parameters if name]
        else:
            names = [modifier.parameter]
        if not known.issuperset(names):
            name = min(set(names) - known)
            raise InputError(f"{place}: no parameter {name!r}. {nearest(name, known)}")
        if isinstance(modifier, Variation):
            lengths |= {len(modifier.up), len(modifier.down)}
            variations.append(modifier)
        elif isinstance(modifier, Normalisation) and not (
            0 < modifier.up < math.inf and 0 < modifier.down < math.inf
        ):
            raise InputError(
                f"{place}: systematic {modifier.parameter!r} scales the sample by {modifier.up:g} "
                f"and {modifier.down:g}, but exponential interpolation needs positive factors. "
                "Use a small positive factor, or a shape systematic, which is linear."
            )
    if lengths != {bins}:
        raise InputError(
            f"{place} or one of its modifiers has {max(lengths - {bins})} bins, but the data has "
            f"{bins}. Give them the same binning."
        )
    _refuse(place, ~np.isfinite(sample.nominal), "the yield is not finite")
    if not np.isfinite([(v.up, v.down) for v in variations]).all():
        for v in variations:
            bad = ~(np.isfinite(v.up) & np.isfinite(v.down))
            _refuse(place, bad, f"systematic {v.parameter!r} is not finite")
