"""The compiled template model: rates with their first and diagonal second derivatives.

One kernel walks flat arrays of modifiers, so no model needs compiling. A cell is one sample in
one bin. The Jacobian is sparse by rows; a modifier's slot is its parameter's place in a row.
Formulas arrive already evaluated, as entries of the point (see `Derived`).
"""

from __future__ import annotations

import math

import numpy as np

from hepinfer.model.densities import counts_constant, counts_deviance
from hepinfer.model.template_arrays import Layout, Rates, allocate
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import copy, inner, kernel, span

# A factor below this counts as 0, since derivatives relative to it could overflow.
_TINY = 1e-290


@inner
def smooth_abs(x: float, steepness: float) -> tuple[float, float, float]:
    """|x| rounded off within 1/steepness of 0, with two derivatives.

    Parameters
    ----------
    x
        The value of a systematic.
    steepness
        The reciprocal of the distance over which the two sides are joined.
    """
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
def _polynomial(c: Array, f: int, t: float) -> tuple[float, float, float]:
    """The polynomial in column ``f``, with two derivatives. A loop here would not vectorise."""
    c0 = c[0, f]
    c1 = c[1, f]
    c2 = c[2, f]
    c3 = c[3, f]
    c4 = c[4, f]
    c5 = c[5, f]
    c6 = c[6, f]
    return (
        c0 + t * (c1 + t * (c2 + t * (c3 + t * (c4 + t * (c5 + t * c6))))),
        c1 + t * (2 * c2 + t * (3 * c3 + t * (4 * c4 + t * (5 * c5 + t * 6 * c6)))),
        2 * c2 + t * (6 * c3 + t * (12 * c4 + t * (20 * c5 + t * 30 * c6))),
    )


@inner
def _interpolate(layout: Layout, x: Array, out: Rates) -> None:
    """Every variation and factor at ``x``, in long loops that vectorise.

    A factor's derivatives are relative to its value, unless that is 0.
    """
    variation = out.variation
    factor = out.factor
    for v in range(variation.shape[1]):
        variation[0, v] = x[layout.variation_parameter[v]]
    for v in range(variation.shape[1]):
        size, size_slope, size_bend = smooth_abs(variation[0, v], layout.variation_steepness[v])
        variation[1, v] = size
        variation[2, v] = size_slope
        variation[3, v] = size_bend
    for f in range(factor.shape[1]):
        factor[0, f] = x[layout.factor_parameter[f]]
    for f in range(factor.shape[1]):
        t = factor[0, f]
        exponent = 0.0
        odd = layout.odd_exponent[f]
        even = layout.even_exponent[f]
        value, slope, bend = _polynomial(layout.factor_polynomial, f, t)
        size, size_slope, size_bend = smooth_abs(t, 2.0)
        if not abs(t) < layout.factor_reach[f]:
            value = 1.0
            exponent = odd * t + even * size
            slope = odd + even * size_slope
            bend = slope**2 + even * size_bend
        inverse = 1.0 / (1.0 if abs(value) < _TINY else value)
        factor[0, f] = value
        factor[3, f] = exponent
        factor[1, f] = slope * inverse
        factor[2, f] = bend * inverse


@inner
def _normalisation(layout: Layout, sample: int, factor: Array) -> tuple[float, float]:
    """The product of a sample's factors, and what their relative derivatives are to multiply."""
    product = 1.0
    exponent = 0.0
    zeros = 0
    for f in span(layout.factor_start, sample):
        exponent += factor[3, f]
        if abs(factor[0, f]) < _TINY:
            zeros += 1
        else:
            product *= factor[0, f]
    if exponent != 0.0:
        product *= math.exp(exponent)
    if zeros == 0:
        return product, product
    for f in span(layout.factor_start, sample):  # a factor of 0 stops the others, but not itself
        if zeros > 1 or not abs(factor[0, f]) < _TINY:
            factor[1, f] = 0.0
            factor[2, f] = 0.0
    return 0.0, product


