"""The likelihood of one Gaussian measurement of several parameters."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping

import numpy as np

from hepinfer.model.specification import JointConstraint
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array, doubles


def conditional(joint: JointConstraint, fixed: Mapping[str, float]) -> JointConstraint:
    """What a ``joint`` constraint says of its other members, once some have ``fixed`` values."""
    free = np.array([name not in fixed for name in joint.names])
    if free.all():
        return joint
    values = np.array([fixed[name] for name in joint.names if name in fixed])
    cross = joint.covariance[np.ix_(~free, free)]
    response = np.linalg.solve(joint.covariance[np.ix_(~free, ~free)], cross).T
    return JointConstraint(
        tuple(itertools.compress(joint.names, free)),
        joint.observed[free] + response @ (values - joint.observed[~free]),
        joint.covariance[np.ix_(free, free)] - response @ cross,
    )


def marginal(joint: JointConstraint, dropped: Collection[str]) -> JointConstraint:
    """A ``joint`` constraint without the measurements of the ``dropped`` members."""
    kept = np.array([name not in dropped for name in joint.names])
    names = tuple(itertools.compress(joint.names, kept))
    return JointConstraint(names, joint.observed[kept], joint.covariance[np.ix_(kept, kept)])


class JointGaussian(Term):
    """ln L = ln N(data | θ, C). Toys fluctuate the data, as they do any auxiliary measurement."""

    quick = True

    def __init__(self, constraint: JointConstraint) -> None:
        self.names = constraint.names
        self.observed = doubles(constraint.observed)
        self.scales = np.sqrt(np.diag(constraint.covariance))
        self._root = np.linalg.cholesky(constraint.covariance)
        self._whitening = np.linalg.inv(self._root)
        self._precision = self._whitening.T @ self._whitening
        log_determinant = 2 * np.log(np.diag(self._root)).sum()
        self._peak = -(log_determinant + len(self.names) * math.log(2 * math.pi)) / 2

    @property
    def nonlinear(self) -> tuple[str, ...]:
        return ()

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return self.gradient(x, data)[0]

    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        pulls = (data - x) @ self._whitening.T
        return self._peak - (pulls**2).sum(axis=1) / 2, pulls @ self._whitening

    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        return *self.gradient(x, data), np.tile(self._precision, (len(x), 1, 1))

    def saturated(self, data: Array) -> Array:
        return np.full(len(data), self._peak)

    def expected(self, x: Array) -> Array:
        return x.copy()

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return x + rng.standard_normal(x.shape) @ self._root.T
