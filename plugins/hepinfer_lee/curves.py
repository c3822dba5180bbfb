"""Local significances and upper limits against mass."""

from __future__ import annotations

from typing import Any

import numpy as np

from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.parallel import Runner
from hepinfer.plugin import answer
from hepinfer.results import LimitCurve, LocalCurve
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.options import SearchOptions


def _by_mass(hunt: Hunt, values: Array) -> Array:
    return values.reshape(hunt.grid.points.shape[:2])[hunt.grid.pulls == 0]


def ridge(hunt: Hunt) -> Array:
    """For each mass inside the range, the row of the grid with the best width.

    Parameters
    ----------
    hunt
        The search of the data.
    """
    rows = _by_mass(hunt, np.arange(len(hunt.grid.rows)))
    return rows[np.arange(len(rows)), hunt.q(hunt.scan)[rows].argmax(axis=1)]


def local_curve(hunt: Hunt) -> LocalCurve:
    """The fixed-mass fits of the data.

    Parameters
    ----------
    hunt
        The search of the data.
    """
    model = hunt.model
    z = np.sqrt(hunt.q(hunt.scan))
    rows = ridge(hunt)
    mass, *width = (model.index(name) for name in hunt.position(model.start))
    surface = len(model.floating) == 2
    return LocalCurve(
        masses=tuple(hunt.grid.rows[rows, mass].tolist()),
        z=tuple(z[rows].tolist()),
        p=tuple(hunt.local(each).p for each in z[rows]),
        strength=tuple(hunt.scan.x[rows, model.index(model.poi)].tolist()),
        widths=tuple(hunt.grid.points[0, :, width[0]].tolist()) if surface else (),
        surface=tuple(map(tuple, _by_mass(hunt, z).tolist())) if surface else (),
        gaps=hunt.gaps if model.floating[:1] == model.spec.search_over[:1] else (),
    )


def _limit(shared: tuple[Model, SearchOptions], task: Any, rng: np.random.Generator) -> Any:
    model, options = shared
    given = options.model_dump(include={"cl", "precision"}, exclude_none=True)
    seed = int(rng.integers(2**31))
    found = answer(
        "limit", model.with_parameters(fix=task), options.limit_method, seed=seed, **given
    )
    expected = np.array(found.expected or ())
    return {
        "limit": found.limit,
        "error": found.error,
        "expected": expected,
        "method": found.method,
    }


def limit_curve(model: Model, hunt: Hunt, masses: Array, options: SearchOptions) -> LimitCurve:
    """Limits at the best mass and evenly along ``masses``; any width stays at its best value.

    Parameters
    ----------
    model, hunt
        The model as the user gave it, and the search of its data.
    masses
        Those of the local curve, which are closer where the signal is narrower.
    options
        The method, level and number of the limits.
    """
    best = hunt.position(hunt.peaks.x[0])
    name = next(iter(best))
    places = np.linspace(0, len(masses) - 1, options.limit_points)
    # Limits rise steeply towards a veto, so both its sides get one, and nothing between them.
    sides = [first - side for first in hunt.grid.breaks for side in (1, 0)]
    places = np.union1d(places[~np.isin(np.ceil(places), hunt.grid.breaks)], sides)
    masses = np.union1d(np.interp(places, np.arange(len(masses)), masses), [best[name]]).tolist()
    local = options.model_copy(update={"scheduler": None})
    with Runner(options, (model, local), "limits") as runner:
        found = runner.map(_limit, [best | {name: mass} for mass in masses])
    return LimitCurve(
        cl=options.cl,
        masses=tuple(masses),
        observed=tuple(float(each["limit"]) for each in found),
        errors=tuple(float(each["error"]) for each in found),
        expected=tuple(tuple(each["expected"].tolist()) for each in found),
        methods=tuple(str(each["method"]) for each in found),
    )
