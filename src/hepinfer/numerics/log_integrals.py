"""Adaptive quadrature of many positive functions at once, in logarithms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from hepinfer.numerics.arrays import Array

_ROUNDS = 120  # of halving; ends the refinement towards a singular edge
_PANELS_EACH = 400  # bounds the work on an integral that does not converge
_TINY = 1e-300  # stands for an area of 0 in quotients and logarithms


@dataclass(frozen=True)
class LogIntegrals:
    """The logarithms of K integrals, their relative errors, and the nodes that they sum.

    Each node has an ``owner`` (its integral), a ``log_term`` (ln of weight × integrand) and a
    ``serial`` number: its position among all the points that the integrand was given.

    Parameters
    ----------
    log_value, error
        Shape (K,).
    owner, node, log_term, serial
        One entry for each node; ``node`` is its position t.
    """

    log_value: Array
    error: Array
    owner: Array
    node: Array
    log_term: Array
    serial: Array


def integrate(
    log_integrand: Callable[[Array, Array], Array], edges: Array, tolerance: float, order: int = 17
) -> LogIntegrals:
    """ln ∫ exp(log_integrand(k, t)) dt from the first to the last entry of each row of ``edges``.

    Panels start at the sorted ``edges``, shape (K, E), and are halved until each integral has the
    relative error ``tolerance``, or has 400 panels. Each uses the Gauss-Lobatto rule of ``order``
    points, with an error judged from the highest Legendre coefficients. That rule includes a
    panel's ends, so a single peak is found however narrow it is; further peaks need edges near
    them. The integrand may be −inf, and integrably singular at an edge. Calls may be nested.

    Parameters
    ----------
    log_integrand
        Takes equally long arrays of the integral's number k and of the point t.
    edges
        The first panels of each integral.
    tolerance
        The relative error to reach.
    order
        The number of points in a panel.
    """
    abscissae, weights, highest = _lobatto(order)
    count = len(edges)
    calls = 0
    low = edges[:, :-1].ravel()
    high = edges[:, 1:].ravel()
    owner = np.arange(count).repeat(edges.shape[1] - 1)
    low, high, owner = (column[high > low] for column in (low, high, owner))
    kept: list[Array] = []
    for remaining in range(_ROUNDS, -1, -1):
        half = (high - low)[:, None] / 2
        node = low[:, None] + half * (1 + abscissae)
        node[:, -1] = high
        values = log_integrand(owner.repeat(order), node.ravel()).reshape(node.shape)
        values = np.where(values < np.inf, values, -np.inf) + np.log(half)
        serial = calls + np.arange(node.size).reshape(node.shape)
        calls += node.size
        new = [owner, node, values, serial]
        owner, node, values, serial = (
            [np.concatenate(pair) for pair in zip(kept, new, strict=True)] if kept else new
        )

        peak = np.full(count, np.finfo(float).min)
        np.maximum.at(peak, owner, values.max(axis=1))
        scaled = np.exp(values - peak[owner, None])
        area = scaled @ weights
        tail = np.abs(scaled @ highest).sum(axis=1)
        # The rule is exact to twice the degree of the coefficients that are seen.
        error = tail * np.sqrt(np.minimum(tail / np.maximum(area, _TINY), 1))
        total = np.maximum(np.bincount(owner, area, count), _TINY)
        relative = np.bincount(owner, error, count) / total
        panels = np.bincount(owner, minlength=count)
        low = node[:, 0]
        high = node[:, -1]
        middle = (low + high) / 2
        split = ((relative > tolerance) & (panels < _PANELS_EACH))[owner]
        split &= (
            (error * panels[owner] > tolerance * total[owner]) & (low < middle) & (middle < high)
        )
        if not (remaining and split.any()):
            break
        kept = [column[~split] for column in (owner, node, values, serial)]
        low = np.r_[low[split], middle[split]]
        high = np.r_[middle[split], high[split]]
        owner = np.tile(owner[split], 2)
    log_value = np.where(total > _TINY, peak + np.log(total), -np.inf)
    terms = (values + np.log(weights)).ravel()
    return LogIntegrals(
        log_value, relative, owner.repeat(order), node.ravel(), terms, serial.ravel()
    )


@functools.cache
def _lobatto(order: int) -> tuple[Array, Array, Array]:
    """Nodes, weights, and the matrix that gives the two highest Legendre coefficients."""
    last = legendre.Legendre.basis(order - 1)
    nodes = np.r_[-1.0, last.deriv().roots().real, 1.0]
    weights = 2 / (order * (order - 1) * last(nodes) ** 2)
    return nodes, weights, np.linalg.inv(legendre.legvander(nodes, order - 1))[-2:].T
