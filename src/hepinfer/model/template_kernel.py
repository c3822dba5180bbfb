"""The compiled template model: rates with their first and diagonal second derivatives.

One kernel walks flat arrays of modifiers, so no model needs compiling. A cell is one sample in
one bin. The Jacobian is sparse by rows; a modifier's slot is its parameter's place in a row.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.compiled import copy, inner, kernel
from hepinfer.model.densities import counts_constant, counts_deviance

LINEAR, POLYNOMIAL, EXPONENT = 0, 1, 2


class Layout(NamedTuple):
    """A template model as arrays. Entry i of a ``*_start`` array begins item i's range."""

    # by bin, and by entry of the Jacobian
    row_start: Array
    column: Array
    total_slot: Array  # of the parameter that shifts the bin's total, or −1
    # by sample
    first_bin: Array
    cell_start: Array
    factor_start: Array
    variation_start: Array
    shift_start: Array
    log_morph: Array
    floor: Array
    nominal_sum: Array  # to renormalise to, or 0
    # by cell, and by per-bin modifier
    nominal: Array
    error: Array
    floor_width: Array  # over which the corner at the floor is rounded; 0 in the exact model
    local_start: Array
    local_slot: Array
    local_adds: Array
    # by factor
    factor_kind: Array
    factor_parameter: Array
    factor_slot: Array
    factor_coefficients: Array  # ln up, −ln down, then the polynomial's orders 1 to 6
    # by variation; shifts by sample, bin and variation
    variation_basis: Array
    variation_slot: Array
    odd_shift: Array
    even_shift: Array
    # by distinct pair of parameter and smoothing
    basis_parameter: Array
    basis_steepness: Array


class Rates(NamedTuple):
    """The kernel's results and scratch space, reused from point to point."""

    rate: Array
    cell: Array
    jacobian: Array
    second: Array  # ∂²ν/∂θ², laid out like the Jacobian
    residual: Array
    variance: Array
    variance_slope: Array
    gain: Array
    corner: Array
    basis: Array  # θ, its smoothed size and that one's two derivatives
    own: Array  # the same for one sample's variations, in rows that vectorise
    factor: Array
    by_slot: Array


@kernel
def allocate(layout: Layout) -> Rates:
    """Space for one evaluation."""
    bins, cells, entries = len(layout.total_slot), len(layout.nominal), len(layout.column)
    widest, longest = 0, 0
    for b in range(bins):
        widest = max(widest, layout.row_start[b + 1] - layout.row_start[b])
    for s in range(len(layout.first_bin)):
        longest = max(longest, layout.factor_start[s + 1] - layout.factor_start[s])
        longest = max(longest, layout.variation_start[s + 1] - layout.variation_start[s])
    return Rates(
        np.zeros(bins),
        np.zeros(cells),
        np.zeros(entries),
        np.zeros(entries),
        np.zeros(bins),
        np.zeros(bins),
        np.zeros(entries),
        np.zeros(cells),
        np.zeros(cells),
        np.zeros((len(layout.basis_parameter), 4)),
        np.zeros((4, longest)),
        np.zeros((longest, 4)),
        np.zeros((widest, 2)),
    )


@inner
def smooth_abs(x: float, steepness: float) -> tuple[float, float, float]:
    """|x| rounded off within 1/steepness of 0, with two derivatives."""
    y = x * steepness
    if abs(y) >= 1.0:
        return abs(x), math.copysign(1.0, x), 0.0
    s = y * y
    return (
        x * y * (15 + s * (3 * s - 10)) / 8,
        y * (30 + s * (18 * s - 40)) / 8,
        steepness * (30 + s * (90 * s - 120)) / 8,
    )


@inner
def _factors(layout: Layout, sample: int, x: Array, factor: Array) -> float:
    """A sample's normalisation; ``factor[:, 1:3]`` receives its derivatives by each factor."""
    first = layout.factor_start[sample]
    count = layout.factor_start[sample + 1] - first
    c, product = layout.factor_coefficients, 1.0
    for i in range(count):
        f = first + i
        t, kind = x[layout.factor_parameter[f]], layout.factor_kind[f]
        if kind == LINEAR:
            value, slope, bend = t, 1.0, 0.0
        elif kind == POLYNOMIAL and abs(t) < 1.0:
            value, slope, bend = c[f, 7], 0.0, 0.0
            for order in range(6, 0, -1):
                bend = bend * t + 2 * slope
                slope = slope * t + value
                value = value * t + (c[f, order] if order > 1 else 1.0)
        else:
            mean, half_gap = (c[f, 0] + c[f, 1]) / 2, (c[f, 0] - c[f, 1]) / 2
            size, size_slope, size_bend = smooth_abs(t, 2.0)
            log_slope = mean + half_gap * size_slope
            value = math.exp(mean * t + half_gap * size)
            slope, bend = value * log_slope, value * (log_slope**2 + half_gap * size_bend)
        factor[i, 0], factor[i, 1], factor[i, 2], factor[i, 3] = value, slope, bend, product
        product *= value
    # Products from both ends give "all the others" without dividing by a factor that may be 0.
    after = 1.0
    for i in range(count - 1, -1, -1):
        others = factor[i, 3] * after
        factor[i, 1] *= others
        factor[i, 2] *= others
        after *= factor[i, 0]
    return product


