"""The Gaussian linear model in closed form, in square-root information form."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hepinfer.model import priors
from hepinfer.model.model import Model
from hepinfer.model.parameters import GaussianConstraint
from hepinfer.model.regression import LEAST_SHARE, refuse_collinear
from hepinfer.model.term import LinearGaussian
from hepinfer.numerics import Array

# Past this condition number of the scaled design, rounding would show in the third digit.
_MAX_CONDITION = 1e13


@dataclass(frozen=True)
class Solution:
    """The minimum ``x`` of a sum of squares ``chi2``, with the covariance ``root`` rootᵀ.

    Both cover all of the model's parameters. ``log_integral`` is ln ∫ exp(−χ²/2) over free ones.
    """

    x: Array
    root: Array
    chi2: float
    log_integral: float


def objection(model: Model, *, bayesian: bool) -> str | None:
    """What keeps a model from being linear and Gaussian in its free coefficients.

    Parameters
    ----------
    model
        Any model.
    bayesian
        Whether its priors count too.
    """
    not_linear = "it needs a gaussian regression on 'features', with the identity link."
    # Channels are refused without making their terms, which would load the compiled kernels.
    if model.spec.channels:
        return not_linear
    if any(term.linear_gaussian(term.observed[None]) is None for term in model.main_terms):
        return not_linear
    noise = fitted_noise(model)
    if noise and (bayesian or len(model.terms) > 1 or len(model.auxiliary.observed)):
        return f"the noise is fitted. Give the response an 'error', or fix {noise!r}."
    for parameter in model.parameters:
        constraint = parameter.constraint
        if parameter.fixed:
            continue
        least = 0.0 if parameter.name == noise else -math.inf
        if (parameter.low, parameter.high) != (least, math.inf):
            return f"{parameter.name!r} has a bounded range."
        if constraint and not (
            isinstance(constraint, GaussianConstraint) and constraint.sigma_above is None
        ):
            return f"the constraint of {parameter.name!r} is not Gaussian."
    if not bayesian:
        return None
    kinds = (priors.Flat, priors.GaussianPrior, priors.CorrelatedGaussian)
    for prior in model.spec.priors:
        if not isinstance(prior, kinds) or prior.support != (-math.inf, math.inf):
            return f"the prior of {prior.names[0]!r} is neither flat nor an uncut Gaussian."
    return None


def measurements(model: Model) -> list[LinearGaussian]:
    """The observed data of every term in its linear Gaussian form.

    Parameters
    ----------
    model
        A model to which there is no `objection`.
    """
    pairs = zip(model.terms, model.observed.parts, strict=True)
    forms = [term.linear_gaussian(data) for term, data in pairs]
    return [form for form in forms if form is not None]


def fitted_noise(model: Model) -> str | None:
    """The free parameter that is the noise of a Gaussian response, if there is one.

    Parameters
    ----------
    model
        A model to which there is no `objection`.
    """
    for term in model.terms:
        form = term.linear_gaussian(term.observed[None])
        if form and form.noise and model.free[model.index(form.noise)]:
            return form.noise
    return None


def _noise(model: Model, form: LinearGaussian) -> float:
    return float(model.start[model.index(form.noise)]) if form.noise else 1.0


def least_squares(model: Model) -> Solution:
    """Generalised least squares, with constraints as data. A fitted noise counts as its start.

    Parameters
    ----------
    model
        A model to which there is no `objection`.
    """
    return _solve(model, [*_data(model), *_constraints(model)])


def posterior(model: Model) -> Solution:
    """The posterior N(m, Σ), where Σ⁻¹ = Σ₀⁻¹ + ΦᵀC⁻¹Φ and m = Σ(Σ₀⁻¹μ₀ + ΦᵀC⁻¹(y − b)).

    Neither Σ⁻¹ nor C⁻¹ is formed. Whitened data and prior rows are stacked and factored by QR, so
    rounding grows with the condition number of Φ and not with its square.

    Parameters
    ----------
    model
        A model to which there is no `objection`.
    """
    return _solve(model, [*_data(model), *_constraints(model), *_priors(model)])


def log_evidence(model: Model) -> float:
    """ln N(y | Φμ₀ + b, C + ΦΣ₀Φᵀ), at a cost linear in the number of independent rows.

    A parameter with a flat prior counts with density 1.

    Parameters
    ----------
    model
        A model to which there is no `objection`.
    """
    known = [*_constraints(model), *_priors(model)]
    total = posterior(model).log_integral
    if known:
        has_prior = np.abs(np.vstack(known)[:, :-1]).sum(axis=0) > 0
        total -= _solve(model, known, has_prior).log_integral
    for form in measurements(model):
        noise = _noise(model, form)
        total += form.log_constant
        total -= len(form.responses) * math.log(noise) + 0.5 * form.extra_squares / noise**2
    return float(total)


def _equations(model: Model, names: tuple[str, ...], slopes: Array, values: Array) -> Array:
    """Rows [A | b] over all parameters, of which each adds (A x − b)² to χ²."""
    rows = np.zeros((len(values), len(model.names) + 1), order="F")
    rows[:, [model.index(name) for name in names]] = slopes
    rows[:, -1] = values
    return rows


def _data(model: Model) -> Iterator[Array]:
    for form in measurements(model):
        values = form.whiten(form.responses - form.offset)
        rows = _equations(model, form.names, form.whiten(form.design).T, values)
        yield rows / _noise(model, form) if form.noise else rows


def _constraints(model: Model) -> Iterator[Array]:
    constrained = [parameter for parameter in model.parameters if parameter.constraint]
    for parameter, measured in zip(constrained, model.observed.auxiliary[0], strict=True):
        if isinstance(parameter.constraint, GaussianConstraint) and not parameter.fixed:
            row = _equations(model, (parameter.name,), np.eye(1), np.array([measured]))
            yield row / parameter.constraint.sigma
    for joint in model.spec.constraints:
        names = tuple(name for name in joint.names if model.free[model.index(name)])
        own = [model.index(name) for name in names]
        if not own:
            continue
        axes = model.measurements.axes()[:, own]
        whitening = np.linalg.inv(np.linalg.cholesky(axes.T @ axes))
        yield _equations(model, names, whitening, whitening @ model.measurements.centres[own])


def _priors(model: Model) -> Iterator[Array]:
    for prior in model.spec.priors:
        size = len(prior.names)
        if isinstance(prior, priors.GaussianPrior):
            rows = _equations(model, prior.names, np.eye(size), np.full(size, prior.mean))
            yield rows / prior.sigma
        elif isinstance(prior, priors.CorrelatedGaussian):
            rows = _equations(model, prior.names, np.eye(size), np.array(prior.mean))
            yield np.linalg.solve(np.linalg.cholesky(prior.covariance), rows)


def _solve(model: Model, blocks: list[Array], among: Array | bool = True) -> Solution:
    rows = np.vstack(blocks)
    free = model.free & among
    if noise := fitted_noise(model):
        free[model.index(noise)] = False
    x = np.where(free, 0.0, model.start)
    size = int(free.sum())
    system = np.column_stack([rows[:, :-1][:, free], rows[:, -1] - rows[:, :-1] @ x])
    factor = np.zeros((size + 1, size + 1))
    factor[: len(rows)] = np.linalg.qr(system, mode="r")
    triangle = factor[:size, :size]
    names = np.array(model.names)[free]
    lengths = np.linalg.norm(triangle, axis=0)
    _, singular, directions = np.linalg.svd(triangle / np.where(lengths > 0, lengths, 1.0))
    flat = (directions[singular < 1 / _MAX_CONDITION] ** 2).sum(axis=0) > LEAST_SHARE
    if flat.any():
        refuse_collinear(names[flat].tolist(), len(rows), size)
    root = np.zeros((len(x), size))
    x[free] = np.linalg.solve(triangle, factor[:size, size])
    root[free] = np.linalg.inv(triangle)
    chi2 = float(factor[size, size] ** 2)
    volume = 0.5 * size * math.log(2 * math.pi) - np.log(np.abs(np.diag(triangle))).sum()
    return Solution(x, root, chi2, float(volume) - chi2 / 2)
