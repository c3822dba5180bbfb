"""Finds the template systematics that may have a deeper minimum on their other side.

−ln L is convex in the rates, so it lies above its tangent at a fit. Along one systematic that
tangent, with the constraint, is a lower bound on what any refit can reach, and it costs one matrix
product. Only where the bound dips again, to below the fit, is another fit worth starting.
"""

from __future__ import annotations

import numpy as np

from hepinfer.model.building import joint_positions
from hepinfer.model.data import Data
from hepinfer.model.model import Model
from hepinfer.model.template_arrays import Layout
from hepinfer.numerics.arrays import Array

_STEPS = np.array([0.2, 0.45, 0.7, 1.0, 1.4, 2.0, 2.7, 3.5])
VALUES = np.concatenate([-_STEPS[::-1], [0.0], _STEPS])
"""Where the bound is evaluated: densely where the two sides of a systematic are joined."""
# The even part of a systematic, in statistical σ. A second minimum needs its product with the
# residual to pass 0.13, so below this size it needs a residual of over 4σ.
MIN_ASYMMETRY = 0.03
# A sample with a free factor may grow to this many σ, however small its nominal yield.
FREE_SAMPLE_SIZE = 3.0
# The responses are stored densely. If they do not all fit, the most asymmetric are kept.
MAX_RESPONSES = 12_000_000
# The bound ignores how systematics scale each other, which is this share of its relief at most.
RELATIVE_MARGIN = 0.2
# A dip that is nearer than this to the fit, in σ, is the fit's own.
MIN_DISTANCE = 0.35
# Each start costs a fit, so a round tries only the most promising of each data set.
MAX_STARTS = 3
# In σ: a floor that a systematic meets within this distance makes it one-sided.
FLOOR_DISTANCE = 4.0
# A yield below this share of its nominal is on its floor.
FLOORED = 1e-6
# A bin with this many times the events that the fit expects would want that yield back.
LARGE_EXCESS = 2.0


