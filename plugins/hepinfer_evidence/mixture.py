"""The normalised density that importance, bridge and harmonic estimates measure against."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hepinfer.arrays import Array
from hepinfer.posterior.laplace import Approximation, log_volume
from hepinfer_evidence.weights import log_sum, shares

_FREEDOM = 3
_ALONG_MASS = 24


def spread(rng: np.random.Generator, count: int, size: int, heavy: float) -> Array:
    """Draws of a unit Gaussian, or with probability ``heavy`` of Student's t."""
    stretch = np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, count))
    stretch[rng.random(count) >= heavy] = 1
    return rng.standard_normal((count, size)) * stretch[:, None]


def log_spread(pulls: Array, heavy: float) -> Array:
    """The density of `spread`, relative to the peak of a unit Gaussian."""
    size, squares = pulls.shape[1], np.einsum("ki,ki->k", pulls, pulls)
    power = (_FREEDOM + size) / 2
    height = math.lgamma(power) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM / 2)
    tail = math.log(heavy) + height - power * np.log1p(squares / _FREEDOM)
    # The tail bounds the core, so their ratio cannot overflow.
    return tail + np.log1p((1 - heavy) * np.exp(np.maximum(-squares / 2 - tail, -40)))


@dataclass(frozen=True)
class Mixture:
    """Gaussians with covariances ``root @ root.T``, each with a share ``heavy`` in a t tail."""

    weights: Array
    centres: Array
    roots: Array
    heavy: float

    @classmethod
    def around(cls, laplace: Approximation, heavy: float) -> Mixture:
        """One component at each mode, and up to 24 along a floating mass."""
        weights, centres, roots = laplace.weights, laplace.centres, laplace.roots
        modes = len(laplace.peaks)
        reach = np.cumsum(np.sqrt(weights[modes:]))
        groups = np.r_[np.arange(modes), modes + reach * _ALONG_MASS // (1.001 * reach[-1:])]
        merged = []
        for own in (groups == group for group in np.unique(groups)):
            share = weights[own] / weights[own].sum()
            centre = share @ centres[own]
            # Stacked roots keep the digits that squaring them would lose.
            rows = np.concatenate([roots[own].swapaxes(1, 2), (centres[own] - centre)[:, None]], 1)
            stacked = (rows * np.sqrt(share)[:, None, None]).reshape(-1, len(centre))
            root = roots[own][0] if own.sum() == 1 else np.linalg.qr(stacked, mode="r").T
            merged.append((weights[own].sum(), centre, root))
        weights, centres, roots = map(np.array, zip(*merged, strict=True))
        return cls(weights, centres, roots, heavy)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws."""
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        u = spread(rng, count, self.centres.shape[1], self.heavy)
        for j, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            u[chosen == j] = centre + u[chosen == j] @ root.T
        return u

    def log_density(self, u: Array) -> Array:
        """The normalised log density of `draw`."""
        return log_sum(self._parts(u), axis=0)

    def refitted(self, u: Array, log_weights: Array) -> Mixture:
        """One step of expectation maximisation on weighted draws of the posterior.

        Each component moves only as far as the draws can tell, by Ledoit and Wolf's shrinkage.
        """
        parts = self._parts(u)
        claims = np.exp(parts - log_sum(parts, axis=0)) * shares(log_weights)
        centres, roots, size = self.centres.copy(), self.roots.copy(), u.shape[1]
        for j, claim in enumerate(claims):
            if claim.sum() < 1e-12:
                continue
            own, pulls = claim / claim.sum(), self._pulls(j, u)
            count, mean = 1 / (own @ own), own @ pulls
            covariance = ((pulls - mean).T * own) @ (pulls - mean)
            scale = np.sqrt((count * np.diag(covariance) + 20) / (count + 20))
            between = covariance / np.outer(scale, scale) * (1 - np.eye(size))
            trust = max(0.0, 1 - size * (size - 1) / count / max((between**2).sum(), 1e-300))
            shape = np.linalg.cholesky(np.eye(size) + trust * between)
            centres[j] += roots[j] @ mean * count / (count + 20)
            roots[j] = roots[j] @ (scale[:, None] * shape)
        weights = 0.9 * claims.sum(axis=1) + 0.1 * self.weights
        return replace(self, weights=weights, centres=centres, roots=roots)

    def _pulls(self, j: int, u: Array) -> Array:
        return (u - self.centres[j]) @ np.linalg.inv(self.roots[j]).T

    def _parts(self, u: Array) -> Array:
        heights = np.log(self.weights) - log_volume(self.roots)
        return np.array(
            [log_spread(self._pulls(j, u), self.heavy) + h for j, h in enumerate(heights)]
        )
