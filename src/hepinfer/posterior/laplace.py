"""Laplace's approximation: a Gaussian at each mode, with the curvature there as its precision.

It starts and steers the exact methods. A covariance is held as a *root* R, with R Rᵀ equal to it,
so the columns of R are axes of one standard deviation and a *pull* is R⁻¹ (u − centre).
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space

# The size of a temporary array, 16 MB, beyond which work is split into batches.
BATCH_DOUBLES = 2_000_000
# Just above the rounding of a matrix with unit diagonal, so that a flat direction has a width.
_LEAST_EIGENVALUE = 1e-13
# A smaller curvature is none: its inverse would soon overflow.
_LEAST_CURVATURE = 1e-200
# From this size, inverting a triangular matrix as such repays the import of scipy.linalg.
_LAPACK_FROM = 200
# In ln density at ±2σ, where a Gaussian falls by 2. An axis with a larger fall is too wide.
_MAX_FALL = 6.0
# These narrow an axis by 10¹², and so end the search at a peak that has no width.
_MAX_HALVINGS = 40
# This share of the weight is spread evenly, since Laplace's method can underrate a mode.
_DEFENSIVE_SHARE = 0.1
# Student's t has this many degrees of freedom more than there are parameters. Its tails are then
# heavier than a Gaussian's, while its radius stays near a Gaussian's in any dimension.
_EXTRA_FREEDOM = 5.0


def root_of_inverse(precision: Array) -> Array:
    """Roots R of covariances, such that R Rᵀ is the inverse of each precision matrix.

    A direction of negative curvature is given the same curvature with a positive sign.

    Parameters
    ----------
    precision
        Symmetric matrices, shape (K, d, d). Entries that are not finite count as 0.
    """
    precision = np.nan_to_num(precision, posinf=0, neginf=0)
    # Scaled to a unit diagonal, so that the parameters' units do not matter.
    diagonal = np.abs(np.diagonal(precision, axis1=1, axis2=2))
    scale = np.where(diagonal > _LEAST_CURVATURE, diagonal, 1.0)[:, :, None] ** -0.5
    scaled = precision * scale * scale.swapaxes(1, 2)
    scaled += _LEAST_EIGENVALUE * np.eye(precision.shape[1])
    try:
        return scale * _invert_triangular(np.linalg.cholesky(scaled)).swapaxes(1, 2)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        return scale * vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE))[:, None]


def _invert_triangular(lower: Array) -> Array:
    if lower.shape[1] < _LAPACK_FROM or not len(lower):
        return np.linalg.inv(lower)
    from scipy.linalg.lapack import dtrtri

    return np.array([dtrtri(one, lower=True)[0] for one in lower])


def log_volume(roots: Array) -> Array:
    """ln of the integral of Gaussians of unit height: ln |R| + (d/2) ln 2π.

    Added to the log density at a mode, it gives Laplace's estimate of that mode's mass.

    Parameters
    ----------
    roots
        From `root_of_inverse`, shape (K, d, d).
    """
    return np.linalg.slogdet(roots)[1] + roots.shape[1] / 2 * math.log(2 * math.pi)


def narrowed(space: Space, u: Array, moving: Array, roots: Array) -> Array:
    """The roots with each axis halved until the density falls along it about as a Gaussian does.

    The curvature comes from the slopes of the rates, so a root is far too wide where a slope
    vanishes, as that of c² does at 0.

    Parameters
    ----------
    space
        The density.
    u
        K of its maxima.
    moving
        The positions of the m coordinates that the roots describe.
    roots
        Shape (K, m, m).
    """
    roots = roots.copy()
    heights = space.log_density(u)
    rows, axes = np.nonzero(np.isfinite(heights)[:, None].repeat(len(moving), axis=1))
    for _ in range(_MAX_HALVINGS):
        if not len(rows):
            break
        steps = np.zeros((len(rows), u.shape[1]))
        steps[:, moving] = 2 * roots[rows, :, axes]
        sides = space.log_density(np.vstack([u[rows] + steps, u[rows] - steps])).reshape(2, -1)
        too_wide = heights[rows] - sides.max(axis=0) > _MAX_FALL
        rows = rows[too_wide]
        axes = axes[too_wide]
        roots[rows, :, axes] /= 2
    return roots


class Gaussians(NamedTuple):
    """K Gaussians: their centres (K, d), covariance roots (K, d, d) and ln masses (K,)."""

    centres: Array
    roots: Array
    log_masses: Array

    @classmethod
    def none(cls, size: int) -> Gaussians:
        """No Gaussians, in ``size`` dimensions."""
        return cls(np.empty((0, size)), np.empty((0, size, size)), np.empty(0))

    def select(self, rows: Array | list[int]) -> Gaussians:
        """Those at the positions ``rows``, or where that mask is true."""
        return Gaussians(self.centres[rows], self.roots[rows], self.log_masses[rows])


class LaplaceMixture:
    """Laplace's approximation at every mode, as a mixture to draw from: `Space.approximation`.

    Each Gaussian is replaced by Student's t with the same centre and root, whose heavier tails
    make it a safe proposal. All points are in the coordinates of the `Space`.

    Parameters
    ----------
    modes
        The Gaussians at the distinct modes that matter, heaviest first.
    scan
        Further ones along any floating mass. They describe the same probability again.

    Attributes
    ----------
    centres, roots, weights
        Those of all components: first the modes, and then the scan.
    peaks
        The centres of the modes alone.
    centre, root, covariance
        Those of the heaviest mode; ``root @ root.T`` is the covariance.
    log_mass
        Laplace's estimate of ln Z.
    """

    def __init__(self, modes: Gaussians, scan: Gaussians) -> None:
        self.centres = np.concatenate([modes.centres, scan.centres])
        self.roots = np.concatenate([modes.roots, scan.roots])
        self.peaks = modes.centres
        self.centre = self.centres[0]
        self.root = self.roots[0]
        self.covariance = self.root @ self.root.T
        self.log_mass = float(max(np.logaddexp.reduce(one.log_masses) for one in (modes, scan)))

        log_masses = np.concatenate([modes.log_masses, scan.log_masses])
        shares = np.exp(log_masses - np.logaddexp.reduce(log_masses))
        self.weights = (1 - _DEFENSIVE_SHARE) * shares + _DEFENSIVE_SHARE / len(shares)

        size = len(self.centre)
        self._freedom = _EXTRA_FREEDOM + size
        self._inverse_roots = np.linalg.inv(self.roots)
        self._log_determinants = np.linalg.slogdet(self.roots)[1]
        self._log_heights = (
            np.log(self.weights)
            - self._log_determinants
            + math.lgamma((self._freedom + size) / 2)
            - math.lgamma(self._freedom / 2)
            - size / 2 * math.log(self._freedom * math.pi)
        )
        # With these, one matrix product gives the pulls of a point from every component.
        offsets = self.centres - self.centre
        self._centre_pulls = (self._inverse_roots @ offsets[:, :, None]).ravel()

    def components(
        self, rng: np.random.Generator, count: int, *, evenly: bool = False
    ) -> tuple[Array, Array]:
        """The centres of random components, and Gaussian offsets from them.

        Parameters
        ----------
        rng
            The random numbers.
        count
            How many to give.
        evenly
            Take the modes in turn, whatever their weights, unless a mass floats.
        """
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        if evenly and len(self.peaks) == len(self.centres):
            chosen = np.arange(count) % len(self.peaks)
        pulls = rng.standard_normal((count, len(self.centre)))
        if len(self.centres) == 1:
            return self.centres[chosen], pulls @ self.root.T
        return self.centres[chosen], (self.roots[chosen] @ pulls[:, :, None])[:, :, 0]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws, shape (count, d).

        Parameters
        ----------
        rng
            The random numbers.
        count
            How many to draw.
        """
        centres, offsets = self.components(rng, count)
        return centres + offsets * np.sqrt(self._freedom / rng.chisquare(self._freedom, (count, 1)))

    def transport(self, u: Array, source: int, target: int) -> tuple[Array, float]:
        """Map points from one component to another, keeping their pulls; and ln of the Jacobian.

        Parameters
        ----------
        u
            Shape (K, d).
        source, target
            The positions of the two components.
        """
        pulls = (u - self.centres[source]) @ self._inverse_roots[source].T
        log_jacobian = self._log_determinants[target] - self._log_determinants[source]
        return self.centres[target] + pulls @ self.roots[target].T, float(log_jacobian)

    def log_density(self, u: Array) -> Array:
        """The normalised log density of `draw`, shape (K,).

        Parameters
        ----------
        u
            Shape (K, d).
        """
        batches = np.array_split(u, 1 + len(u) * len(self._centre_pulls) // BATCH_DOUBLES)
        return np.concatenate([self._log_density_of(batch) for batch in batches])

    def _log_density_of(self, u: Array) -> Array:
        size = len(self.centre)
        pulls = (u - self.centre) @ self._inverse_roots.reshape(-1, size).T - self._centre_pulls
        pulls = pulls.reshape(len(u), -1, size)
        squares = np.einsum("kci,kci->kc", pulls, pulls)
        logs = self._log_heights - (self._freedom + size) / 2 * np.log1p(squares / self._freedom)
        largest = logs.max(axis=1)
        return largest + np.log(np.exp(logs - largest[:, None]).sum(axis=1))
