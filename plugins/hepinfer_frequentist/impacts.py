"""Pulls, constraints and impacts of the nuisance parameters."""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.fitting.minimise import Minima, minimise
from hepinfer.fitting.profile import offer_fits
from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.parallel import Runner
from hepinfer.results import Impact, Impacts
from hepinfer.toys import affordable
from hepinfer_frequentist.fit import ignoring_bounds, valid_fit
from hepinfer_frequentist.options import ImpactOptions

# In −ln L. A refit is then within 5e-6 σ of its minimum, so that small impacts can be ranked.
_TOLERANCE = 1e-11
# A failed refit is approached in so many stages, and to less precision.
_STAGES = 4
_RETRY_TOLERANCE = 1e-7  # within 5e-4 σ
# A shift that makes the data impossible is halved at most so often.
_HALVINGS = 12
# A held value stays this share of its error inside a bound, too little to change an impact.
_INSIDE_BOUND = 1e-9


def impacts(model: Model, options: ImpactOptions) -> Impacts:
    """Refits with each nuisance parameter held one error above and below its best value.

    Parameters
    ----------
    model
        The model, with its observed data.
    options
        The question's options.
    """
    poi = model.index(model.poi)
    if not model.free[poi]:
        raise InputError(f"{model.poi!r} is fixed, so nothing moves it. Choose another (--poi).")
    nuisances = [int(i) for i in np.flatnonzero(model.free) if i != poi]
    groups = _groups(model, nuisances, options)
    found = valid_fit(model)
    errors = np.sqrt(np.diag(found.covariance))
    measurements = model.measurements
    measured = measurements.centres
    widths = measurements.widths
    held = [
        (i, _shifted(model, i, found.x[i], errors[i], widths[i]), found.covariance[i])
        for i in nuisances
    ]
    each = affordable(model, 0.008, 1, 50)
    with Runner(options, model, "Impacts") as runner:
        tasks = [(found.x, held[i : i + each]) for i in range(0, len(held), each)]
        outputs = list(runner.map(_refit, tasks))
    offer_fits(model, np.vstack([found.x, *(output["lowest"] for output in outputs)]))
    moves = [row for output in outputs for row in output["moves"].tolist()]
    failed = [flag for output in outputs for flag in output["failed"].tolist()]
    parameters = {}
    for i, (up, down, prefit_up, prefit_down) in zip(nuisances, moves, strict=True):
        constrained = not math.isnan(widths[i])
        parameters[model.names[i]] = Impact(
            value=float(found.x[i]),
            error=float(errors[i]),
            postfit_up=up,
            postfit_down=down,
            prefit_up=prefit_up if constrained else None,
            prefit_down=prefit_down if constrained else None,
            pull=float((found.x[i] - measured[i]) / widths[i]) if constrained else None,
            constraint=float(errors[i] / widths[i]) if constrained else None,
            group=next((name for name, members in groups.items() if i in members), None),
        )
    covariance = found.covariance
    notes = []
    if model.poi in found.at_bound:
        # The fit's error is kept, and shared out as the expected information would share it.
        covariance = ignoring_bounds(model, found.x)
        covariance *= found.covariance[poi, poi] / (covariance[poi, poi] or 1.0)
        notes.append(
            f"{model.poi} is at its bound, which hides impacts. See them on expected data "
            f"(--asimov prefit), or with --range {model.poi}=-inf:inf."
        )
    if any(failed):
        names = [model.names[i] for i, flag in zip(nuisances, failed, strict=True) if flag]
        notes.append(
            f"A refit with {', '.join(names)} shifted did not converge, so that impact comes from "
            "the covariance matrix, and is only a linear estimate."
        )
    total = math.sqrt(covariance[poi, poi])
    systematic = _share(covariance, poi, [i for i in nuisances if not math.isnan(widths[i])])
    shares = {name: _share(covariance, poi, members) for name, members in groups.items()}
    return Impacts(
        poi=model.poi,
        estimate=float(found.x[poi]),
        total=total,
        statistical=math.sqrt(max(total**2 - systematic**2, 0)),
        systematic=systematic,
        # A fit that ends δ above its minimum is within √(2δ) errors of it; so is the best fit.
        error=2 * math.sqrt(2 * _TOLERANCE) * total,
        parameters=dict(sorted(parameters.items(), key=lambda item: -_size(item[1]))),
        groups=dict(sorted(shares.items(), key=lambda item: -item[1])),
        notes=tuple(notes),
    )


