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
from hepinfer.numerics import Array
from hepinfer.results import Tail
from hepinfer.toys import Toys
from hepinfer_lee.cells import angle
from hepinfer_lee.experiments import Experiments
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.injection import log_sum_exp
from hepinfer_lee.options import ToyOptions
from hepinfer_lee.toys import GlobalPValue, batch_size, precision_of, round_sizes

# In σ. The Euler characteristic is counted at these low levels, which toys cross often: one for
# each of L₁ and L₂.
LOW_LEVEL = 1.0
HIGH_LEVEL = 2.0  # needed only with two floating parameters
# The budgets, in draws. A Poisson toy and its screen cost far more than a Gaussian field.
UPCROSSING_BUDGET = 200_000
FIELD_BUDGET = 2_000_000  # each costs one product of matrices


def _unit_signals(hunt: Hunt) -> Array:
    assert hunt.cells is not None
    inside = hunt.grid.inside
    unit = hunt.cells.unit(hunt.cells.signal(inside.reshape(-1, inside.shape[2])))
    return unit.reshape(*inside.shape[:2], -1)


def geometry(hunt: Hunt) -> tuple[float, float]:
    """L₁ and L₂: the length of the unit signal's curve, or its surface's half rim and area.

    Parameters
    ----------
    hunt
        The search of the data.
    """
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
    """The mean Euler characteristic, for the `geometry` in ``sizes``.

    Parameters
    ----------
    hunt
        The search of the data.
    z
        The local significance.
    sizes
        L₁ and L₂.
    """
    terms = len(hunt.grid.parts) * _scaled_tail(z)
    terms = terms + sizes[0] / (2 * math.pi) + z * sizes[1] / (2 * math.pi) ** 1.5
    return hunt.tail(math.log(hunt.sides * terms) - z * z / 2)


def rule_of_thumb(hunt: Hunt) -> GlobalPValue:
    """A trials factor of Z × range / 3σ, where σ is that of a Gaussian as sharp as the signal.

    Parameters
    ----------
    hunt
        The search of the data.
    """
    trials = max(1.0, hunt.z * hunt.grid.resolutions / 3)
    tail = hunt.tail(hunt.local(hunt.z).log_p + math.log(trials) if hunt.z else 0.0)
    return GlobalPValue(tail, {"range_over_sigma": hunt.grid.resolutions})


def euler_characteristic(above: Array) -> Array:
    """Pieces minus holes of the true cells on the last two axes.

    Parameters
    ----------
    above
        Where the field exceeds a level, with masses and widths on the last two axes.
    """
    down = above[..., 1:, :] & above[..., :-1, :]
    across = above[..., 1:] & above[..., :-1]
    faces = down[..., 1:] & down[..., :-1]
    cells = (-2, -1)
    edges = down.sum(axis=cells) + across.sum(axis=cells)
    return above.sum(axis=cells) - edges + faces.sum(axis=cells)


