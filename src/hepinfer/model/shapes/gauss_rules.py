"""Gauss-Legendre rules that integrate a shape over bins, and Gauss rules of samples."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.numerics.compiled import kernel

# Nodes in a panel: exact to degree 9, and few enough for rules that are rebuilt often.
_ORDER = 5
# After so many, a panel is as narrow as doubles can tell.
_MAX_HALVINGS = 40
# More would make each evaluation take milliseconds.
_MAX_EXTRA_PANELS = 4000
# The share of its area that a moving shape may lose once the panels run out.
_WORST = 1e-3
# A checked rule has two more nodes, of no weight, this share of a half panel from its ends.
_INSET = 1e-6
# `estimated_errors` is right for a shape with poles, and over 1000 times too high for others.
_ESTIMATE_SLACK = 30.0
_legendre = functools.cache(np.polynomial.legendre.leggauss)


class Rule(NamedTuple):
    """Weights of shape (order, panels), and their nodes in one row. Bin b has the panels from
    ``first[b]`` on."""

    nodes: Array
    weights: Array
    first: Array

    def integrate(self, values: Array) -> Array:
        """The integrals over bins, (K, bins), of values at the nodes."""
        return _integrals(doubles(values).reshape(-1, len(self.nodes)), self.weights, self.first)


@kernel
def _integrals(values: Array, weights: Array, first: Array) -> Array:
    order, count = weights.shape
    found = np.empty((len(values), len(first)))
    panels = np.empty(count)
    for k in range(len(values)):
        panels[:] = 0.0
        for node in range(order):
            own = values[k, node * count :]
            for p in range(count):
                panels[p] += own[p] * weights[node, p]
        for b in range(len(first)):
            total = 0.0
            for p in range(first[b], first[b + 1] if b + 1 < len(first) else count):
                total += panels[p]
            found[k, b] = total
    return found


class Quadrature(NamedTuple):
    """How a shape is integrated over bins.

    Attributes
    ----------
    rule
        The nodes and weights in the ``panels``, whose edges include those of the bins.
    tolerance
        If not ``None``, each integral is checked to this tolerance as it is taken, since the shape
        can have sharp features where the rule has none of its own.
    """

    rule: Rule
    panels: Array
    tolerance: float | None = None

    @property
    def nodes(self) -> Array:
        """The nodes of the rule."""
        return self.rule.nodes


@functools.cache
def checked_nodes() -> tuple[Array, Array, Array]:
    """Nodes and weights on [−1, 1], and the (2, nodes) matrix that gives by how much the values
    at the last two, near the ends, miss the polynomial through the others."""
    nodes, weights = _legendre(_ORDER)
    ends = np.array([_INSET - 1, 1 - _INSET])
    extrapolation = np.vander(ends, _ORDER) @ _to_coefficients()
    misses = np.hstack([extrapolation, -np.eye(2)])
    return np.append(nodes, ends), np.append(weights, [0.0, 0.0]), misses


def interpolated(values: Array, places: Array) -> Array:
    """The polynomials through (K, nodes) values at `checked_nodes`, at K places in [−1, 1]."""
    coefficients = values[:, :_ORDER] @ _to_coefficients().T
    return np.asarray((np.vander(places, _ORDER) * coefficients).sum(axis=1))


@functools.cache
def _to_coefficients() -> Array:
    return np.linalg.inv(np.vander(_legendre(_ORDER)[0]))


def estimated_errors(values: Array, widths: Array) -> Array:
    """The errors of integrals over panels, from (..., nodes, panels) values at `checked_nodes`.

    A Gauss rule is exact to twice the degree of the polynomial through its nodes, so its relative
    error is about the square of that polynomial's.
    """
    batch = doubles(values).reshape(-1, *values.shape[-2:])
    errors = _estimated_errors(batch, doubles(widths), checked_nodes()[2])
    return errors.reshape(*values.shape[:-2], -1)


@kernel
def _estimated_errors(values: Array, widths: Array, to_misses: Array) -> Array:
    found = np.empty((len(values), len(widths)))
    for k in range(len(values)):
        for p in range(len(widths)):
            left = 0.0
            right = 0.0
            height = 1e-300
            for node in range(_ORDER + 2):
                value = values[k, node, p]
                left += to_misses[0, node] * value
                right += to_misses[1, node] * value
                height = max(height, abs(value))
            miss = max(abs(left), abs(right))
            found[k, p] = widths[p] * miss * (miss / height) / _ESTIMATE_SLACK
    return found


@kernel
def allowed_errors(areas: Array, tolerance: float) -> Array:
    """The error that a panel in each of the (K, bins) may have; a nearly empty bin's is larger."""
    found = np.empty(areas.shape)
    for k in range(len(areas)):
        total = 0.0
        for area in areas[k]:
            total += abs(area)
        for b in range(areas.shape[1]):
            found[k, b] = tolerance * (abs(areas[k, b]) + 1e-4 * total / (areas.shape[1] + 1))
    return found