def _size(impact: Impact) -> float:
    return max(abs(impact.postfit_up), abs(impact.postfit_down))


def _shifted(model: Model, i: int, value: float, error: float, width: float) -> Array:
    """The values to hold. They stop just inside a bound, on which the data may be impossible."""
    shifts = [error, -error]
    if not math.isnan(width):
        shifts += [width, -width]
    margin = _INSIDE_BOUND * error
    return np.clip(value + np.array(shifts), model.low[i] + margin, model.high[i] - margin)


def _refit(model: Model, task: Any, rng: np.random.Generator) -> dict[str, Any]:
    x, held = task
    poi = model.index(model.poi)
    moves = np.full((len(held), 4), np.nan)
    failed = np.zeros(len(held), dtype=bool)
    lowest = []
    for row, (i, values, covariance) in enumerate(held):
        fits, predicted = _shifted_fits(model, x, i, values, covariance / (covariance[i] or 1.0))
        lowest.append(fits.lowest())
        ends = np.where(fits.converged, fits.x[:, poi], predicted[:, poi])
        for k in np.flatnonzero(~fits.converged):
            again = _in_stages(model, x, i, predicted[k, i])
            if again.converged[0]:
                ends[k] = again.x[0, poi]
            else:
                failed[row] = True
        moves[row, : len(values)] = ends - x[poi]
    return {"moves": moves, "failed": failed, "lowest": min(lowest, key=lambda fit: fit.nll[0]).x}


def _shifted_fits(
    model: Model, x: Array, i: int, values: Array, response: Array
) -> tuple[Minima, Array]:
    """The fits with parameter ``i`` at ``values``, and where its linear ``response`` puts them."""
    for _ in range(_HALVINGS):
        predicted = np.clip(x + np.outer(values - x[i], response), model.low, model.high)
        predicted[:, i] = values
        starts = np.where(np.isinf(model.log_likelihood(predicted))[:, None], x, predicted)
        fits = minimise(model, fix={model.names[i]: values}, start=starts, tolerance=_TOLERANCE)
        possible = np.isfinite(fits.nll)
        if possible.all():
            break
        # A shift that makes the data impossible is halved, as if at a bound.
        values = np.where(possible, values, (values + x[i]) / 2)
    return fits, predicted


def _in_stages(model: Model, x: Array, i: int, value: float) -> Minima:
    """The fit with parameter ``i`` at ``value``, reached in small steps from the best fit."""
    for stage in np.linspace(x[i], value, _STAGES + 1)[1:]:
        fit = minimise(model, fix={model.names[i]: stage}, start=x, tolerance=_RETRY_TOLERANCE)
        x = fit.x[0]
    return fit


def _share(covariance: Array, poi: int, members: Sequence[int]) -> float:
    """The error that holding ``members`` would take from the poi, in quadrature."""
    errors = np.sqrt(np.diag(covariance))
    rows = np.array([i for i in members if errors[i] > 0], dtype=int)
    correlation = covariance[np.ix_(rows, rows)] / np.outer(errors[rows], errors[rows])
    cross = covariance[rows, poi] / errors[rows]
    return math.sqrt(max(cross @ np.linalg.solve(correlation, cross), 0))


def _groups(model: Model, nuisances: list[int], options: ImpactOptions) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for i in nuisances:
        if name := model.parameters[i].group:
            groups.setdefault(name, []).append(i)
    names = {model.names[i]: i for i in nuisances}
    for group, patterns in options.group.items():
        members: set[int] = set()
        for pattern in map(str.strip, patterns.split(",")):
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                raise InputError(
                    f"Group {group!r}: no free nuisance parameter matches {pattern!r}. "
                    + nearest(pattern, names)
                )
            members.update(names[name] for name in matches)
        groups[group] = sorted(members)
    return groups