def _crossings(
    experiments: Experiments, z: float, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Each toy's estimate of p·exp(z²/2), carried from low levels to the observed one."""
    grid = experiments.grid
    field = experiments.screen.z(experiments.draw(rng, size), 0.9 * LOW_LEVEL)[0]
    field = field.reshape(size, -1, *grid.points.shape[:2])[:, :, grid.pulls == 0]
    parts = [field[:, :, part] for part in grid.parts]
    pieces = field.shape[1] * len(parts)

    def geometric_terms(level: float) -> Array:
        """L₁/2π + level × L₂/(2π)^(3/2), as each toy measures it."""
        characteristic = sum(euler_characteristic(part > level).sum(axis=1) for part in parts)
        return np.asarray(characteristic * math.exp(level**2 / 2) - pieces * _scaled_tail(level))

    low = geometric_terms(LOW_LEVEL)
    scaled_p = pieces * _scaled_tail(z) + low
    if min(field.shape[2:]) > 1:  # a surface, which has an area L₂
        slope = (geometric_terms(HIGH_LEVEL) - low) / (HIGH_LEVEL - LOW_LEVEL)
        scaled_p += slope * (z - LOW_LEVEL)
    return {"in_tail": scaled_p, "log_weight": -(z**2) / 2, "crossings": low.sum()}


def upcrossings(hunt: Hunt, options: ToyOptions) -> GlobalPValue:
    """The Gross-Vitells bound, with the Euler characteristic counted in toys at low levels.

    Parameters
    ----------
    hunt
        The search of the data.
    options
        The precision, or the number of toys.
    """
    experiments = Experiments.of(hunt)
    size = batch_size(1000, 400_000, max(experiments.signals.shape))
    crossings: list[float] = []
    with Toys(options, experiments, "upcrossings", batch_size=size) as toys:
        tail = toys.p_value(
            _crossings,
            hunt.z,
            precision_of(options),
            on_batch=lambda batch: crossings.append(float(batch["crossings"])),
            **round_sizes(options, UPCROSSING_BUDGET),
        )
    if tail.empty:
        raise NoAnswerError("The toys have too few upcrossings to extrapolate. Use --method toys.")
    per_toy = sum(crossings) / tail.toys * math.exp(-(LOW_LEVEL**2) / 2)
    diagnostics = {"toys": tail.toys, "level": LOW_LEVEL, "upcrossings": per_toy}
    return GlobalPValue(hunt.tail(tail.log_p, tail.relative_error), diagnostics)


def _highest(field: Array) -> Array:
    """The maximum of each (masses, widths) field, with a parabola through the grid on each axis."""
    toys = np.arange(len(field))
    flat_place = field.reshape(len(field), -1).argmax(axis=1)
    place = np.array(np.unravel_index(flat_place, field.shape[1:]))
    top = field[toys, *place]
    highest = top.copy()
    for axis, size in enumerate(field.shape[1:]):
        step = np.zeros_like(place)
        step[axis] = (place[axis] > 0) & (place[axis] < size - 1)  # none at the rim
        before = field[toys, *(place - step)]
        after = field[toys, *(place + step)]
        highest += (after - before) ** 2 / (8 * np.maximum(2 * top - before - after, 1e-12))
    return highest


def _fields(
    shared: tuple[Array, list[slice], int], z: float, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Fields with a peak of height z put anywhere, weighted back to none."""
    unit, parts, sides = shared
    rows = unit.reshape(-1, unit.shape[2])
    noise = rng.standard_normal((count, rows.shape[1]))
    field = (noise + z * rows[rng.integers(len(rows), size=count)]) @ rows.T
    # By symmetry, peaks of one sign serve for both.
    signed = np.hstack([field, -field]) if sides == 2 else field
    lengths = np.tile(rows.any(axis=1), sides)
    log_density = log_sum_exp(z * signed - z * z / 2 * lengths) - math.log(len(lengths))
    field = (np.abs(field) if sides == 2 else field).reshape(count, *unit.shape[:2])
    highest = np.max([_highest(field[:, part]) for part in parts], axis=0)
    return {"in_tail": highest >= z, "log_weight": -log_density}


def gaussian_process(hunt: Hunt, options: ToyOptions) -> GlobalPValue:
    """P(max Z ≥ z) for the Gaussian field with the correlations of the unit signals.

    Parameters
    ----------
    hunt
        The search of the data.
    options
        The precision, or the number of toys.
    """
    if hunt.z == 0:
        return GlobalPValue(hunt.tail(0.0))
    unit = _unit_signals(hunt)
    size = batch_size(2000, 500_000, max(unit[..., 0].size, unit.shape[2]))
    shared = (unit, hunt.grid.parts, hunt.sides)
    with Toys(options, shared, "gaussian process", batch_size=size) as toys:
        sizes = round_sizes(options, FIELD_BUDGET)
        tail = toys.p_value(_fields, hunt.z, precision_of(options), **sizes)
    if tail.empty:
        raise NoAnswerError("No draw of the field reached the data. Raise --toys.")
    return GlobalPValue(hunt.tail(tail.log_p, tail.relative_error), {"toys": tail.toys})
