"""The question `sweights`, and the weights of a channel that names the fit which gives them."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepinfer.api.weight_columns import output_paths, write_columns
from hepinfer.errors import HepinferError, InputError, NoAnswerError, nearest
from hepinfer.fitting.minuit import confirm
from hepinfer.fitting.orthogonal import OrthogonalWeights, dependence_p_value
from hepinfer.fitting.profile import best_fit
from hepinfer.fitting.summary import fit_result
from hepinfer.model.model import Model
from hepinfer.model.specification import ShapeChannel, Specification
from hepinfer.model.weighting import FittedWeights, SourceRows, SWeightRequest, Variance
from hepinfer.numerics.arrays import Array
from hepinfer.results.sweights import SWeights, WeightSums

# In −ln L. The fit goes on until rounding stops it, so that the weights have all their digits.
TOLERANCE = 1e-18
DOUBTFUL_DEPENDENCE = 2.7e-3  # the p-value of 3σ, which is noted: chance seldom gives it
CLEAR_DEPENDENCE = 5.7e-7  # that of 5σ, which is refused: chance does not give it

_resolving = contextvars.ContextVar("resolving sWeights", default=False)
_CHAINED = (
    "a fit that gives sWeights cannot itself take them from a fit. Write the first ones to a "
    "column with `sweights`, and give that as its 'weight' with 'weighted_data: independent'."
)


def sample_weights(
    model: Model, channel: str | None = None, variance: Variance = "fit", output: Path | None = None
) -> SWeights:
    """The weights of every sample of an unbinned channel: the work behind `sweights`.

    Parameters
    ----------
    model
        The model, with its observed data.
    channel
        The channel's name, if several are unbinned.
    variance
        The variance function.
    output
        The file for the columns, if any.
    """
    chosen = _unbinned_channel(model, channel)
    rows = _rows_of(chosen)
    paths = []
    if output is not None:
        paths = output_paths(output, rows.tables, model.spec.inputs)
    found = _weights_of(model, chosen, variance)
    aligned = np.zeros((len(found.samples), rows.size))
    aligned[:, rows.index] = found.values.T
    weights = dict(zip(found.samples, aligned, strict=True))
    if paths:
        write_columns(paths, rows.tables, weights)
    return SWeights(
        channel=chosen.name,
        variance=variance,
        events=len(chosen.observed),
        samples={
            name: WeightSums(sum=float(w.sum()), sum_of_squares=float(w @ w))
            for name, w in weights.items()
        },
        written=tuple(map(str, paths)),
        weights=weights,
    )


def _unbinned_channel(model: Model, name: str | None) -> ShapeChannel:
    channels = {channel.name: channel for channel in model.spec.shape_channels if channel.unbinned}
    if not channels:
        raise InputError("sWeights need single events. Give a channel 'unbinned: true'.")
    if model.data_label != "observed" or model.blinded:
        raise InputError("sWeights belong to observed events, not to blinded or expected data.")
    if name is None and len(channels) > 1:
        raise InputError(f"Choose the channel of the sWeights from {', '.join(channels)}.")
    if name is not None and name not in channels:
        raise InputError(f"There is no unbinned channel {name!r}. {nearest(name, channels)}")
    channel = channels[name or next(iter(channels))]
    if channel.fitted_weights is not None:
        raise InputError(f"Channel {channel.name!r}: {_CHAINED}")
    return channel


def _rows_of(channel: ShapeChannel) -> SourceRows:
    rows = channel.rows
    if rows is None or len(rows.index) != len(channel.observed):
        raise InputError(
            f"The events of channel {channel.name!r} are not known as rows of a table, to which "
            "sWeights could belong. Give the channel its 'data' in an analysis file or mapping."
        )
    if not rows.are_distinct:
        raise InputError(
            f"Channel {channel.name!r} takes several events from one row, but a row has one "
            "sWeight. Choose one candidate, as in mass[0], or flatten the table."
        )
    return rows


def _weights_of(model: Model, channel: ShapeChannel, variance: Variance) -> OrthogonalWeights:
    if model.discrete:
        raise InputError(
            f"sWeights need one shape for each sample, but {model.discrete[0]!r} chooses among "
            "functions. Pick one in the file, and compare the results of each."
        )
    found = confirm(model, best_fit(model, tolerance=TOLERANCE).x[0])
    result = fit_result(model, found)
    if not result.valid:
        raise NoAnswerError(result.notes[0])
    return OrthogonalWeights(model, found.x, channel, variance)


def with_sweights(spec: Specification, load: Callable[[Any], Model]) -> Specification:
    """``spec`` with the weights that its channels take from the fits of other analyses.

    Parameters
    ----------
    spec
        What a reader gave.
    load
        Makes the model of such an analysis.
    """
    if _resolving.get():
        raise InputError(_CHAINED)
    asking = [channel for channel in spec.shape_channels if channel.sweights is not None]
    if len(asking) > 1:
        raise InputError(
            f"Channels {asking[0].name!r} and {asking[1].name!r} both take sWeights from a fit, "
            "and their errors may be correlated. Fit them apart."
        )
    (channel,) = asking
    assert channel.sweights is not None
    token = _resolving.set(True)
    try:
        first = load(channel.sweights.analysis)
        weighted, notes = _weighted_by(first, channel, channel.sweights)
    except HepinferError as error:
        raise type(error)(f"{channel.place}: its sWeights: {error}") from None
    finally:
        _resolving.reset(token)
    return replace(
        spec,
        channels=tuple(weighted if each is channel else each for each in spec.channels),
        inputs=tuple(dict.fromkeys([*spec.inputs, *first.spec.inputs])),
        notes=(*spec.notes, *notes),
    )


def _weighted_by(
    first: Model, channel: ShapeChannel, request: SWeightRequest
) -> tuple[ShapeChannel, list[str]]:
    """The ``channel`` with those of its events that the ``first`` fit has, and their weights."""
    source = _unbinned_channel(first, request.channel)
    positions = _positions(_rows_of(channel), _rows_of(source))
    shared = positions >= 0
    positions = positions[shared]
    if not len(positions):
        raise InputError("the two analyses select no common event. Check their cuts and ranges.")
    found = _weights_of(first, source, request.variance)
    if request.sample not in found.samples:
        hint = nearest(request.sample, found.samples)
        raise InputError(f"channel {source.name!r} has no sample {request.sample!r}. {hint}")
    sample = found.samples.index(request.sample)
    notes = _check_independence(found, source, channel.observed[shared], positions)

    whole = found.dependence(sample)
    # The triangular factor stands for all the events that only the first fit has.
    unselected = np.linalg.qr(np.delete(whole.shifts, positions, axis=0), mode="r")
    others = np.vstack([whole.others, unselected])
    weighted = replace(
        channel,
        observed=channel.observed[shared],
        weights=found.values[positions, sample],
        fitted_weights=FittedWeights(whole.slopes[positions], whole.shifts[positions], others),
        rows=_rows_of(channel).take(shared),
        sweights=None,
    )
    notes.append(
        f"Channel {channel.name!r} has the sWeights of {request.sample!r}. Its errors include "
        "those of the fit that gave them."
    )
    return weighted, notes


def _positions(own: SourceRows, source: SourceRows) -> Array:
    """The position of each event among the ``source``'s, or −1."""
    pairs = zip(own.tables, source.tables, strict=False)
    if len(own.tables) != len(source.tables) or not all(a.is_like(b) for a, b in pairs):
        raise InputError(
            "the two analyses read different events. Give both the same files, in the same order."
        )
    positions = np.full(source.size, -1)
    positions[source.index] = np.arange(len(source.index))
    return positions[own.index]


def _check_independence(
    found: OrthogonalWeights, source: ShapeChannel, observed: Array, positions: Array
) -> list[str]:
    """Refuse a clear dependence of the fitted variables on the discriminating ones."""
    p_values = []
    for column in observed.T:
        control = np.full(len(source.observed), np.nan)
        control[positions] = column
        p_values.append(dependence_p_value(found.shares, source.observed, control))
    p = min(p_values) * len(p_values)
    finding = (
        f"its variable or its cut depends on the variable of {source.name!r} within a sample "
        f"(p = {p:.1g}), which biases a fit with sWeights."
    )
    if p < CLEAR_DEPENDENCE:
        raise NoAnswerError(
            f"{finding} Fit both variables together, narrow the first range, or split the "
            "background into samples that are each independent."
        )
    return [f"There is a hint that {finding}"] if p < DOUBTFUL_DEPENDENCE else []
