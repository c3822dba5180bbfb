"""Whether a regression has a best fit: collinear bases, separated classes, and no noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.regression.predictors import Linear
from hepinfer.numerics.arrays import Array

# Below this eigenvalue of the scaled information, its inverse loses the errors' third digit.
_SINGULAR = 2e-11
# A parameter whose squared share in the flat directions is below this is there by rounding.
LEAST_SHARE = 1e-8
# Residuals of 1e-13 of the responses, whose square this is, are rounding.
_ROUNDING_SQUARES = 1e-26
# Separation needs a Newton step of order 1 in some row's η; this is safely below that.
_SMALL_STEP = 1e-4
# The Newton decrement is not trusted below this, where the gradient is mostly rounding.
_LEAST_DECREMENT = 1e-8
# The rows that each round adds to the linear programme: more mean fewer but slower rounds.
_SEED_ROWS = 300
# The linear programme's tolerance.
_FEASIBLE = 1e-9
# The least part of its solution that counts as not 0, well clear of that tolerance.
_MARGIN = 1e-7
# Its objective is scaled down to this, to stay within the solver's range on long tables.
_LARGEST_GAIN = 1e6
# A move of so many standard deviations changes no probability of a regular fit by more than
# the same number.
_PROBE = 0.01
# Ten times that change shows a step.
_JUMP = 0.1
# More names than this make a message hard to read.
_MOST_LISTED = 8


def check_noise(label: str, squares: float, responses: Array) -> None:
    """Refuse to estimate the noise from residuals that are only rounding.

    Parameters
    ----------
    label
        The response's name.
    squares
        The residual sum of squares.
    responses
        The observed values.
    """
    if squares <= _ROUNDING_SQUARES * (responses @ responses):
        raise NoAnswerError(
            f"The curve passes through every value of {label!r}, so the noise cannot be "
            "estimated. Give the response an 'error', or use fewer parameters."
        )


def check_rank(names: Sequence[str], design: Array, moving: Array) -> None:
    """Refuse collinear basis functions. Separation flattens the likelihood too, but not these.

    Parameters
    ----------
    names
        The coefficients: those of all basis functions, for each class in turn.
    design
        Each basis function at each row, shape (p, n).
    moving
        Which parameters are fitted.
    """
    products = design @ design.T
    size, rows = design.shape
    for first in range(0, len(names), size):
        chosen = np.flatnonzero(moving[first : first + size])
        flat = undetermined(products[np.ix_(chosen, chosen)])
        if flat.any():
            refuse_collinear([names[first + k] for k in chosen[flat]], rows, len(chosen))


def refuse_collinear(names: Sequence[str], rows: int, coefficients: int) -> NoReturn:
    """Say that the basis functions of ``names`` are not independent.

    Parameters
    ----------
    names
        The coefficients that the data cannot tell apart.
    rows, coefficients
        The numbers of observations and of fitted coefficients.
    """
    if rows < coefficients:
        raise NoAnswerError(
            f"{rows} rows cannot determine {coefficients} coefficients: the basis is collinear on "
            "them. Use fewer features, or a Bayesian method with Gaussian priors."
        )
    if len(names) == 1:
        raise NoAnswerError(f"The feature {names[0]!r} is 0 in every row. Leave it out.")
    raise NoAnswerError(
        f"The features {listed(names)} are collinear, exactly or to rounding, so the data cannot "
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


def undetermined(matrix: Array) -> Array:
    """Which parameters take part in a direction without curvature.

    Parameters
    ----------
    matrix
        An information matrix.
    """
    _, values, vectors = _scaled(matrix)
    return (vectors[:, values < _SINGULAR] ** 2).sum(axis=1) > LEAST_SHARE


def converged(predictor: Linear, gradient: Array, information: Array, moving: Array) -> bool:
    """A quick proof that there is no separation.

    Along a separating direction each row's curvature is at most about its slope. The Newton
    decrement times the largest error of any row's η would then be of order 1.

    Parameters
    ----------
    predictor
        The predictor at the rows of the data.
    gradient, information
        The slope and the curvature of ln L where the fit ended.
    moving
        Which parameters are fitted.
    """
    scale, values, vectors = _scaled(information[np.ix_(moving, moving)])
    root = scale[:, None] * vectors / np.sqrt(values)
    decrement = max(_LEAST_DECREMENT, float(np.linalg.norm(gradient[moving] @ root)))
    extent = np.resize(predictor.extent, len(moving))[moving]
    return bool(decrement * extent @ np.linalg.norm(root, axis=1) < _SMALL_STEP)


def separated(design: Array, seen: Array, may_fall: Array, may_rise: Array) -> Array | None:
    """Which coefficients diverge because the outcomes are separated; ``None`` if they are not.

    They form a direction along which no row's likelihood falls and some row's rises. Finding it
    is a linear programme, which detects quasi-complete separation as well as complete. It is
    solved for a few hundred rows, and rows that the solution gets wrong are added until none is.

    Parameters
    ----------
    design
        Each basis function at each row, shape (p, n).
    seen
        Which outcomes each row shows, shape (outcomes, n).
    may_fall, may_rise
        Which coefficients their bounds let move down, and up.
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
            -gain / max(1.0, np.abs(gain).max() / _LARGEST_GAIN),
            A_ub=-leads,
            b_ub=np.zeros(leads.shape[0]),
            bounds=bounds,
            options={"primal_feasibility_tolerance": _FEASIBLE},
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
        if wrong.max() < _FEASIBLE:
            return np.abs(found.x) > _MARGIN if gain @ found.x > _MARGIN else None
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


def in_a_step(
    chances: Callable[[Array], Array], x: Array, information: Array, low: Array, high: Array
) -> Array:
    """Which parameters of any curve set the place or width of a step that no row measures.

    Parameters
    ----------
    chances
        The probabilities of all rows, as a function of K points.
    x, information
        Where the fit ended, and the curvature of ln L there.
    low, high
        The bounds, which are equal for a parameter that is held.
    """
    moving = np.flatnonzero(low < high)
    block = information[np.ix_(moving, moving)]
    scale, values, vectors = _scaled(block)
    covariance = (vectors / np.maximum(values, 1e-16)) @ vectors.T
    steps = np.zeros((len(moving), len(x)))
    steps[:, moving] = _PROBE * scale * covariance / np.sqrt(np.diag(covariance))[:, None]
    # Where the information has underflowed, any long step will do.
    lost = np.flatnonzero(~(np.diag(block) > 0))
    steps[lost, moving[lost]] = 1e3 * np.maximum(np.abs(x[moving[lost]]), 1)
    best = chances(x[None])
    diverging = np.zeros(len(x), dtype=bool)
    for position, step in zip(moving, steps, strict=True):
        moved = chances(np.clip([x - step, x + step], low, high))
        diverging[position] = (np.abs(np.clip(moved, 0, 1) - best) > _JUMP).any()
    return diverging


def listed(names: Sequence[str]) -> str:
    """Names for a message, with a long list cut short.

    Parameters
    ----------
    names
        All of them.
    """
    text = ", ".join(map(repr, names[:_MOST_LISTED]))
    if len(names) > _MOST_LISTED:
        text += f" and {len(names) - _MOST_LISTED} more"
    return text
