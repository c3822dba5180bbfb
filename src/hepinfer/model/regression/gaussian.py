"""Gaussian responses: with given errors, with a full covariance, and with unknown noise."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from hepinfer.errors import InputError
from hepinfer.model.regression.base import NewResponse, Regression
from hepinfer.model.regression.existence import check_noise
from hepinfer.model.regression.links import LINKS, Derivatives
from hepinfer.model.regression.sums import Expansion, pull_back
from hepinfer.model.term import LinearGaussian
from hepinfer.numerics.arrays import Array

NOISE = "noise_sd"
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
# The expansion serves while its terms are within this factor of ln L, and so cost it two digits.
_MAX_CANCELLATION = 100
# Correlations that differ by less than this are equal, up to the digits given.
_ASYMMETRY = 1e-6
# A point that the others determine to this share of its error makes a covariance singular.
_LEAST_PIVOT = 1e-6


class GaussianRegression(Regression):
    """y ~ N(mean, error²), independently for each row."""

    size_name = "error"
    limits = (-math.inf, math.inf)
    discrete = False
    _data_caches = (*Regression._data_caches, "least_squares")

    @property
    def exact(self) -> bool:
        return super().exact and self.link == "identity"

    @cached_property
    def least_squares(self) -> Expansion:
        """If the mean is linear: ln L about its maximum, which is exact and needs no more rows."""
        x = np.zeros((1, len(self.predictor.names)))
        data = self.observed[None]
        _, (gradient,), (matrix,) = self.over_rows(x, data, 2)
        scale = np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0) ** -0.5
        if np.isfinite(matrix).all() and np.isfinite(gradient).all():
            x += scale * np.linalg.lstsq(matrix * scale * scale[:, None], gradient * scale)[0]
        (value,), (gradient,) = self.over_rows(x, data, 1)
        return Expansion(x[0], value, gradient, matrix)

    def best_coefficients(self) -> Array | None:
        with np.errstate(all="ignore"):
            return self.least_squares.origin if self.exact else None

    def average_mean(self) -> float:
        return float(np.abs(self.observations(self.observed)).mean()) or 1.0

    def linear_gaussian(self, data: Array) -> LinearGaussian | None:
        line = self.predictor.linear
        if line is None or not self.exact:
            return None
        return LinearGaussian(
            label=self.label,
            names=line.names,
            design=line.design,
            responses=self.observations(data[0]),
            log_constant=float(self._constant_of(data)[0]),
            offset=line.shift,
            whiten=self.whiten,
        )

    def total(self, x: Array, data: Array, order: int) -> list[Array]:
        if not (self.exact and self.is_own(data)):
            return super().total(x, data, order)
        best = self.least_squares
        # Far along a valley of correlated coefficients, its terms would cancel.
        distance = np.abs(x - best.origin) @ np.sqrt(np.diag(best.matrix))
        if (distance**2 < -_MAX_CANCELLATION * best.value).all():
            return best.at(x, order)
        return self.over_rows(x, data, order)

    def whiten(self, values: Array, rows: slice = slice(None)) -> Array:
        """L⁻¹ along the last axis, where the covariance is L Lᵀ.

        Parameters
        ----------
        values
            An array whose last axis runs over ``rows``.
        rows
            The rows of the data that it holds.
        """
        return values if self.sizes is None else values / self.sizes[rows]

    def pointwise(self, eta: Array, y: Array, rows: slice) -> Derivatives:
        mean = np.exp(eta) if self.link == "log" else eta
        pull = self.whiten(y - mean, rows)
        rise = self.whiten(mean if self.link == "log" else np.ones(eta.shape[1]), rows)
        return -0.5 * pull * pull, pull * rise, np.broadcast_to(rise * rise, eta.shape)

    def constant(self, data: Array) -> Array:
        spread = 0.0 if self.sizes is None else np.log(self.sizes).sum()
        return np.full(len(data), -spread - self.rows * _LOG_ROOT_2PI)

    def saturated(self, data: Array) -> Array | None:
        return self.constant(data)

    def expected(self, x: Array) -> Array:
        return self.means(x, self.predictor)[:, 0]

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return rng.normal(self.expected(x), 1.0 if self.sizes is None else self.sizes)

    def usual_size(self) -> tuple[float, list[str]]:
        if self.sizes is None:
            return 0.0, []
        size = float(np.median(self.sizes))
        note = (
            f"New observations have independent noise of {size:.4g}, the median error of the "
            "data. Change it with --noise."
        )
        return size, [note]

    def variance(self, means: Array, size: Array | float) -> Array:
        return np.broadcast_to(np.square(size), means.shape)

    def new_response(self, means: Array, size: Array | float, level: float) -> NewResponse:
        margin = special.ndtri(level) * np.max(size)
        return NewResponse(
            cdf=lambda y: special.ndtr((y - means) / size),
            low=means.min(axis=0) - margin,
            high=means.max(axis=0) + margin,
        )

    def weights(self, sizes: Array) -> Array:
        return sizes**-2.0

    def pooled(self, y: Array, sizes: Array, group: Array) -> tuple[Array, Array, Array]:
        weights = self.weights(sizes)
        total = np.bincount(group, weights)
        mean = np.bincount(group, weights * y) / total
        error = 0.0 if self.sizes is None else total**-0.5
        return mean, mean - error, mean + error


@dataclass(eq=False, kw_only=True)
class Correlated(GaussianRegression):
    """y ~ N(mean, C), with C = ``root`` rootᵀ. ``sizes`` are the square roots of its diagonal."""

    independent_rows = False

    root: Array

    @cached_property
    def _inverse_root(self) -> Array:
        from scipy.linalg import solve_triangular

        return solve_triangular(self.root, np.eye(self.rows), lower=True)

    def whiten(self, values: Array, rows: slice = slice(None)) -> Array:
        return values @ self._inverse_root.T

    def over_rows(self, x: Array, data: Array, order: int) -> list[Array]:
        if order == 0:
            return [-0.5 * (self.whiten(data - self.expected(x)) ** 2).sum(axis=1)]
        eta, jacobian = self.predictor.jacobian(x)
        mean = LINKS[self.link].mean(eta)
        if self.link == "log":
            jacobian = jacobian * mean[:, None]
        pull = self.whiten(data - mean)
        found = [-0.5 * (pull * pull).sum(axis=1), pull_back(jacobian, pull @ self._inverse_root)]
        if order == 1:
            return found
        white = self.whiten(jacobian)
        return [*found, white @ white.swapaxes(-1, -2) + np.zeros((len(x), 1, 1))]

    def constant(self, data: Array) -> Array:
        return np.full(len(data), -np.log(np.diag(self.root)).sum() - self.rows * _LOG_ROOT_2PI)

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return self.expected(x) + rng.standard_normal((len(x), self.rows)) @ self.root.T


def covariance_root(covariance: Array) -> Array:
    """The Cholesky factor, or an `InputError` that says why the matrix is no covariance.

    Parameters
    ----------
    covariance
        A square matrix of finite numbers.
    """
    variances = np.diag(covariance)
    if (variances <= 0).any():
        row = np.argmax(variances <= 0)
        raise InputError(
            f"The covariance is not positive definite: the variance of point {row} (counting "
            f"from 0) is {variances[row]:g}. Give every point a positive variance."
        )
    errors = np.sqrt(variances)
    correlation = covariance / errors / errors[:, None]
    unequal = np.argwhere(np.abs(correlation - correlation.T) > _ASYMMETRY)
    if len(unequal):
        i, j = unequal[0]
        raise InputError(
            f"The covariance is not symmetric: entry ({i}, {j}) is {covariance[i, j]:g} and "
            f"({j}, {i}) is {covariance[j, i]:g}. Give the whole matrix, not one triangle."
        )
    try:
        root = np.linalg.cholesky((correlation + correlation.T) / 2)
        # A singular matrix can pass by the luck of rounding.
        if np.diag(root).min() > _LEAST_PIVOT:
            return errors[:, None] * root
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(correlation)
    worst = np.sort(np.argsort(-np.abs(vectors[:, 0]))[:3])
    raise InputError(
        f"The covariance is not positive definite: its correlation matrix has the eigenvalue "
        f"{values[0]:.3g}, mostly from points {', '.join(map(str, worst))} (counting from 0). "
        "Give more digits, add the uncorrelated errors, or drop a point that the others determine."
    )


class FittedNoise(GaussianRegression):
    """y ~ N(mean, noise²), with the noise as the last parameter.

    A data set ends with an extra sum of squares. It is 0 for real data, and n noise² in Asimov
    data, whose responses lie on the curve and would otherwise fit to no noise at all.
    """

    noise = NOISE

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names = (*self.names, NOISE)

    def observations(self, data: Array) -> Array:
        return data[:-1]

    def linear_gaussian(self, data: Array) -> LinearGaussian | None:
        form = super().linear_gaussian(data)
        if form is None:
            return None
        return replace(form, noise=NOISE, extra_squares=float(data[0, -1]))

    def check_maximum(self, x: Array, data: Array, low: Array, high: Array) -> None:
        if low[-1] < high[-1]:
            responses = self.observations(data[0])
            residuals = responses - self.means(x[None], self.predictor)[0, 0]
            check_noise(self.label, residuals @ residuals + data[0, -1], responses)
        super().check_maximum(x, data, low, high)

    def total(self, x: Array, data: Array, order: int) -> list[Array]:
        unit = super().total(x[:, :-1], data, order)
        noise = x[:, -1]
        chi2 = (data[:, -1] - 2 * unit[0]) / noise**2
        found = [-0.5 * chi2 - self.rows * np.log(noise)]
        if order > 0:
            slopes = unit[1] / noise[:, None] ** 2
            found.append(np.column_stack([slopes, (chi2 - self.rows) / noise]))
        if order > 1:  # the expected information, which unlike the Hessian is always positive
            matrix = np.pad(unit[2], ((0, 0), (0, 1), (0, 1)))
            matrix[:, -1, -1] = 2 * self.rows
            found.append(matrix / noise[:, None, None] ** 2)
        return found

    def hessian(self, x: Array, data: Array, steps: Array) -> Array:
        matrix = super().hessian(x, data, steps)
        if self.exact and steps[-1]:
            slopes = self.gradient(x[None], data)[1][0] * (steps != 0) / x[-1]
            matrix[-1, :-1] = matrix[:-1, -1] = 2 * slopes[:-1]
            matrix[-1, -1] += 3 * slopes[-1]
        return matrix

    def saturated(self, data: Array) -> None:
        return None

    def expected(self, x: Array) -> Array:
        return np.column_stack([super().expected(x), self.rows * x[:, -1] ** 2])

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return np.pad(rng.normal(super().expected(x), x[:, -1:]), ((0, 0), (0, 1)))
