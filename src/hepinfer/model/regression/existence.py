"""Whether a regression has a best fit: collinear bases, separated classes, and no noise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.regression.base import Regression
from hepinfer.model.regression.categorical import Categorical
from hepinfer.model.regression.gaussian import FittedNoise
from hepinfer.model.regression.predictors import Linear
from hepinfer.numerics.arrays import Array

# Below this eigenvalue of the scaled information, its inverse loses the errors' third digit.
_SINGULAR = 2e-11
_SEED_ROWS = 300
_MARGIN = 1e-7


def check_maximum(term: Regression, x: Array, data: Array, low: Array, high: Array) -> None:
    """Raise `NoAnswerError` with the cause if the fit that ended at ``x`` has no one maximum."""
    moving = low < high
    _, (gradient,), (information,) = term.curvature(x[None], data)
    if isinstance(term, FittedNoise) and moving[-1]:
        residuals = data[0, :-1] - term.means(x[None], term.predictor)[0, 0]
        check_noise(term, residuals @ residuals + data[0, -1], data)
    seen = term.outcomes(data)
    if isinstance(term.predictor, Linear):
        singular = _flat(information[np.ix_(moving, moving)]).any()
        if singular:
            _check_rank(term, term.predictor.design, moving)
        doubtful = singular or not _settled(term.predictor, gradient, information, moving)
        if doubtful and seen is not None and term.link != "identity":
            direction = separating(term.predictor.design, seen, x > low, x < high)
            if direction is not None:
                _refuse_separation(term, seen, np.abs(direction) > _MARGIN)
        if ((x > low) & (x < high))[moving].all():
            return
    if seen is not None and term.limits[1] == 1 and moving.any():
        _check_steps(term, x, seen, information, low, high)


def check_noise(term: Regression, squares: float, data: Array) -> None:
    """Refuse to estimate the noise from a residual sum of ``squares`` that is only rounding."""
    if squares <= 1e-26 * (data[0, :-1] @ data[0, :-1]):
        raise NoAnswerError(
            f"The curve passes through every value of {term.label!r}, so the noise cannot be "
            "estimated. Give the response an 'error', or use fewer parameters."
        )


def _check_rank(term: Regression, design: Array, moving: Array) -> None:
    """Separation flattens the likelihood too, but not the design."""
    products = design @ design.T
    size = len(design)
    for start in range(0, len(term.names) - size + 1, size):
        chosen = np.flatnonzero(moving[start : start + size])
        flat = _flat(products[np.ix_(chosen, chosen)])
        if flat.any():
            refuse_collinear([term.names[start + k] for k in chosen[flat]], term.rows, len(chosen))
        if not isinstance(term, Categorical):
            break


def refuse_collinear(names: Sequence[str], rows: int, coefficients: int) -> NoReturn:
    """Say that the basis functions of ``names`` are not independent."""
    if rows < coefficients:
        raise NoAnswerError(
            f"{rows} rows cannot determine {coefficients} coefficients: the basis is collinear on "
            "them. Use fewer features, or a Bayesian method with Gaussian priors."
        )
    if len(names) == 1:
        raise NoAnswerError(f"The feature {names[0]!r} is 0 in every row. Leave it out.")
    raise NoAnswerError(
        f"The features {_listed(names)} are collinear, exactly or to rounding, so the data cannot "
        "tell their coefficients apart. Drop or fix one, measure inputs from a 'centre' inside the "
        "data, or use a Bayesian method with Gaussian priors."
    )


def _scaled(matrix: Array) -> tuple[Array, Array, Array]:
    """Each parameter's conditional error, and the eigensystem in those units."""
    diagonal = np.diag(matrix)
    scale = np.where(np.isfinite(diagonal) & (diagonal > 0), diagonal, 1.0) ** -0.5
    return scale, *np.linalg.eigh(
        np.nan_to_num(matrix, posinf=0, neginf=0) * scale * scale[:, None]
    )


def _flat(matrix: Array) -> Array:
    _, values, vectors = _scaled(matrix)
    return (vectors[:, values < _SINGULAR] ** 2).sum(axis=1) > 1e-8


def _settled(predictor: Linear, gradient: Array, information: Array, moving: Array) -> bool:
    """A quick proof that there is no separation.

    Along a separating direction each row's curvature is at most about its slope. The Newton
    decrement times the largest error of any row's η would then be of order 1.
    """
    scale, values, vectors = _scaled(information[np.ix_(moving, moving)])
    root = scale[:, None] * vectors / np.sqrt(values)
    decrement = max(1e-8, float(np.linalg.norm(gradient[moving] @ root)))
    extent = np.resize(predictor.extent, len(moving))[moving]
    return bool(decrement * extent @ np.linalg.norm(root, axis=1) < 1e-4)


