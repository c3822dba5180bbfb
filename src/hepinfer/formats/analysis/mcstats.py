"""Nuisance parameters for the finite size of simulated samples.

Barlow and Beeston give every sample a factor in every bin, constrained by a Poisson count of its
effective number of events, n = (Σw)² / Σw². That is used where n is small. Where the samples'
sum has a large n, one Gaussian factor on the sum is equivalent and far cheaper. Only samples with
the same free factors are summed, so the width stays right wherever those factors move.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.model.parameters import (
    MC_STATISTICS,
    Constraint,
    GaussianConstraint,
    Parameter,
    PoissonConstraint,
)
from hepinfer.model.specification import BinFactors, Factor, Sample
from hepinfer.numerics.arrays import Array

# From here on the error is at most 20%, so the Gaussian reaches zero only beyond 5σ.
GAUSSIAN_FROM = 25.0
# Less than one effective event means that weights cancel, which is no Poisson process: its
# constraint would let the yield grow far past its error at no cost.
POISSON_FROM = 0.999
# An error below this share of the yield is rounding, and its constraint would spoil the fit.
NEGLIGIBLE = 1e-6

# A name, the samples that it multiplies, and the constraint of each bin that has a factor.
Factors = tuple[str, list[Sample], dict[int, Constraint]]


def add_mc_statistics(
    channel: str, samples: Sequence[Sample]
) -> tuple[list[Sample], list[Parameter], list[str]]:
    """The samples with per-bin factors for their ``errors``, the parameters, and notes."""
    pools: dict[frozenset[object], list[Sample]] = {}
    for sample in samples:
        if sample.errors is not None and sample.errors.any():
            free = frozenset(m for m in sample.modifiers if isinstance(m, Factor | BinFactors))
            pools.setdefault(free, []).append(sample)
    modifiers = {sample.name: list(sample.modifiers) for sample in samples}
    parameters = []
    notes = []
    for pool in pools.values():
        for name, members, found in _factors(channel, pool):
            bins = range(len(pool[0].nominal))
            factors = BinFactors(tuple(f"{name}[{i}]" if i in found else None for i in bins))
            for sample in members if found else ():
                modifiers[sample.name].append(factors)
            parameters += [
                Parameter(
                    f"{name}[{index}]", 1.0, 1e-10, constraint=constraint, group=MC_STATISTICS
                )
                for index, constraint in found.items()
            ]
        notes += _unconstrained(channel, pool)
    return [replace(s, modifiers=tuple(modifiers[s.name])) for s in samples], parameters, notes


def _moments(pool: list[Sample]) -> tuple[Array, Array]:
    """Yields and variances, by sample and bin."""
    return np.array([s.nominal for s in pool]), np.array([s.errors for s in pool]) ** 2


def _effective(yields: Array, variances: Array) -> Array:
    """The effective number of events, or 0 where no factor can express the error."""
    usable = (yields > 0) & (variances > (NEGLIGIBLE * yields) ** 2)
    return np.divide(yields**2, variances, out=np.zeros_like(yields), where=usable)


def _factors(channel: str, pool: list[Sample]) -> Iterator[Factors]:
    yields, variances = _moments(pool)
    together = _effective(yields.sum(0), variances.sum(0))
    # No factor on a yield at or below zero can carry its error, but one on the sum can.
    shared = (together >= GAUSSIAN_FROM) | ((yields <= 0) & (variances > 0)).any(0)
    if len(pool) == 1:
        shared |= together < POISSON_FROM
    name = pool[0].name + "_etc" * (len(pool) > 1)
    yield f"stat.{channel}.{name}", pool, _gaussian(together * shared)
    for sample, alone in zip(pool, _effective(yields, variances) * ~shared, strict=True):
        counted = alone >= POISSON_FROM
        yield f"count.{channel}.{sample.name}", [sample], _poisson(alone * counted)
        yield f"stat.{channel}.{sample.name}", [sample], _gaussian(alone * ~counted)


def _gaussian(effective: Array) -> dict[int, Constraint]:
    return {i: GaussianConstraint(1.0, n**-0.5) for i, n in enumerate(effective.tolist()) if n}


def _poisson(effective: Array) -> dict[int, Constraint]:
    return {i: PoissonConstraint(n, n) for i, n in enumerate(effective.tolist()) if n}


def _unconstrained(channel: str, pool: list[Sample]) -> list[str]:
    yields, variances = _moments(pool)
    lost = (yields <= 0) & (variances > 0) & (yields.sum(0) <= 0)
    return [
        f"Channel {channel!r}: the MC error of {sample.name!r} is left out in {bins.sum()} "
        f"bin(s), from bin {bins.argmax()}, where its yield is not positive."
        for sample, bins in zip(pool, lost, strict=True)
        if bins.any()
    ]