def subdivided(edges: Array, step: float) -> Array:
    """The edges of panels, no wider than ``step``, that cut each bin into equal parts."""
    counts = np.ceil(np.diff(edges) / step - 1e-9).astype(int)
    return np.unique(np.concatenate(list(map(np.linspace, edges[:-1], edges[1:], counts + 1))))


def checked_rule(edges: Array, panels: Array) -> Rule:
    """The `checked_nodes` in each of the ``panels``, whose edges include those of the bins."""
    return _in_panels(edges, panels, *checked_nodes()[:2])


def gauss_rule(edges: Array, panels: Array, order: int = _ORDER) -> Rule:
    """``order`` nodes in each of the ``panels``, whose edges include those of the bins."""
    return _in_panels(edges, panels, *_legendre(order))


def _in_panels(edges: Array, panels: Array, nodes: Array, weights: Array) -> Rule:
    half = np.diff(panels) / 2
    places = (panels[:-1] + half * (1 + nodes[:, None])).ravel()
    return Rule(places, half * weights[:, None], np.searchsorted(panels, edges[:-1]))


def low_order_rule(
    density: Callable[[Array], Array], edges: Array, tolerance: float
) -> Rule | None:
    """The rule with the fewest nodes in one panel for each bin, if the shape is that smooth."""
    for order in range(2, _ORDER):
        if not _changed_by_halving(density, edges, edges, order, tolerance).any():
            return gauss_rule(edges, edges, order)
    return None


def adapted_panels(
    density: Callable[[Array], Array], edges: Array, tolerance: float, checked: bool
) -> Array:
    """Panels that integrate every row of ``density(x)`` over each bin to a relative tolerance.

    They are halved until that changes nothing and, if they will be ``checked``, until they pass.
    """
    panels = edges
    for _ in range(_MAX_HALVINGS):
        split = _changed_by_halving(density, edges, panels, _ORDER, tolerance)
        if checked:
            rule = checked_rule(edges, panels)
            # With a margin, so that fits near these rows need no finer panels.
            split |= failing_panels(rule, panels, density(rule.nodes), tolerance / 4).any(axis=0)
        if not split.any() or len(panels) > len(edges) + _MAX_EXTRA_PANELS:
            break
        panels = np.union1d(panels, (panels[:-1] + np.diff(panels) / 2)[split])
    return panels


def failing_panels(rule: Rule, panels: Array, values: Array, tolerance: float) -> Array:
    """Which of the (K, panels) of a `checked_rule` are too wide for the values at its nodes."""
    batch = doubles(values).reshape(-1, len(rule.nodes))
    return _failing(batch, rule.weights, rule.first, doubles(panels), checked_nodes()[2], tolerance)