@inner
def _morph(layout: Layout, sample: int, order: int, out: Rates) -> float:
    """Morph a sample into ``out.cell`` and return the scale that renormalises it.

    ``out.gain`` receives each cell's derivative by its summed shifts, and
    ``out.by_slot[:, 1]`` the derivatives of the logarithm of the sample's sum.
    """
    cells = span(layout.cell_start, sample)
    variations = span(layout.variation_start, sample)
    odd = layout.odd_shift
    even = layout.even_shift
    variation = out.variation
    at = np.uint64(layout.shift_start[sample])
    for c in cells:
        value = layout.nominal[c]
        for v in variations:
            value += odd[at] * variation[0, v] + even[at] * variation[1, v]
            at += np.uint64(1)
        out.cell[c] = value
        out.gain[c] = 1.0
    if layout.log_morph[sample]:
        for c in cells:
            out.cell[c] = math.exp(out.cell[c])
            out.gain[c] = out.cell[c]
    if layout.floor[sample] > -math.inf:
        for c in cells:
            if layout.kinked[sample]:
                out.clearance[c] = out.cell[c] - layout.floor[sample]
            if out.cell[c] < layout.floor[sample]:
                out.cell[c] = layout.floor[sample]
                out.gain[c] = 0.0
    if layout.nominal_sum[sample] == 0.0:
        return 1.0
    total = 0.0
    for c in cells:
        total += out.cell[c]
    if order > 0:
        at = np.uint64(layout.shift_start[sample])
        for c in cells:
            share = out.gain[c] / total
            for v in variations:
                shift = odd[at] + even[at] * variation[2, v]
                out.by_slot[layout.variation_slot[v], 1] += share * shift
                at += np.uint64(1)
    return layout.nominal_sum[sample] / total


@inner
def _add_sample(layout: Layout, sample: int, x: Array, order: int, out: Rates) -> None:
    """Add one sample to the rates and, as ``order`` asks, to their derivatives."""
    factor = out.factor
    variation = out.variation
    by_slot = out.by_slot
    jacobian = out.jacobian
    second = out.second
    odd = layout.odd_shift
    even = layout.even_shift
    factors = span(layout.factor_start, sample)
    variations = span(layout.variation_start, sample)
    factor_slot = layout.factor_slot
    variation_slot = layout.variation_slot
    norm, product = _normalisation(layout, sample, factor)
    scale = _morph(layout, sample, order, out)
    mixed = order > 1 and len(variations) > 0
    if mixed:
        for f in factors:
            by_slot[factor_slot[f], 0] += product * factor[1, f]
    b = np.uint64(layout.first_bin[sample])
    at = np.uint64(layout.shift_start[sample])
    for c in span(layout.cell_start, sample):
        row = np.uint64(layout.row_start[b])
        morphed = scale * out.cell[c]
        base, gamma = _bin_modifiers(layout, c, row, x, morphed, norm, order, jacobian)
        out.cell[c] = norm * gamma * base
        out.rate[b] += out.cell[c]
        if order > 0:
            gain = gamma * scale * out.gain[c]
            out.lever[c] = norm * gamma * scale
            for v in variations:
                slot = variation_slot[v]
                shift = odd[at] + even[at] * variation[2, v]
                slope = gain * shift - gamma * morphed * by_slot[slot, 1]
                jacobian[row + slot] += norm * slope
                if order > 1:
                    bend = norm * gain * even[at] * variation[3, v]
                    second[row + slot] += bend + 2 * slope * by_slot[slot, 0]
                at += np.uint64(1)
            for f in factors:
                jacobian[row + factor_slot[f]] += product * gamma * base * factor[1, f]
                if order > 1:
                    second[row + factor_slot[f]] += product * gamma * base * factor[2, f]
        if layout.total_slot[b] >= 0:
            square = norm * layout.error[c] ** 2
            out.variance[b] += norm * square
            if order > 0:
                for f in factors:
                    out.variance_slope[row + factor_slot[f]] += product * square * factor[1, f]
        b += np.uint64(1)
    if mixed:
        for f in factors:
            by_slot[factor_slot[f], 0] = 0.0
    if layout.nominal_sum[sample] != 0.0:
        for v in variations:
            by_slot[variation_slot[v], 1] = 0.0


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
    slot = layout.local_slot
    adds = layout.local_adds
    column = layout.column
    modifiers = span(layout.local_start, cell)
    gamma = 1.0
    for m in modifiers:
        if adds[m]:
            base += x[column[row + slot[m]]] * layout.error[cell]
        else:
            gamma *= x[column[row + slot[m]]]
    if order > 0:
        for m in modifiers:
            slope = norm * (layout.error[cell] if adds[m] else base)
            for other in modifiers:
                if other != m and not adds[other]:
                    slope *= x[column[row + slot[other]]]
            jacobian[row + slot[m]] += slope
    return base, gamma


