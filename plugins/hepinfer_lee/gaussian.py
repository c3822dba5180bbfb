"""Global p-values in the Gaussian limit, where Z(mass) is a Gaussian field of unit variance.

The mean Euler characteristic of the set where the field exceeds z is

    1 − Φ(z) + exp(−z²/2) (L₁/2π + z L₂/(2π)^(3/2)),

which in one dimension is the local p-value plus the mean number of upcrossings. If
vetoes cut the range of the mass into parts, each part adds its own.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.normal import log_tail
from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.results.search import Tail
from hepinfer_lee.cells import angle
from hepinfer_lee.experiments import Experiments
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.injection import log_sum_exp
from hepinfer_lee.options import ToyOptions
from hepinfer_lee.tally import run, summed
from hepinfer_lee.toys import Estimate

_LEVELS = (1.0, 2.0)
_MOST = 2_000_000


def _unit_signals(hunt: Hunt) -> Array:
    assert hunt.cells is not None
    inside = hunt.grid.inside
    unit = hunt.cells.unit(hunt.cells.signal(inside.reshape(-1, inside.shape[2])))
    return unit.reshape(*inside.shape[:2], -1)


def geometry(hunt: Hunt) -> tuple[float, float]:
    """L₁ and L₂: the length of the unit signal's curve, or its surface's half rim and area."""
    if len(hunt.model.floating) < 2:
        return float(hunt.grid.length), 0.0
    unit = _unit_signals(hunt)
    half_rim, area = np.sum([_surface(unit[part]) for part in hunt.grid.parts], axis=0)
    return float(half_rim), float(area)


def _surface(u: Array) -> tuple[float, float]:
    """The half rim and the area of a rectangle of unit vectors."""
    rim = sum(angle(side[1:], side[:-1]).sum() for side in (u[0], u[-1], u[:, 0], u[:, -1]))
    area = 0.0
    for corner in (u[:-1, :-1], u[1:, 1:]):
        a = u[1:, :-1] - corner
        b = u[:-1, 1:] - corner
        gram = (a * a).sum(axis=2) * (b * b).sum(axis=2) - (a * b).sum(axis=2) ** 2
        area += np.sqrt(np.maximum(gram, 0)).sum() / 2
    return float(rim / 2), float(area)


def _scaled_tail(z: float) -> float:
    return math.exp(log_tail(z) + z * z / 2)


def rice(hunt: Hunt, z: float, sizes: tuple[float, float]) -> Tail:
    """The mean Euler characteristic, for the `geometry` in ``sizes``."""
    terms = len(hunt.grid.parts) * _scaled_tail(z)
    terms = terms + sizes[0] / (2 * math.pi) + z * sizes[1] / (2 * math.pi) ** 1.5
    return hunt.tail(math.log(hunt.sides * terms) - z * z / 2)


def rule_of_thumb(hunt: Hunt) -> Estimate:
    """A trials factor of Z × range / 3σ, where σ is that of a Gaussian as sharp as the signal."""
    trials = max(1.0, hunt.z * hunt.grid.resolutions / 3)
    tail = hunt.tail(hunt.local(hunt.z).log_p + math.log(trials) if hunt.z else 0.0)
    return Estimate(tail, {"range_over_sigma": hunt.grid.resolutions})


def euler_characteristic(above: Array) -> Array:
    """Pieces minus holes of the true cells on the last two axes."""
    down = above[..., 1:, :] & above[..., :-1, :]
    across = above[..., 1:] & above[..., :-1]
    faces = down[..., 1:] & down[..., :-1]
    vertices, *edges, squares = (each.sum(axis=(-2, -1)) for each in (above, down, across, faces))
    return vertices - sum(edges) + squares


def _crossings(shared: tuple[Experiments, float], task: Any, rng: np.random.Generator) -> Any:
    """Each toy's estimate of p·exp(z²/2), carried from low levels to the observed one."""
    (experiments, z) = shared
    count = task[0]
    grid = experiments.grid
    field = experiments.screen.z(experiments.draw(rng, count), 0.9 * _LEVELS[0])[0]
    field = field.reshape(count, -1, *grid.points.shape[:2])[:, :, grid.pulls == 0]
    parts = [field[:, :, part] for part in grid.parts]
    pieces = field.shape[1] * len(parts)
    low, high = (
        sum(euler_characteristic(part > level).sum(axis=1) for part in parts)
        * math.exp(level**2 / 2)
        - pieces * _scaled_tail(level)
        for level in _LEVELS
    )
    rise = (high - low) / (_LEVELS[1] - _LEVELS[0]) * (min(field.shape[2:]) > 1)
    return summed(pieces * _scaled_tail(z) + low + rise * (z - _LEVELS[0]), crossings=low.sum())


