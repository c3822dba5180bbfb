"""``autoMCStats``: Combine's choice of nuisance parameters for each bin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepinfer.formats.checks import check_parameters
from hepinfer.model.parameters import (
    MC_STATISTICS,
    GaussianConstraint,
    Parameter,
    PoissonConstraint,
)
from hepinfer.model.specification import BinFactors, BinShifts, Channel

_SHIFT_RANGE = 7.0  # Combine's, in σ
_LEAST_YIELD = 0.999  # in errors: a Poisson factor needs one effective event, up to rounding


def add_statistics(
    channel: Channel, weights: Sequence[float], threshold: float
) -> tuple[Channel, list[Parameter]]:
    """The channel with its bin-by-bin parameters, and those.

    A bin with more than ``threshold`` effective events gets one Gaussian shift of its total.
    Otherwise each process gets a Poisson factor, or a Gaussian shift where that cannot serve.
    ``weights`` are the samples' start normalisations, or 0 for those left out of that count.

    Parameters
    ----------
    channel
        A channel whose samples have MC errors.
    weights
        One number for each sample.
    threshold
        The first argument of ``autoMCStats``.
    """
    yields = np.array([np.maximum(sample.nominal, 0) for sample in channel.samples])
    errors = np.array([sample.errors for sample in channel.samples])
    total = weights @ yields
    variance = np.square(weights) @ errors**2
    shared: list[str | None] = [None] * len(total)
    factors = np.full(yields.shape, None)
    shifts = np.full(yields.shape, None)
    parameters: list[Parameter] = []
    for b in np.flatnonzero(variance > 0):
        check_parameters(len(parameters), f"autoMCStats of bin {channel.name!r}")
        name = f"prop_bin{channel.name}_bin{b}"
        if _rounded(total[b] ** 2 / variance[b]) > threshold:
            shared[b] = name
            parameters.append(_gaussian(name))
            continue
        for s in np.flatnonzero(errors[:, b] > 0):
            own = f"{name}_{channel.samples[s].name}"
            events = _rounded((yields[s, b] / errors[s, b]) ** 2)
            if yields[s, b] >= _LEAST_YIELD * errors[s, b] and events <= threshold:
                factors[s, b] = own
                constraint = PoissonConstraint(events, events)
                parameters.append(
                    Parameter(own, 1.0, 0.0, constraint=constraint, group=MC_STATISTICS)
                )
            else:
                shifts[s, b] = own
                parameters.append(_gaussian(own))
    samples = tuple(
        replace(
            sample,
            modifiers=(*sample.modifiers, BinFactors(tuple(factor)), BinShifts(tuple(shift))),
        )
        for sample, factor, shift in zip(channel.samples, factors, shifts, strict=True)
    )
    return replace(channel, samples=samples, total_shifts=tuple(shared)), parameters


def _rounded(value: float) -> float:
    return float(math.floor(value + 0.5))


def _gaussian(name: str) -> Parameter:
    return Parameter(
        name, 0.0, -_SHIFT_RANGE, _SHIFT_RANGE, constraint=GaussianConstraint(), group=MC_STATISTICS
    )
