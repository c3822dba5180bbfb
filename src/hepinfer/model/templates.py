"""Histogram templates as a likelihood term."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.model.densities import counts_batch
from hepinfer.model.derived import Derived
from hepinfer.model.edges import Edges
from hepinfer.model.linearity import curved_in_factors
from hepinfer.model.specification import Channel
from hepinfer.model.specification.whole import parameter_names
from hepinfer.model.template_edges import edge_structure, edges_batch
from hepinfer.model.template_kernel import likelihood_batch, rates_batch
from hepinfer.model.template_layout import flatten
from hepinfer.model.term import BinnedTerm, Region
from hepinfer.numerics.arrays import Array, doubles

if TYPE_CHECKING:
    from hepinfer.model.formula import Formula

# Below this many parameters, a Hessian by channels would not repay building a term for each.
_WHOLE_HESSIAN = 400


class Templates(BinnedTerm):
    """Template channels on the compiled kernel. The term's parameters begin with ``leading``."""

    def __init__(
        self,
        channels: Sequence[Channel],
        formulas: Mapping[str, Formula],
        leading: Sequence[str] = (),
    ) -> None:
        self._channels = channels
        self._formulas = formulas
        self.derived = Derived(parameter_names(channels), formulas, leading)
        self.names = self.derived.names
        self.layout = layout = flatten(channels, self.derived)
        self.has_kinks = bool(layout.kinked.any()) or len(layout.floored_bins) > 0
        self.observed = doubles(np.concatenate([channel.observed for channel in channels]))
        self.blinded = tuple(channel.name for channel in channels if channel.blinded)
        ends = np.cumsum([0] + [len(channel.observed) for channel in channels]).tolist()
        self.regions = tuple(
            Region(c.name, slice(low, high), tuple(s.name for s in c.samples), c.edges, c.label)
            for c, low, high in zip(channels, ends, ends[1:], strict=False)
        )
        self._predicted = np.concatenate(
            [np.any([s.nominal != 0 for s in channel.samples], axis=0) for channel in channels]
        )
        # The entries of the kernel's Jacobian that belong to parameters, not formulas.
        self._kept = np.flatnonzero(layout.column < len(self.names))
        self._row = np.repeat(np.arange(ends[-1]), np.diff(layout.row_start))[self._kept]
        self._column = layout.column[self._kept]

    @functools.cached_property
    def nonlinear(self) -> tuple[str, ...]:
        # Asymmetric systematics are too many to scan; see `hepinfer.fitting.one_sided`.
        return tuple(curved_in_factors(self._channels, self._formulas))

    def as_templates(self) -> Templates:
        return self

    def rates(self, x: Array) -> Array:
        return rates_batch(self.layout, self.derived.extend(x), 0)[0]

    def cells(self, x: Array) -> Array:
        """Each sample's yield in each of its bins, in the order of the `layout`.

        Parameters
        ----------
        x
            K points.
        """
        return self.rates_and_cells(x)[1]

    def rates_and_cells(self, x: Array) -> tuple[Array, Array]:
        """`rates` and `cells` from one evaluation.

        Parameters
        ----------
        x
            K points.
        """
        return rates_batch(self.layout, self.derived.extend(x), 0)[:2]

    def jacobian(self, x: Array) -> tuple[Array, Array]:
        rates, _, entries = rates_batch(self.layout, self.derived.extend(x), 1)
        jacobian = np.zeros((*rates.shape, len(self.names)))
        jacobian[:, self._row, self._column] = entries[:, self._kept]
        return rates, jacobian

    def yields(self, x: Array) -> list[Array]:
        rates, cells, _ = rates_batch(self.layout, self.derived.extend(x), 0)
        found = []
        first = 0
        for region in self.regions:
            total = rates[:, None, region.bins]
            last = first + len(region.samples) * total.shape[2]
            block = cells[:, first:last].reshape(len(x), len(region.samples), -1)
            # A shift of a bin's total belongs to no one sample, so all share it.
            summed = block.sum(axis=1, keepdims=True)
            found.append(block * np.divide(total, summed, np.ones_like(total), where=summed != 0))
            first = last
        return found

    @functools.cached_property
    def _edge_structure(self) -> Edges:
        return edge_structure(self.layout)

    def empty_edges(self, points: int) -> Edges:
        """Room for the edges at so many ``points``.

        Parameters
        ----------
        points
            Their number.
        """
        structure = self._edge_structure
        shape = (points, len(structure.wall))
        return structure._replace(
            gap=np.zeros(shape),
            slope=np.zeros((points, len(structure.column))),
            cost=np.full(shape, np.inf),
            events=np.zeros(shape),
            lever=np.zeros(shape),
            share=np.zeros(shape),
        )

    def linearised_edges(self, x: Array, data: Array) -> Edges:
        edges = self.empty_edges(len(x))
        edges_batch(self.layout, self.derived.extend(x), doubles(data), edges)
        # The entries of formulas are 0, having been passed on to their parameters.
        return edges._replace(column=np.where(edges.column < len(self.names), edges.column, 0))

    def predicted_bins(self) -> Array:
        return self._predicted

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return -likelihood_batch(self.layout, self.derived.extend(x), doubles(data), 0)[0]

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        value, gradient = likelihood_batch(self.layout, self.derived.extend(x), doubles(data), 1)
        return -value, -gradient[:, : len(self.names)]

    def curvature_diagonal(self, x: Array, data: Array) -> Array:
        rates, _, entries = rates_batch(self.layout, self.derived.extend(x), 1)
        squares = entries[:, self._kept] ** 2 * counts_batch(doubles(data), rates)[2][:, self._row]
        return np.array([np.bincount(self._column, row, x.shape[1]) for row in squares])

    def hessian(self, x: Array, data: Array, steps: Array) -> Array:
        if len(self._channels) == 1 or len(x) < _WHOLE_HESSIAN:
            return self._hessian(x, data, steps)
        # Most parameters of a large model touch few channels.
        index = {name: i for i, name in enumerate(self.names)}
        total = np.zeros((len(x), len(x)))
        for channel, region in zip(self._channels, self.regions, strict=True):
            part = Templates([channel], self._formulas)
            own = np.array([index[name] for name in part.names], dtype=int)
            if steps[own].any():
                total[np.ix_(own, own)] += part._hessian(x[own], data[:, region.bins], steps[own])
        return total

    def _hessian(self, x: Array, data: Array, steps: Array) -> Array:
        # Parameters of different single bins never meet, so one from every bin can move at once.
        column = self._column
        local = (np.bincount(column, minlength=len(x)) == 1) & (steps > 0)
        wide = np.flatnonzero(~local & (steps > 0))
        members = column[local[column]]
        rows = self._row[local[column]]
        turn = np.arange(len(rows)) - np.searchsorted(rows, rows)
        directions = np.zeros((len(wide) + turn.max(initial=-1) + 1, len(x)))
        directions[np.arange(len(wide)), wide] = steps[wide]
        directions[len(wide) + turn, members] = steps[members]
        changes = self.gradient_changes(x, data, directions)
        second = np.zeros((len(x), len(x)))
        second[wide] = changes[: len(wide)] / steps[wide, None] * (steps > 0)
        second[np.ix_(members, wide)] = second[np.ix_(wide, members)].T
        i, j = np.nonzero(rows[:, None] == rows)
        second[members[i], members[j]] = (
            changes[len(wide) + turn[i], members[j]] / steps[members[i]]
        )
        return -(second + second.T) / 2