def separating(design: Array, seen: Array, may_fall: Array, may_rise: Array) -> Array | None:
    """A direction along which no row's likelihood falls and some row's rises, or ``None``.

    This is a linear programme, so it finds quasi-complete separation as well as complete. It is
    solved for a few hundred rows, and rows that the solution gets wrong are added until none is.
    """
    from scipy.optimize import linprog

    outcomes, rows = seen.shape
    chosen = np.arange(0, rows, max(1, rows // _SEED_ROWS))
    scale = np.array([np.median(np.abs(v[v != 0])) if v.any() else 1.0 for v in design[:, chosen]])
    gain = ((outcomes * seen[1:] - seen.sum(axis=0)) @ design.T / scale).ravel()
    bounds = np.column_stack([-1.0 * may_fall, 1.0 * may_rise])
    while True:
        leads = _leads(design[:, chosen] / scale[:, None], seen[:, chosen])
        found = linprog(
            -gain / max(1.0, np.abs(gain).max() / 1e6),
            A_ub=-leads,
            b_ub=np.zeros(leads.shape[0]),
            bounds=bounds,
            options={"primal_feasibility_tolerance": 1e-9},
        )
        if not found.success:
            raise NoAnswerError(
                "Whether the classes are separated could not be decided. Rescale the features."
            )
        if np.abs(found.x).max() < 0.5:  # a true direction grows until it meets the box
            return None
        scores = np.zeros(seen.shape)
        scores[1:] = found.x.reshape(outcomes - 1, -1) / scale @ design
        wrong = scores.max(axis=0) - np.where(seen, scores, np.inf).min(axis=0)
        wrong[chosen] = 0
        if wrong.max() < 1e-9:
            return found.x if gain @ found.x > _MARGIN else None
        chosen = np.union1d(chosen, np.argsort(-wrong)[:_SEED_ROWS])


def _leads(design: Array, seen: Array) -> Array:
    """For each outcome that a row shows and each rival, the slopes of its lead in score."""
    from scipy import sparse

    outcomes = len(seen)
    size = len(design)
    shown, row, rival = np.nonzero(seen[:, :, None] & ~np.eye(outcomes, dtype=bool)[:, None])
    values = design.T[row] / np.maximum(np.abs(design).max(axis=0), 1e-300)[row, None]
    columns = np.array([shown, rival])[:, :, None] * size + np.arange(size)
    lines = np.broadcast_to(np.arange(len(row))[:, None], columns.shape)
    entries = np.ravel([values, -values]), (lines.ravel(), columns.ravel())
    return sparse.csc_array(entries, shape=(len(row), outcomes * size))[:, size:]


def _check_steps(
    term: Regression, x: Array, seen: Array, information: Array, low: Array, high: Array
) -> None:
    """Separation for any curve: it has become a step, whose place and width no row measures.

    In a regular fit, a move of 0.01 standard deviations changes no probability by over 0.01.
    """
    moving = np.flatnonzero(low < high)
    block = information[np.ix_(moving, moving)]
    scale, values, vectors = _scaled(block)
    covariance = (vectors / np.maximum(values, 1e-16)) @ vectors.T
    steps = np.zeros((len(moving), len(x)))
    steps[:, moving] = 0.01 * scale * covariance / np.sqrt(np.diag(covariance))[:, None]
    # Where the information has underflowed, any long step will do.
    lost = np.flatnonzero(~(np.diag(block) > 0))
    steps[lost, moving[lost]] = 1e3 * np.maximum(np.abs(x[moving[lost]]), 1)
    best = term.means(x[None], term.predictor)
    loose = np.zeros(len(x), dtype=bool)
    for position, step in zip(moving, steps, strict=True):
        moved = term.means(np.clip([x - step, x + step], low, high), term.predictor)
        loose[position] = (np.abs(np.clip(moved, 0, 1) - best) > 0.1).any()
    if loose.any():
        _refuse_separation(term, seen, loose)


def _refuse_separation(term: Regression, seen: Array, loose: Array) -> NoReturn:
    names = _listed([name for name, runs in zip(term.names, loose, strict=True) if runs])
    cause = f"the inputs predict {term.label!r} without error in some or all rows"
    remedy = "Drop or merge the feature that does so"
    for missing in np.flatnonzero(~seen.any(axis=1))[:1]:
        cause = f"{term.label!r} has the same outcome in every row"
        remedy = "Check the cut"
        if isinstance(term, Categorical):
            cause = f"the class {term.classes[missing]!r} of {term.label!r} never occurs"
            remedy = "Drop it from 'classes'"
    raise NoAnswerError(
        f"Perfect separation: {cause}, so there is no best fit of {names}. "
        f"{remedy}, or use a Bayesian method with proper priors."
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(map(repr, names[:8])) + more
