"""The flat arrays that describe templates to the compiled kernel, and those that it fills."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array
from hepinfer.numerics.compiled import allocating


class Layout(NamedTuple):
    """A template model as arrays. Entry i of a ``*_start`` array begins item i's range."""

    # by bin, and by entry of the Jacobian
    row_start: Array
    column: Array
    total_slot: Array  # of the parameter that shifts the bin's total, or −1
    floored_bins: Array  # those whose total is raised to 0
    # by sample
    first_bin: Array
    cell_start: Array
    factor_start: Array
    variation_start: Array
    shift_start: Array
    log_morph: Array
    floor: Array
    kinked: Array  # whether variations can take a cell to the floor at a finite slope
    nominal_sum: Array  # to renormalise to, or 0
    # by cell, and by per-bin modifier
    nominal: Array
    error: Array
    local_start: Array
    local_slot: Array
    local_adds: Array
    # by factor
    factor_reach: Array  # within which it is a polynomial; beyond, an exponential
    factor_parameter: Array
    factor_slot: Array
    factor_polynomial: Array  # a row for each order from 0 to 6
    odd_exponent: Array
    even_exponent: Array
    # by variation; shifts by sample, bin and variation
    variation_parameter: Array
    variation_steepness: Array
    variation_slot: Array
    odd_shift: Array
    even_shift: Array
    # by formula in a bin and parameter of that formula: two entries, and the slope's place in x
    chain_source: Array
    chain_target: Array
    chain_slope: Array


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
    # Of each morphed cell above its floor, before it is raised to that; then of each floored bin.
    clearance: Array
    raised_jacobian: Array  # the entries that a bin had before its total was raised
    lever: Array  # the derivative of a cell's yield by its morphed value, at a fixed sum
    variation: Array  # rows: θ, its smoothed size and that one's two derivatives
    factor: Array  # rows: the polynomial part, two derivatives, and the exponent
    by_slot: Array


@allocating
def allocate(layout: Layout) -> Rates:
    """Space for one evaluation.

    Parameters
    ----------
    layout
        The templates.
    """
    bins = len(layout.total_slot)
    cells = len(layout.nominal)
    entries = len(layout.column)
    widest = 0
    for b in range(bins):
        widest = max(widest, layout.row_start[b + 1] - layout.row_start[b])
    return Rates(
        np.zeros(bins),
        np.zeros(cells),
        np.zeros(entries),
        np.zeros(entries),
        np.zeros(bins),
        np.zeros(bins),
        np.zeros(entries),
        np.zeros(cells),
        np.zeros(cells + len(layout.floored_bins)),
        np.zeros(entries if len(layout.floored_bins) else 0),
        np.zeros(cells),
        np.zeros((4, len(layout.variation_slot))),
        np.zeros((4, len(layout.factor_slot))),
        np.zeros((widest, 2)),
    )