class OneSided:
    """The response of each sample of a model's templates to its asymmetric systematics.

    Parameters
    ----------
    model
        The likelihood.
    position
        That of the templates among its terms.
    """

    def __init__(self, model: Model, position: int) -> None:
        term = model.terms[position].as_templates()
        assert term is not None
        self.term = term
        self.position = position
        sizes = _asymmetries(term.layout, model)
        sizes[~model.free] = 0
        most = max(1, MAX_RESPONSES // (len(VALUES) * len(term.layout.nominal)))
        largest = np.argsort(-sizes, kind="stable")[:most]
        self.parameters = np.sort(largest[sizes[largest] > MIN_ASYMMETRY])
        if not len(self.parameters):
            return
        # A factor that starts at 0 would hide its sample.
        reference = np.where(model.free & (model.low == 0) & (model.start == 0), 1.0, model.start)
        reference[self.parameters] = 0.0
        self.nominal = term.cells(reference[None])[0]
        self.responses = np.concatenate([self._response(reference, p) for p in self.parameters])
        self.allowed = (model.low[self.parameters, None] <= VALUES) & (
            model.high[self.parameters, None] >= VALUES
        )
        self.precision = np.zeros(len(model.names))
        self.measurement = np.zeros(len(model.names), dtype=int)
        arrays = model.auxiliary.arrays
        gaussian = np.flatnonzero(~model.auxiliary.poisson)
        self.precision[arrays.parameter[gaussian]] = arrays.sigma[gaussian] ** -2.0
        self.measurement[arrays.parameter[gaussian]] = gaussian
        self.joints = [(i, model.terms[i], model.columns[i]) for i in joint_positions(model.spec)]
        for _, joint, own in self.joints:
            at = model.start[None, own]
            self.precision[own] = joint.curvature_diagonal(at, at)[0]
        self.is_single = np.isin(self.parameters, arrays.parameter[gaussian])
        self.cell_bin = _bin_of_cells(term.layout)
        layout = term.layout
        has_floor = np.isfinite(layout.floor) & (np.diff(layout.variation_start) > 0)
        self.is_morphed = np.repeat(has_floor, np.diff(layout.cell_start))
        # Whether two minima must differ in a parameter with a single constraint.
        self.constraints_tell_minima = bool(self.is_single.all()) and not model.nonlinear

    def _response(self, reference: Array, parameter: int) -> Array:
        points = np.tile(reference, (len(VALUES), 1))
        points[:, parameter] = VALUES
        return np.nan_to_num(self.term.cells(points) - self.nominal)

    def starts(self, x: Array, data: Data, free: Array) -> tuple[Array, Array]:
        """Points from which to try again, and the row of ``x`` that each belongs to.

        Parameters
        ----------
        x, data
            K fits, and their one or K data sets.
        free
            Which parameters the fits may move.
        """
        rates, cells = self.term.rates_and_cells(x)
        bound = self._bound(x, rates, cells, data)
        is_dip = np.ones(bound.shape, dtype=bool)
        is_dip[:, :, 1:] = bound[:, :, 1:] < bound[:, :, :-1]
        is_dip[:, :, :-1] &= bound[:, :, :-1] <= bound[:, :, 1:]
        rows, systematic, value = np.unravel_index(np.flatnonzero(is_dip), bound.shape)
        columns = self.parameters[systematic]
        fitted = x[rows, columns]
        others = np.flatnonzero(free[columns] & (np.abs(VALUES[value] - fitted) > MIN_DISTANCE))
        gain = np.zeros(len(rows))
        gain[others] = _gain(bound[rows[others], systematic[others]], fitted[others], value[others])
        order = np.flatnonzero(gain > 0)
        order = order[np.lexsort((-gain[order], rows[order]))]
        rank = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
        chosen = order[rank < MAX_STARTS]
        starts = x[rows[chosen]]
        starts[np.arange(len(chosen)), columns[chosen]] = VALUES[value[chosen]]
        stuck = self._stuck_on_floor(rates, cells, data)
        centred = x[stuck]
        centred[:, self.parameters[free[self.parameters]]] = 0.0
        return np.vstack([starts, centred]), np.concatenate([rows[chosen], stuck])

    def _stuck_on_floor(self, rates: Array, cells: Array, data: Data) -> Array:
        """The fits with a sample on its floor in a bin that wants far more events.

        A floor has no slope, so nothing pulls such a fit back.
        """
        if not self.term.has_kinks:
            return np.zeros(0, dtype=int)
        is_floored = (cells > -FLOORED * self.nominal) & (cells < FLOORED * self.nominal)
        has_excess = (data.parts[self.position] > LARGE_EXCESS * rates)[:, self.cell_bin]
        return np.flatnonzero((is_floored & has_excess & self.is_morphed).any(axis=1))

    @np.errstate(all="ignore")
    def _bound(self, x: Array, rates: Array, cells: Array, data: Data) -> Array:
        """The tangent plus the constraint, up to a constant; shape (K, systematics, values)."""
        layout = self.term.layout
        counts = data.parts[self.position]
        residual = 1 - np.where(counts > 0, counts / rates, 0.0)
        first = layout.cell_start[:-1]
        lengths = np.diff(layout.cell_start)
        overlap = np.add.reduceat(cells * self.nominal, first, axis=1)
        scale = overlap / np.add.reduceat(self.nominal**2, first)
        scale = np.where(np.isfinite(scale), scale, 1.0)
        pulls = residual[:, self.cell_bin] * np.repeat(scale, lengths, axis=1)
        tangent = (pulls @ self.responses.T).reshape(len(rates), -1, len(VALUES))
        precision = self.precision[self.parameters, None]
        if self.is_single.any():
            measured = data.auxiliary[:, self.measurement[self.parameters], None]
            tangent -= self.is_single[:, None] * precision * measured * VALUES
        for position, joint, own in self.joints:
            # Its slope where one member is 0, and the others are as fitted.
            slopes = np.zeros(x.shape)
            slopes[:, own] = joint.gradient(x[:, own], data.parts[position])[1]
            slopes[:, own] += self.precision[own] * x[:, own]
            tangent -= slopes[:, self.parameters, None] * VALUES
        tangent += np.where(self.allowed, precision * VALUES**2 / 2, np.inf)
        return tangent


@np.errstate(invalid="ignore")
def _gain(bound: Array, fitted: Array, dip: Array) -> Array:
    """How far below its fit each dip may reach, given the bound along its systematic."""
    each = np.arange(len(dip))
    place = np.interp(fitted, VALUES, np.arange(len(VALUES)))
    own = bound[each, np.rint(place).astype(int)]
    relief = np.abs(own - bound[:, len(_STEPS)])
    slopes = np.diff(bound) / np.diff(VALUES)
    # Where the bound is convex, so is −ln L, and a dip is only the error of its slope.
    is_real = (np.diff(slopes) < 0).any(axis=1) & (np.abs(dip - place) > 1)
    return np.where(is_real, own - bound[each, dip] + RELATIVE_MARGIN * relief, 0.0)


def _bin_of_cells(layout: Layout) -> Array:
    offsets = np.repeat(layout.first_bin - layout.cell_start[:-1], np.diff(layout.cell_start))
    return np.arange(len(offsets)) + offsets


def _asymmetries(layout: Layout, model: Model) -> Array:
    """For each parameter, at most how many σ the mean of its two variations is from nominal."""
    bins = np.diff(layout.cell_start)
    samples = np.arange(len(bins))
    nominal = np.exp(layout.nominal, layout.nominal.copy(), where=layout.log_morph.repeat(bins))
    cell_bin = _bin_of_cells(layout)
    variance = np.maximum(np.bincount(cell_bin, np.abs(nominal)), 1e-3)[cell_bin]
    size = np.sqrt(np.add.reduceat(nominal**2 / variance, layout.cell_start[:-1]))

    factor_sample = np.repeat(samples, np.diff(layout.factor_start))
    has_free_factor = np.bincount(factor_sample, np.isinf(layout.factor_reach), len(bins)) > 0
    growth = np.where(has_free_factor & (size > 0), FREE_SAMPLE_SIZE / np.maximum(size, 1e-300), 1)
    growth = np.maximum(growth, 1.0)
    # An exponential bends too: its second derivative is that of an even part 4/15 its size.
    even = np.abs(layout.even_exponent) + 4 / 15 * layout.odd_exponent**2
    length = len(model.names)
    found = np.bincount(layout.factor_parameter, even * (size * growth)[factor_sample], length)

    variations = np.diff(layout.variation_start)
    entries = np.repeat(variations, bins)
    entry_cell = np.repeat(np.arange(len(entries)), entries)
    offsets = np.repeat(layout.variation_start[:-1], bins) - (np.cumsum(entries) - entries)
    entry_variation = np.arange(len(entry_cell)) + offsets[entry_cell]
    logarithmic = np.repeat(layout.log_morph, bins)[entry_cell]
    even = np.abs(layout.even_shift) * np.where(logarithmic, nominal[entry_cell], 1.0)
    # A floor that cuts one side off nearby makes that shift one-sided.
    odd = np.abs(layout.odd_shift)
    floor = np.repeat(layout.floor, bins)[entry_cell]
    even += odd / 2 * (~logarithmic & (nominal[entry_cell] - FLOOR_DISTANCE * odd < floor))
    squares = np.bincount(entry_variation, even**2 / variance[entry_cell], variations.sum())
    sizes = np.sqrt(squares) * np.repeat(growth, variations)
    return found[:length] + np.bincount(layout.variation_parameter, sizes, length)[:length]