@inner
def _morph(layout: Layout, sample: int, order: int, out: Rates) -> float:
    """Morph a sample into ``out.cell`` and return the scale that renormalises it.

    ``out.gain`` and ``out.corner`` receive each cell's two derivatives by its summed shifts, and
    ``out.by_slot[:, 1]`` the derivatives of the logarithm of the sample's sum.
    """
    cells = range(layout.cell_start[sample], layout.cell_start[sample + 1])
    first, last = layout.variation_start[sample], layout.variation_start[sample + 1]
    bases, slots = layout.variation_basis[first:last], layout.variation_slot[first:last]
    odd, even, own = layout.odd_shift, layout.even_shift, out.own
    for i in range(len(bases)):
        for row in range(4):
            own[row, i] = out.basis[bases[i], row]
    total, at = 0.0, np.uint64(layout.shift_start[sample])
    for c in cells:
        value = layout.nominal[c]
        for i in range(len(bases)):
            value += odd[at + np.uint64(i)] * own[0, i] + even[at + np.uint64(i)] * own[1, i]
        at += np.uint64(len(bases))
        gain = 1.0
        if layout.log_morph[sample]:
            value = gain = math.exp(value)
        width, corner = layout.floor_width[c], 0.0
        rise = value - layout.floor[sample] + width
        if rise < 0.0:
            value, gain = layout.floor[sample], 0.0
        elif rise < 2 * width:
            corner = 0.5 / width
            value, gain = layout.floor[sample] + corner * rise**2 / 2, corner * rise
        out.cell[c], out.gain[c], out.corner[c] = value, gain, corner
        total += value
    if layout.nominal_sum[sample] == 0.0:
        return 1.0
    if order > 0:
        at = np.uint64(layout.shift_start[sample])
        for c in cells:
            share = out.gain[c] / total
            for i in range(len(bases)):
                out.by_slot[slots[i], 1] += share * (odd[at] + even[at] * own[2, i])
                at += np.uint64(1)
    return layout.nominal_sum[sample] / total


@inner
def _add_sample(layout: Layout, sample: int, x: Array, order: int, out: Rates) -> None:
    """Add one sample to the rates and, as ``order`` asks, to their derivatives."""
    factor, own, by_slot = out.factor, out.own, out.by_slot
    jacobian, second, odd, even = out.jacobian, out.second, layout.odd_shift, layout.even_shift
    norm = _factors(layout, sample, x, factor)
    scale = _morph(layout, sample, order, out)
    first, last = layout.variation_start[sample], layout.variation_start[sample + 1]
    slots = layout.variation_slot[first:last]
    factor_slots = layout.factor_slot[layout.factor_start[sample] : layout.factor_start[sample + 1]]
    for i in range(len(factor_slots)):
        by_slot[factor_slots[i], 0] += factor[i, 1]
    b, at = layout.first_bin[sample], np.uint64(layout.shift_start[sample])
    for c in range(layout.cell_start[sample], layout.cell_start[sample + 1]):
        row = np.uint64(layout.row_start[b])
        morphed = scale * out.cell[c]
        base, gamma = _bin_modifiers(layout, c, row, x, morphed, norm, order, jacobian)
        out.cell[c] = norm * gamma * base
        out.rate[b] += out.cell[c]
        if order > 0:
            gain, corner = gamma * scale * out.gain[c], gamma * scale * out.corner[c]
            for i in range(len(slots)):
                slot = slots[i]
                shift = odd[at] + even[at] * own[2, i]
                slope = gain * shift - gamma * morphed * by_slot[slot, 1]
                jacobian[row + slot] += norm * slope
                if order > 1:
                    bend = norm * (gain * even[at] * own[3, i] + corner * shift**2)
                    second[row + slot] += bend + 2 * slope * by_slot[slot, 0]
                at += np.uint64(1)
            for i in range(len(factor_slots)):
                jacobian[row + factor_slots[i]] += gamma * base * factor[i, 1]
                if order > 1:
                    second[row + factor_slots[i]] += gamma * base * factor[i, 2]
        if layout.total_slot[b] >= 0:
            square = norm * layout.error[c] ** 2
            out.variance[b] += norm * square
            for i in range(len(factor_slots)):
                out.variance_slope[row + factor_slots[i]] += square * factor[i, 1]
        b += 1
    for slot in factor_slots:
        by_slot[slot, 0] = 0.0
    for slot in slots:
        by_slot[slot, 1] = 0.0


