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

from hepinfer.arrays import Array
from hepinfer.model.parameters import GaussianConstraint, Parameter, PoissonConstraint
from hepinfer.model.specification import BinFactors, Factor, Sample

GROUP = "MC statistics"
# From here on the error is at most 20%, so the Gaussian reaches zero only beyond 5σ.
GAUSSIAN_FROM = 25.0
# An error below this share of the yield is rounding, and its constraint would spoil the fit.
NEGLIGIBLE = 1e-6


def add_mc_statistics(
    channel: str, samples: Sequence[Sample], gaussian_from: float = GAUSSIAN_FROM
) -> tuple[list[Sample], list[Parameter], list[str]]:
    """The samples with per-bin factors for their ``errors``, the parameters, and notes."""
    pools: dict[frozenset[object], list[Sample]] = {}
    for sample in samples:
        if sample.errors is not None and sample.errors.any():
            free = frozenset(m for m in sample.modifiers if isinstance(m, Factor | BinFactors))
            pools.setdefault(free, []).append(sample)
    modifiers = {sample.name: list(sample.modifiers) for sample in samples}
    parameters, notes = [], []
    for pool in pools.values():
        for name, members, found in _factors(channel, pool, gaussian_from):
            names = [f"{name}[{index}]" if index in found else None for index in range(_size(pool))]
            for sample in members if found else ():
                modifiers[sample.name].append(BinFactors(tuple(names)))
            parameters += [
                Parameter(f"{name}[{index}]", 1.0, 1e-10, constraint=constraint, group=GROUP)
                for index, constraint in found.items()
            ]
        notes += _unconstrained(channel, pool)
    return [replace(s, modifiers=tuple(modifiers[s.name])) for s in samples], parameters, notes


def _size(pool: list[Sample]) -> int:
    return len(pool[0].nominal)


def _moments(pool: list[Sample]) -> tuple[Array, Array]:
    """Yields and variances, by sample and bin."""
    return np.array([s.nominal for s in pool]), np.array([s.errors for s in pool]) ** 2


def _effective(yields: Array, variances: Array) -> Array:
    """The effective number of events, or 0 where no factor can express the error."""
    usable = (yields > 0) & (variances > (NEGLIGIBLE * yields) ** 2)
    return np.divide(yields**2, variances, out=np.zeros_like(yields), where=usable)


def _factors(
    channel: str, pool: list[Sample], gaussian_from: float
) -> Iterator[tuple[str, list[Sample], dict[int, GaussianConstraint | PoissonConstraint]]]:
    yields, variances = _moments(pool)
    together = _effective(yields.sum(0), variances.sum(0))
    # A sample whose weights cancel has no Poisson count of its own, but its pool has an error.
    cancelling = ((yields <= 0) & (variances > 0)).any(0)
    shared = (together > 0) & ((together >= gaussian_from) | cancelling)
    suffix = pool[0].name + "_etc" * (len(pool) > 1)
    sigmas = {int(i): float(together[i] ** -0.5) for i in np.flatnonzero(shared)}
    yield (
        f"stat.{channel}.{suffix}",
        pool,
        {i: GaussianConstraint(1.0, s) for i, s in sigmas.items()},
    )
    for sample, alone in zip(pool, _effective(yields, variances), strict=True):
        counts = {int(i): float(alone[i]) for i in np.flatnonzero(~shared & (alone > 0))}
        constraints = {i: PoissonConstraint(n, n) for i, n in counts.items()}
        yield f"count.{channel}.{sample.name}", [sample], dict(constraints)


def _unconstrained(channel: str, pool: list[Sample]) -> list[str]:
    yields, variances = _moments(pool)
    lost = (yields <= 0) & (variances > 0) & (yields.sum(0) <= 0)
    return [
        f"Channel {channel!r}: the MC error of {sample.name!r} is left out in {bins.sum()} "
        f"bin(s), from bin {bins.argmax()}, where its yield is not positive."
        for sample, bins in zip(pool, lost, strict=True)
        if bins.any()
    ]
