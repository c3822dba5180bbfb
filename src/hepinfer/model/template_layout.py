"""Flattens template channels into the arrays that the kernel walks."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hepinfer.model.derived import Derived
from hepinfer.model.specification import (
    BinFactors,
    BinShifts,
    Channel,
    Factor,
    Normalisation,
    Sample,
    Variation,
)
from hepinfer.model.template_arrays import Layout
from hepinfer.numerics.arrays import Array

_REAL = {
    "floor",
    "nominal_sum",
    "nominal",
    "error",
    "odd_shift",
    "even_shift",
    "variation_steepness",
    "factor_reach",
    "odd_exponent",
    "even_exponent",
}
_FLAGS = {"log_morph", "kinked", "local_adds"}
# Unsigned indices spare the kernel its checks for negative ones.
_UNSIGNED = {"column", "local_slot", "factor_parameter", "factor_slot", "variation_slot"}
_UNSIGNED |= {"variation_parameter", "chain_source", "chain_target", "chain_slope"}
# Its exponential underflows to exactly 0, and unlike −∞ it can be added and subtracted.
_LOG_OF_ZERO = -999.0


def flatten(channels: Sequence[Channel], derived: Derived) -> Layout:
    """The layout of ``channels`` for the extended points of ``derived``.

    Parameters
    ----------
    channels
        The template channels.
    derived
        Their parameters and formulas.
    """
    builder = _Builder(derived)
    for channel in channels:
        builder.add_channel(channel)
    return builder.finish()


@functools.cache
def no_templates() -> Layout:
    """The layout of a model that has no template channel."""
    return flatten([], Derived([], {}))


class _Builder:
    def __init__(self, derived: Derived) -> None:
        self.index = {entry: i for i, entry in enumerate(derived.entries)}
        self.arguments = derived.arguments
        self.entries = 0
        # The ``*_start`` lists hold lengths until `finish` accumulates them.
        self.lists: dict[str, list[Any]] = defaultdict(list)

    def add_channel(self, channel: Channel) -> None:
        lists = self.lists
        shared: dict[str, int] = {}
        for sample in channel.samples:
            lists["first_bin"].append(len(lists["total_slot"]))
            self._add_factors(sample, shared)
            self._add_variations(sample, shared)
        own: list[dict[str, int]] = [{} for _ in channel.observed]

        def slot(name: str, b: int) -> int:
            if name in shared:
                return shared[name]
            return own[b].setdefault(name, len(shared) + len(own[b]))

        for sample in channel.samples:
            per_bin = [m for m in sample.modifiers if isinstance(m, BinFactors | BinShifts)]
            for b in range(len(own)):
                used = [(name, m) for m in per_bin if (name := m.parameters[b])]
                lists["local_start"].append(len(used))
                lists["local_slot"] += [slot(name, b) for name, _ in used]
                lists["local_adds"] += [isinstance(m, BinShifts) for _, m in used]
        columns = [self.index[name] for name in shared]
        links = self._links(shared)
        for b, name in enumerate(channel.total_shifts or [None] * len(own)):
            lists["total_slot"].append(slot(name, b) if name else -1)
            if channel.floor_totals and not name:
                lists["floored_bins"].append(len(lists["total_slot"]) - 1)
            for formula, parameter in links + self._links(own[b]):
                lists["chain_source"].append(self.entries + slot(formula, b))
                lists["chain_target"].append(self.entries + slot(parameter, b))
                lists["chain_slope"].append(self.index[formula, parameter])
            self.entries += len(shared) + len(own[b])
            lists["column"].append(np.array(columns + [self.index[name] for name in own[b]]))
            lists["row_start"].append(len(shared) + len(own[b]))

    def _links(self, names: Iterable[str]) -> list[tuple[str, str]]:
        return [(name, p) for name in names for p in self.arguments.get(name, ())]

    def _add_factors(self, sample: Sample, slots: dict[str, int]) -> None:
        lists = self.lists
        before = len(self.lists["factor_reach"])
        for modifier in sample.modifiers:
            if isinstance(modifier, Factor):
                reach = np.inf
                ends = (1.0, 1.0)
            elif isinstance(modifier, Normalisation) and not modifier.up == modifier.down == 1:
                reach = 1.0 if modifier.interpolation == "polynomial" else 0.0
                ends = (modifier.up, modifier.down)
            else:
                continue
            lists["factor_reach"].append(reach)
            lists["factor_ends"].append(ends)
            lists["factor_parameter"].append(self.index[modifier.parameter])
            lists["factor_slot"].append(slots.setdefault(modifier.parameter, len(slots)))
        lists["factor_start"].append(len(lists["factor_reach"]) - before)

    def _add_variations(self, sample: Sample, slots: dict[str, int]) -> None:
        lists = self.lists
        bins = len(sample.nominal)
        variations = [m for m in sample.modifiers if isinstance(m, Variation)]
        transform = _logarithm if sample.log_morph else np.asarray
        nominal = transform(sample.nominal)
        up = transform(np.reshape([v.up for v in variations], (-1, bins)))
        down = transform(np.reshape([v.down for v in variations], (-1, bins)))
        if sample.log_morph:  # a bin that is empty in any template has no ratio to morph by
            up = np.where((up == _LOG_OF_ZERO) | (nominal == _LOG_OF_ZERO), nominal, up)
            down = np.where((down == _LOG_OF_ZERO) | (nominal == _LOG_OF_ZERO), nominal, down)
        acting = np.flatnonzero(((up != nominal) | (down != nominal)).any(axis=1))
        variations = [variations[i] for i in acting]
        up = up[acting]
        down = down[acting]
        scale = np.array([v.scale for v in variations])
        lists["odd_shift"].append(((up - down).T / 2 * scale).ravel())
        lists["even_shift"].append((((up + down) / 2 - nominal).T * np.abs(scale)).ravel())
        for variation in variations:
            lists["variation_parameter"].append(self.index[variation.parameter])
            lists["variation_steepness"].append(abs(variation.scale) / variation.smoothing)
            lists["variation_slot"].append(slots.setdefault(variation.parameter, len(slots)))
        lists["variation_start"].append(len(variations))
        lists["shift_start"].append(len(variations) * bins)
        lists["cell_start"].append(bins)
        lists["nominal"].append(nominal)
        lists["error"].append(np.zeros(bins) if sample.errors is None else sample.errors)
        has_corner = sample.floor is not None and not sample.log_morph
        lists["kinked"].append(has_corner and len(variations) > 0)
        lists["log_morph"].append(sample.log_morph)
        lists["floor"].append(-np.inf if sample.floor is None else sample.floor)
        lists["nominal_sum"].append(sample.nominal.sum() if sample.renormalise else 0.0)

    def finish(self) -> Layout:
        up, down = np.reshape(self.lists["factor_ends"], (-1, 2)).T
        self.lists["odd_exponent"] = [(np.log(up) - np.log(down)) / 2]
        self.lists["even_exponent"] = [(np.log(up) + np.log(down)) / 2]
        self.polynomials = _polynomials(up, down, np.isinf(self.lists["factor_reach"]))
        return Layout(*map(self._array, Layout._fields))

    def _array(self, field: str) -> Array:
        values = self.lists[field]
        if field == "factor_polynomial":
            return self.polynomials
        if field.endswith("_start"):
            return np.cumsum([0, *values], dtype=np.int64)
        flat = np.concatenate(values) if values and isinstance(values[0], np.ndarray) else values
        if field in _REAL or field in _FLAGS:
            return np.array(flat, dtype=float if field in _REAL else bool)
        return np.array(flat, dtype=np.uint32 if field in _UNSIGNED else np.int64)


def _logarithm(values: Array) -> Array:
    return np.log(values, out=np.full(values.shape, _LOG_OF_ZERO), where=values > 0)


def _polynomials(up: Array, down: Array, linear: Array) -> Array:
    """The polynomials that meet both exponentials to second order at ±1, or are ``linear``."""
    above = np.log(up)
    below = -np.log(down)
    ends = [up - 1, up * above, up * above**2, down - 1, down * below, down * below**2]
    coefficients = np.vstack([~linear, _hermite_inverse() @ ends])
    coefficients[1, linear] = 1
    return np.ascontiguousarray(coefficients)


@functools.cache
def _hermite_inverse() -> Array:
    n = np.arange(1.0, 7.0)
    rows = [r for x in (1, -1) for r in (x**n, n * x ** (n - 1), n * (n - 1) * x ** (n - 2))]
    return np.linalg.inv(rows)
