"""Gauss-Legendre rules that integrate a shape over bins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepinfer.arrays import Array, doubles
from hepinfer.compiled import kernel
from hepinfer.errors import InputError

_ORDER, _MAX_HALVINGS, _MAX_EXTRA_PANELS = 5, 40, 4000
# The share of its area that a moving shape may lose once the panels run out.
_WORST = 1e-3
_legendre = functools.cache(np.polynomial.legendre.leggauss)


class Rule(NamedTuple):
    """Nodes and weights in rising order. Those of bin b begin at ``first[b]``."""

    nodes: Array
    weights: Array
    first: Array

    def integrate(self, values: Array) -> Array:
        """The integrals over bins, (K, bins), of values at the nodes."""
        return _sum_by_bin(doubles(values), self.weights, self.first)


@kernel
def _sum_by_bin(values: Array, weights: Array, first: Array) -> Array:
    found = np.empty((len(values), len(first) - 1))
    for k in range(len(values)):
        for b in range(len(first) - 1):
            total, node = 0.0, np.uint64(first[b])
            while node < np.uint64(first[b + 1]):
                total += values[k, node] * weights[node]
                node += np.uint64(1)
            found[k, b] = total
    return found


def gauss_rule(edges: Array, panels: Array, order: int = _ORDER) -> Rule:
    """``order`` nodes in each of the ``panels``, whose edges include those of the bins."""
    nodes, weights = _legendre(order)
    half = np.diff(panels)[:, None] / 2
    places = (panels[:-1, None] + half * (1 + nodes)).ravel()
    return Rule(places, (half * weights).ravel(), order * np.searchsorted(panels, edges))


def adapted_rule(
    density: Callable[[Array], Array], edges: Array, tolerance: float, moves: bool
) -> Rule:
    """A rule that integrates every row of ``density(x)`` over each bin to a relative tolerance.

    Panels are halved until that changes nothing. If the shape ``moves``, its sharpest feature
    can be anywhere, and the narrowest panel serves everywhere.
    """

    def rough(panels: Array, order: int) -> Array:
        whole = gauss_rule(panels, panels, order)
        halves = gauss_rule(panels, np.union1d(panels, panels[:-1] + np.diff(panels) / 2), order)
        coarse, fine = (rule.integrate(density(rule.nodes)) for rule in (whole, halves))
        owner = np.searchsorted(edges, panels[:-1], "right") - 1
        bins = np.add.reduceat(np.abs(fine), np.searchsorted(panels, edges[:-1]), axis=1)
        scale = bins[:, owner] + 1e-4 * bins.sum(axis=1, keepdims=True) / len(edges)
        return (np.abs(coarse - fine) > tolerance * scale).any(axis=0)

    for order in (2, 3):
        if not rough(edges, order).any():
            return gauss_rule(edges, edges, order)
    panels = edges
    for _ in range(_MAX_HALVINGS):
        split = rough(panels, _ORDER)
        if not split.any() or len(panels) > len(edges) + _MAX_EXTRA_PANELS:
            break
        panels = np.union1d(panels, (panels[:-1] + np.diff(panels) / 2)[split])
    if moves and len(panels) > len(edges):
        narrowest = np.diff(panels)[~np.isin(panels[1:], edges)].min()
        step = max(narrowest, (edges[-1] - edges[0]) / _MAX_EXTRA_PANELS)
        counts = np.ceil(np.diff(edges) / step - 1e-9).astype(int)
        pieces = map(np.linspace, edges[:-1], edges[1:], counts + 1)
        fitted, panels = panels, np.unique(np.concatenate(list(pieces)))
        rules = gauss_rule(edges, fitted), gauss_rule(edges, panels)
        right, found = (rule.integrate(density(rule.nodes)) for rule in rules)
        if (np.abs(found - right).sum(axis=1) > _WORST * np.abs(right).sum(axis=1)).any():
            raise InputError(
                f"A shape that moves in the search has features too narrow for "
                f"{_MAX_EXTRA_PANELS} steps across the range. Narrow the channel's range, or use a "
                "gaussian, crystal_ball or breit_wigner, which are integrated exactly."
            )
    return gauss_rule(edges, panels)
