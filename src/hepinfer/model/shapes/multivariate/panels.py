"""Panels that resolve a factor along one variable, and rules for conditional columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.polynomial import legendre

from hepinfer.model.shapes.gauss_rules import condense
from hepinfer.model.shapes.multivariate.areas import Columns, levels_of
from hepinfer.model.shapes.multivariate.factors import DensityFactor, windows_of
from hepinfer.model.specification import Observable
from hepinfer.numerics.arrays import Array

# With this many nodes, a panel that meets the tolerance is about 1.5σ of a Gaussian wide.
ORDER = 4
# A panel's error as a share of the density, as for the bins of one variable.
_TOLERANCE = 1e-7
# No panel is wider than this part of the range, since a fit may steepen a smooth shape.
_FIRST_PANELS = 8
# The search for features starts from panels of 1/256 of the range.
_FIRST_HALVINGS = 5
# So many more bring the error at a jump below the tolerance.
_MOST_HALVINGS = 18
# No more is spent on a very fast oscillation.
_MOST_FAILING = 1000
# A panel with this share of a density holds a feature, which could move to any other.
_FEATURE_SHARE = 0.02
# More along one axis would make a grid too large.
_MOST_EVEN_PANELS = 512
# A factor is looked at for about so many values of its other columns.
_SAMPLES = 16
# Several continuous conditional columns are represented by so many of the events.
_MOST_CONDITIONS = 256
_QUANTILES = np.linspace(0, 1, 9)
_PLACES, _WEIGHTS = legendre.leggauss(ORDER)


def gauss_nodes(low: Array, high: Array) -> tuple[Array, Array]:
    """The nodes and weights of the panels from ``low`` to ``high``, in rising order."""
    half = (high - low)[:, None] / 2
    return (low[:, None] + half * (1 + _PLACES)).ravel(), (half * _WEIGHTS).ravel()


def split(edges: Array, parts: int) -> Array:
    """``edges`` with each panel cut into so many equal ``parts``."""
    places = np.arange(parts * (len(edges) - 1) + 1) / parts
    return np.interp(places, np.arange(len(edges)), edges)


def on_axes(values: Mapping[str, Array]) -> dict[str, Array]:
    """The columns of a grid, in which each of the ``values`` has an axis after the first."""
    grids = np.meshgrid(*values.values(), indexing="ij", sparse=True)
    return {name: grid[None] for name, grid in zip(values, grids, strict=True)}


def factor_panels(
    factor: DensityFactor, values: Columns, along: Observable, others: Mapping[str, Array]
) -> tuple[Array, float]:
    """Panels that resolve a factor along one column, and the width that its features need.

    Parameters
    ----------
    factor, values
        The factor, and its parameters at K points.
    along
        A variable that it describes or depends on.
    others
        Typical values of each of its other columns, in rising order.
    """
    names = [name for name in (*factor.variables, *factor.given) if name != along.name]
    number = round(_SAMPLES ** (1 / max(len(names), 1)))
    picked = {n: others[n][np.linspace(0, len(others[n]) - 1, number).astype(int)] for n in names}
    count = max(map(len, values.values()), default=1)
    windows = windows_of(along)

    def areas(low: Array, high: Array) -> Array:
        nodes, weights = gauss_nodes(low, high)
        columns = on_axes({**picked, along.name: windows.nearest(nodes)})
        heights = np.nan_to_num(factor.density(values, columns, count, False)[0], posinf=0.0)
        parts = heights * (weights * windows.contain(nodes))
        return parts.reshape(-1, len(low), ORDER).sum(axis=2)

    return _resolving(areas, windows.split(np.linspace(along.low, along.high, _FIRST_PANELS + 1)))


def _resolving(areas: Callable[[Array, Array], Array], edges: Array) -> tuple[Array, float]:
    starts, running = _running_areas(areas, edges)
    total = np.abs(running[:, -1]).max()
    while True:
        places = np.searchsorted(starts, edges)
        exact = np.diff(running[:, places])
        errors = np.abs(areas(edges[:-1], edges[1:]) - exact).max(axis=0)
        failed = (errors > _TOLERANCE * total) & (np.diff(places) > 1)
        if not failed.any():
            break
        edges = np.union1d(edges, ((edges[:-1] + edges[1:]) / 2)[failed])
    features = np.abs(exact).max(axis=0) > _FEATURE_SHARE * total
    width = np.diff(edges)[features].min(initial=np.ptp(edges))
    return edges, float(max(width, np.ptp(edges) / _MOST_EVEN_PANELS))


def _running_areas(areas: Callable[[Array, Array], Array], edges: Array) -> tuple[Array, Array]:
    """The starts of fine panels that come from halving, and the integrals up to each edge."""
    for _ in range(_FIRST_HALVINGS):
        edges = np.union1d(edges, (edges[:-1] + edges[1:]) / 2)
    low = edges[:-1]
    high = edges[1:]
    whole = areas(low, high)
    allowed = _TOLERANCE * np.abs(whole).sum(axis=1).max()
    starts = []
    found = []
    for turn in range(_MOST_HALVINGS + 1):
        middle = (low + high) / 2
        ends = (np.append(low, middle), np.append(middle, high))
        halves = areas(*ends)
        finer = halves[:, : len(low)] + halves[:, len(low) :]
        failed = np.abs(finer - whole).max(axis=0) > allowed
        failed &= turn < _MOST_HALVINGS and failed.sum() <= _MOST_FAILING
        starts.append(low[~failed])
        found.append(finer[:, ~failed])
        if not failed.any():
            break
        again = np.tile(failed, 2)
        low, high = (end[again] for end in ends)
        whole = halves[:, again]
    order = np.argsort(np.concatenate(starts))
    running = np.cumsum(np.hstack(found)[:, order], axis=1)
    return np.concatenate(starts)[order], np.pad(running, ((0, 0), (1, 0)))


def no_wider(edges: Array, width: float) -> Array:
    """``edges`` with the panels that are wider than ``width`` cut into equal parts."""
    counts = np.ceil(np.diff(edges) / width - 1e-9).clip(1)
    running = np.append(0, np.cumsum(counts))
    return np.interp(np.arange(running[-1] + 1), running, edges)


def condition_rule(rows: Array, classes: Sequence[float] | Array = ()) -> Array:
    """A few weighted rows over which smooth functions have the same sum as over all.

    Parameters
    ----------
    rows
        The conditional columns of each event, and then its weight.
    classes
        Values of the first column across which no events are to be merged.
    """
    rows = rows[rows[:, -1] != 0]
    if (is_negative := rows[:, -1] < 0).any():  # a Gauss rule needs weights of one sign
        flip = np.append(np.ones(rows.shape[1] - 1), -1.0)
        removed = condition_rule(rows[is_negative] * flip, classes) * flip
        rule = np.concatenate([condition_rule(rows[~is_negative], classes), removed])
        return rule[np.argsort(rule[:, 0], kind="stable")]
    is_discrete = np.array([levels_of(column) is not None for column in rows.T[:-1]])
    continuous = np.flatnonzero(~is_discrete)
    if len(continuous) > 1:
        return _thinned(rows)
    key = np.searchsorted(classes, rows[:, 0], "right")
    for column in rows.T[:-1][is_discrete]:
        levels = np.unique(column)
        key = key * len(levels) + np.searchsorted(levels, column)
    for column in rows.T[continuous]:
        # Quantiles follow the bulk, and equal steps a long tail.
        edges = np.union1d(np.quantile(column, _QUANTILES), split(np.quantile(column, [0, 1]), 4))
        key = key * len(edges) + np.searchsorted(edges[1:-1], column, "right")
    found = []
    for group in (rows[key == each] for each in np.unique(key)):
        rule = np.append(group[0, :-1], group[:, -1].sum())[None]
        if len(continuous) and np.ptp(column := group[:, continuous[0]]):
            span = (column.min(), column.max())
            nodes = condense(column, group[:, -1], span, 1, ORDER - 1)
            rule = rule.repeat(len(nodes), axis=0)
            rule[:, continuous[0]] = np.clip(nodes[:, 0], *span)
            rule[:, -1] = nodes[:, 1]
        found.append(rule)
    rule = np.concatenate(found)
    return rule[np.argsort(rule[:, 0], kind="stable")]


def _thinned(rows: Array) -> Array:
    """The middle event of each run along the first column, with the weight of the run."""
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    ends = np.linspace(0, len(rows), min(len(rows), _MOST_CONDITIONS) + 1).astype(int)
    rule = rows[(ends[:-1] + ends[1:]) // 2]
    rule[:, -1] = np.add.reduceat(rows[:, -1], ends[:-1])
    return rule