@inner
def _bin_modifiers(
    layout: Layout,
    cell: int,
    row: np.uint64,
    x: Array,
    base: float,
    norm: float,
    order: int,
    jacobian: Array,
) -> tuple[float, float]:
    """A cell's yield after its own shifts, and the product of its own factors."""
    first, last = layout.local_start[cell], layout.local_start[cell + 1]
    slot, adds, column = layout.local_slot, layout.local_adds, layout.column
    gamma = 1.0
    for m in range(first, last):
        if adds[m]:
            base += x[column[row + slot[m]]] * layout.error[cell]
        else:
            gamma *= x[column[row + slot[m]]]
    if order > 0:
        for m in range(first, last):
            slope = norm * (layout.error[cell] if adds[m] else base)
            for other in range(first, last):
                if other != m and not adds[other]:
                    slope *= x[column[row + slot[other]]]
            jacobian[row + slot[m]] += slope
    return base, gamma


@inner
def evaluate(layout: Layout, x: Array, order: int, out: Rates) -> None:
    """Fill ``out`` with the rates at ``x`` and their derivatives up to ``order``."""
    out.rate[:] = 0.0
    if order > 0:
        out.jacobian[:] = 0.0
    if order > 1:
        out.second[:] = 0.0
    basis = out.basis
    for v in range(len(basis)):
        basis[v, 0] = x[layout.basis_parameter[v]]
        basis[v, 1], basis[v, 2], basis[v, 3] = smooth_abs(basis[v, 0], layout.basis_steepness[v])
    for sample in range(len(layout.first_bin)):
        _add_sample(layout, sample, x, order, out)
    for b in range(len(out.rate)):
        if out.variance[b] > 0.0:
            entry = layout.row_start[b] + layout.total_slot[b]
            shift, error = x[layout.column[entry]], math.sqrt(out.variance[b])
            out.rate[b] += shift * error
            out.jacobian[entry] += error
            out.variance[b] = 0.0
            for e in range(layout.row_start[b], layout.row_start[b + 1]):
                out.jacobian[e] += shift / error * out.variance_slope[e]
                out.variance_slope[e] = 0.0


@inner
def pull_back(layout: Layout, entries: Array, residual: Array, total: Array) -> None:
    """Add Σ_bins residual × entries to each parameter's ``total``."""
    for b in range(len(residual)):
        for e in range(np.uint64(layout.row_start[b]), np.uint64(layout.row_start[b + 1])):
            total[layout.column[e]] += residual[b] * entries[e]


@kernel
def rates_batch(layout: Layout, x: Array, order: int) -> tuple[Array, Array, Array]:
    """Rates, cell yields and, for ``order`` 1, the sparse Jacobian's entries at K points."""
    out = allocate(layout)
    rates, cells = np.zeros((len(x), len(out.rate))), np.zeros((len(x), len(out.cell)))
    entries = np.zeros((len(x), len(out.jacobian) * order))
    for k in range(len(x)):
        evaluate(layout, x[k], order, out)
        copy(out.rate, rates[k])
        copy(out.cell, cells[k])
        copy(out.jacobian, entries[k])
    return rates, cells, entries


@kernel
def likelihood_batch(layout: Layout, x: Array, counts: Array, order: int) -> tuple[Array, Array]:
    """−ln L and, for ``order`` 1, its gradient, for K points and 1 or K rows of counts."""
    out = allocate(layout)
    value, gradient = np.zeros(len(x)), np.zeros((len(x), x.shape[1] * order))
    constant = 0.0
    for k in range(len(x)):
        row = counts[k % len(counts)]
        if k < len(counts):
            constant = counts_constant(row)
        evaluate(layout, x[k], order, out)
        value[k] = constant + counts_deviance(row, out.rate, out.residual)
        if order > 0:
            pull_back(layout, out.jacobian, out.residual, gradient[k])
    return value, gradient