@inner
def evaluate(layout: Layout, x: Array, order: int, out: Rates) -> None:
    """Fill ``out`` with the rates at ``x`` and their derivatives up to ``order``.

    Parameters
    ----------
    layout
        The templates.
    x
        One point, with the values and slopes of any formulas.
    order
        0 for the rates, 1 with their Jacobian, 2 with the diagonal second derivatives too.
    out
        Space from `allocate`.
    """
    out.rate[:] = 0.0
    if order > 0:
        out.jacobian[:] = 0.0
    if order > 1:
        out.second[:] = 0.0
    _interpolate(layout, x, out)
    for sample in range(len(layout.first_bin)):
        _add_sample(layout, sample, x, order, out)
    for b in range(len(out.rate)):
        if out.variance[b] > 0.0:
            entry = layout.row_start[b] + layout.total_slot[b]
            shift = x[layout.column[entry]]
            error = math.sqrt(out.variance[b])
            out.rate[b] += shift * error
            out.jacobian[entry] += error
            out.variance[b] = 0.0
            for e in span(layout.row_start, b):
                out.jacobian[e] += shift / error * out.variance_slope[e]
                out.variance_slope[e] = 0.0
    if order > 0:
        for i, source in enumerate(layout.chain_source):
            out.jacobian[layout.chain_target[i]] += out.jacobian[source] * x[layout.chain_slope[i]]
        for source in layout.chain_source:
            out.jacobian[source] = 0.0
            out.second[source] = 0.0
    for i, b in enumerate(layout.floored_bins):
        out.clearance[len(out.cell) + i] = out.rate[b]
        if out.rate[b] < 0.0:
            out.rate[b] = 0.0
            for e in span(layout.row_start, b):
                out.raised_jacobian[e] = out.jacobian[e]
                out.jacobian[e] = 0.0
                out.second[e] = 0.0


@inner
def pull_back(layout: Layout, entries: Array, residual: Array, total: Array) -> None:
    """Add Σ_bins residual × entries to each parameter's ``total``.

    Parameters
    ----------
    layout
        The templates.
    entries
        Derivatives of the rates, laid out like the Jacobian.
    residual
        The derivative of −ln L by each rate.
    total
        One sum for each parameter.
    """
    for b in range(len(residual)):
        for e in span(layout.row_start, b):
            total[layout.column[e]] += residual[b] * entries[e]


@kernel
def rates_batch(layout: Layout, x: Array, order: int) -> tuple[Array, Array, Array]:
    """Rates, cell yields and, for ``order`` 1, the sparse Jacobian's entries at K points.

    Parameters
    ----------
    layout
        The templates.
    x
        The points, with the values and slopes of any formulas.
    order
        0 or 1.
    """
    out = allocate(layout)
    rates = np.zeros((len(x), len(out.rate)))
    cells = np.zeros((len(x), len(out.cell)))
    entries = np.zeros((len(x), len(out.jacobian) * order))
    for k in range(len(x)):
        evaluate(layout, x[k], order, out)
        copy(out.rate, rates[k])
        copy(out.cell, cells[k])
        copy(out.jacobian, entries[k])
    return rates, cells, entries


@kernel
def likelihood_batch(layout: Layout, x: Array, counts: Array, order: int) -> tuple[Array, Array]:
    """−ln L and, for ``order`` 1, its gradient, for K points and 1 or K rows of counts.

    Parameters
    ----------
    layout
        The templates.
    x, counts
        The points, with the values and slopes of any formulas, and the data sets.
    order
        0 or 1.
    """
    out = allocate(layout)
    value = np.zeros(len(x))
    gradient = np.zeros((len(x), x.shape[1] * order))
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