@kernel
def _failing(
    values: Array, weights: Array, first: Array, panels: Array, to_misses: Array, tolerance: float
) -> Array:
    order, count = weights.shape
    widths = np.empty(count)
    for p in range(count):
        widths[p] = panels[p + 1] - panels[p]
    errors = _estimated_errors(values.reshape(len(values), order, count), widths, to_misses)
    allowed = allowed_errors(_integrals(values, weights, first), tolerance)
    found = np.empty(errors.shape, np.bool_)
    for k in range(len(values)):
        for b in range(len(first)):
            for p in range(first[b], first[b + 1] if b + 1 < len(first) else count):
                found[k, p] = errors[k, p] > allowed[k, b]
    return found


def _changed_by_halving(
    density: Callable[[Array], Array], edges: Array, panels: Array, order: int, tolerance: float
) -> Array:
    whole = gauss_rule(panels, panels, order)
    halves = gauss_rule(panels, np.union1d(panels, panels[:-1] + np.diff(panels) / 2), order)
    coarse, fine = (rule.integrate(density(rule.nodes)) for rule in (whole, halves))
    owner = np.searchsorted(edges, panels[:-1], "right") - 1
    bins = np.add.reduceat(np.abs(fine), np.searchsorted(panels, edges[:-1]), axis=1)
    return (np.abs(coarse - fine) > allowed_errors(doubles(bins), tolerance)[:, owner]).any(axis=0)


def uniform_panels(density: Callable[[Array], Array], edges: Array, fitted: Array) -> Array:
    """Panels as narrow everywhere as the narrowest ``fitted`` one, for a shape that moves."""
    if len(fitted) == len(edges):
        return fitted
    narrowest = np.diff(fitted)[~np.isin(fitted[1:], edges)].min()
    panels = subdivided(edges, max(narrowest, (edges[-1] - edges[0]) / _MAX_EXTRA_PANELS))
    rules = gauss_rule(edges, fitted), gauss_rule(edges, panels)
    right, found = (rule.integrate(density(rule.nodes)) for rule in rules)
    if (np.abs(found - right).sum(axis=1) > _WORST * np.abs(right).sum(axis=1)).any():
        raise InputError(
            f"A shape that moves in the search has features too narrow for "
            f"{_MAX_EXTRA_PANELS} steps across the range. Narrow the channel's range, or use a "
            "gaussian, crystal_ball or breit_wigner, which are integrated exactly."
        )
    return panels


def condense(
    values: Array, weights: Array | None, span: tuple[float, float], panels: int, order: int
) -> Array:
    """The Gauss rule of a sample in each of some equal panels, as rows of node and weight.

    Its ``order`` nodes have the sample's moments up to 2·order − 1, so that they give the same sum
    of any smooth function. A panel with no more events than that keeps them as they are. The
    nodes are the eigenvalues of the recurrence of the sample's orthogonal polynomials (Golub and
    Welsch, Math. Comp. 23 (1969) 221).
    """
    width = (span[1] - span[0]) / panels
    places = (values - span[0]) / width
    owner = np.minimum(places.astype(np.intp), panels - 1)
    places -= owner
    counts = np.bincount(owner, weights, panels)
    recurrence = np.zeros((panels, order, order))
    last: Array | float = 0.0
    polynomial = np.ones(len(values)) if weights is None else np.sqrt(weights)
    norm = np.sqrt(counts)
    for k in range(order):
        # The polynomials end once they have passed through all of a panel's events.
        norm = np.where(norm > 1e-9, norm, 0.0)
        polynomial *= np.divide(1, norm, out=np.zeros(panels), where=norm > 0)[owner]
        raised = places * polynomial
        recurrence[:, k, k] = centre = np.bincount(owner, raised * polynomial, panels)
        if k:
            recurrence[:, k, k - 1] = norm
        if k + 1 < order:
            raised -= centre[owner] * polynomial + (norm[owner] * last if k else 0.0)
            last = polynomial
            polynomial = raised
            norm = np.sqrt(np.bincount(owner, raised * raised, panels))
    nodes, vectors = np.linalg.eigh(recurrence)
    shares = vectors[:, 0] ** 2 * counts[:, None]
    nodes = np.clip(span[0] + width * (nodes + np.arange(panels)[:, None]), *span)
    return np.column_stack([nodes[shares > 1e-14], shares[shares > 1e-14]])