def upcrossings(hunt: Hunt, options: ToyOptions) -> Estimate:
    """The Gross-Vitells bound, with the Euler characteristic counted in toys at low levels."""
    experiments = Experiments.of(hunt)
    batch = max(16, min(1000, 400_000 // max(experiments.signals.shape)))
    with Runner(options, (experiments, hunt.z), "upcrossings") as runner:
        tally = run(runner, _crossings, options, batch=batch, most=_MOST // 10)
    if not tally.mean > 0:
        raise NoAnswerError("The toys have too few upcrossings to extrapolate. Use --method toys.")
    counted = tally.sums["crossings"] / tally.count * math.exp(-(_LEVELS[0] ** 2) / 2)
    tail = hunt.tail(math.log(tally.mean) - hunt.z**2 / 2, tally.relative_error)
    return Estimate(tail, {"toys": tally.count, "level": _LEVELS[0], "upcrossings": counted})


def _highest(field: Array) -> Array:
    """The maximum of each (masses, widths) field, with a parabola through the grid on each axis."""
    toys = np.arange(len(field))
    place = np.unravel_index(field.reshape(len(field), -1).argmax(axis=1), field.shape[1:])
    top = field[toys, *place]
    highest = top.copy()
    for axis, size in enumerate(field.shape[1:]):
        inner = (place[axis] > 0) & (place[axis] < size - 1)
        before, after = (
            field[toys, *(at + inner * shift * (i == axis) for i, at in enumerate(place))]
            for shift in (-1, 1)
        )
        highest += (after - before) ** 2 / (8 * np.maximum(2 * top - before - after, 1e-12))
    return highest


def _fields(
    shared: tuple[Array, list[slice], int, float], task: Any, rng: np.random.Generator
) -> Any:
    """Weights, in units of exp(−z²/2), of fields with a peak of height z put anywhere."""
    (unit, parts, sides, z) = shared
    count = task[0]
    rows = unit.reshape(-1, unit.shape[2])
    noise = rng.standard_normal((count, rows.shape[1]))
    field = (noise + z * rows[rng.integers(len(rows), size=count)]) @ rows.T
    # By symmetry, peaks of one sign serve for both.
    signed = np.hstack([field, -field]) if sides == 2 else field
    lengths = np.tile(rows.any(axis=1), sides)
    density = log_sum_exp(z * signed - z * z / 2 * lengths) - math.log(len(lengths))
    field = (np.abs(field) if sides == 2 else field).reshape(count, *unit.shape[:2])
    highest = np.max([_highest(field[:, part]) for part in parts], axis=0)
    return summed(np.exp(np.where(highest >= z, z * z / 2 - density, -np.inf)))


def gaussian_process(hunt: Hunt, options: ToyOptions) -> Estimate:
    """P(max Z ≥ z) for the Gaussian field with the correlations of the unit signals."""
    if hunt.z == 0:
        return Estimate(hunt.tail(0.0))
    unit = _unit_signals(hunt)
    batch = max(16, min(2000, 500_000 // max(unit[..., 0].size, unit.shape[2])))
    with Runner(options, (unit, hunt.grid.parts, hunt.sides, hunt.z), "gaussian process") as runner:
        tally = run(runner, _fields, options, batch=batch, most=_MOST)
    if not tally.mean > 0:
        raise NoAnswerError("No draw of the field reached the data. Raise --toys.")
    tail = hunt.tail(math.log(tally.mean) - hunt.z**2 / 2, tally.relative_error)
    return Estimate(tail, {"toys": tally.count})
