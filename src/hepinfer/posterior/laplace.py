"""A mixture of Laplace approximations. It starts and steers exact methods, and is no answer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space

SMALL = 30
"""Up to this many parameters, fits are cheap and independent draws resemble the posterior."""
_GRID = 400
_FINEST_GRID = 5000
_NEGLIGIBLE = 14.0
# In widths of the main mode. One on a bound, as √μ makes at 0, can be far narrower.
_OFF_BOUND = (0.1, 1e-4)
# In ln density, at 2σ on both sides, where a Gaussian falls by 2.
_MAX_FALL = 6.0
_MAX_HALVINGS = 40


def root_of_inverse(precision: Array) -> Array:
    """For each matrix, R with R Rᵀ its inverse. Directions that do not curve up are made to."""
    precision = np.nan_to_num(precision, posinf=0, neginf=0)
    diagonal = np.abs(np.diagonal(precision, axis1=1, axis2=2))
    scale = np.where(diagonal > 1e-200, diagonal, 1.0)[:, :, None] ** -0.5
    scaled = precision * scale * scale.swapaxes(1, 2) + 1e-13 * np.eye(precision.shape[1])
    try:
        return scale * _inverted(np.linalg.cholesky(scaled)).swapaxes(1, 2)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        return scale * vectors / np.sqrt(np.maximum(np.abs(values), 1e-13))[:, None]


def _inverted(lower: Array) -> Array:
    """The inverses of triangular matrices. For large ones LAPACK's own routine is worth loading."""
    if lower.shape[1] < 200 or not len(lower):
        return np.linalg.inv(lower)
    from scipy.linalg.lapack import dtrtri

    return np.array([dtrtri(one, lower=True)[0] for one in lower])


def log_volume(roots: Array) -> Array:
    """ln of the integral of a unit-height Gaussian with each root."""
    return np.linalg.slogdet(roots)[1] + roots.shape[1] / 2 * math.log(2 * math.pi)


def narrowed(space: Space, u: Array, moves: Array, roots: Array) -> Array:
    """The ``roots`` of the coordinates ``moves``, with each axis halved until it fits the density.

    They come from the slopes of the rates, and so are far too wide where one vanishes, as that of
    c² does at 0.
    """
    roots = roots.copy()
    heights = space.log_density(u)
    rows, axes = np.nonzero(np.isfinite(heights)[:, None].repeat(len(moves), axis=1))
    for _ in range(_MAX_HALVINGS):
        if not len(rows):
            break
        steps = np.zeros((len(rows), u.shape[1]))
        steps[:, moves] = 2 * roots[rows, :, axes]
        sides = space.log_density(np.vstack([u[rows] + steps, u[rows] - steps])).reshape(2, -1)
        too_wide = heights[rows] - sides.max(axis=0) > _MAX_FALL
        rows = rows[too_wide]
        axes = axes[too_wide]
        roots[rows, :, axes] /= 2
    return roots


class Approximation:
    """A mixture of Student's t distributions in the coordinates of a `Space`.

    Attributes
    ----------
    peaks
        The distinct modes that matter, heaviest first.
    centre, root, covariance
        Those of the heaviest mode; ``root @ root.T`` is the covariance.
    log_mass
        Laplace's estimate of the evidence.
    """

    def __init__(self, centres: Array, roots: Array, log_masses: Array, modes: int) -> None:
        self.centres = centres
        self.roots = roots
        self.peaks = centres[:modes]
        self.centre = centres[0]
        self.root = roots[0]
        self.covariance = self.root @ self.root.T
        # The components along a floating mass describe the same probability as the modes.
        parts = (log_masses[:modes], log_masses[modes:])
        self.log_mass = float(max(np.logaddexp.reduce(part) for part in parts))
        shares = np.exp(log_masses - np.logaddexp.reduce(log_masses))
        self.weights = 0.9 * shares + 0.1 / len(shares)
        size = centres.shape[1]
        self._freedom = freedom = 5.0 + size
        self._inverses = np.linalg.inv(roots)
        self._log_volumes = np.linalg.slogdet(roots)[1]
        self._log_heights = (
            np.log(self.weights)
            - self._log_volumes
            + math.lgamma((freedom + size) / 2)
            - math.lgamma(freedom / 2)
            - size / 2 * math.log(freedom * math.pi)
        )
        self._shifts = (self._inverses @ (centres - self.centre)[:, :, None]).ravel()

    def components(
        self, rng: np.random.Generator, count: int, *, evenly: bool = False
    ) -> tuple[Array, Array]:
        """Random components' centres, and Gaussian offsets from them."""
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        if evenly and len(self.peaks) == len(self.centres):
            chosen = np.arange(count) % len(self.peaks)
        noise = rng.standard_normal((count, len(self.centre)))
        if len(self.centres) == 1:
            return self.centres[chosen], noise @ self.root.T
        return self.centres[chosen], (self.roots[chosen] @ noise[:, :, None])[:, :, 0]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws."""
        centres, offsets = self.components(rng, count)
        return centres + offsets * np.sqrt(self._freedom / rng.chisquare(self._freedom, (count, 1)))

    def carried(self, u: Array, source: int, target: int) -> tuple[Array, float]:
        """The points that are to mode ``target`` as ``u`` is to ``source``, and ln Jacobian."""
        pulls = (u - self.centres[source]) @ self._inverses[source].T
        volume = self._log_volumes[target] - self._log_volumes[source]
        return self.centres[target] + pulls @ self.roots[target].T, float(volume)

    def log_density(self, u: Array) -> Array:
        """The normalised log density of `draw`."""
        size = len(self.centre)
        found = []
        for part in np.array_split(u, 1 + len(u) * len(self._shifts) // 2_000_000):
            pulls = (part - self.centre) @ self._inverses.reshape(-1, size).T - self._shifts
            pulls = pulls.reshape(len(part), -1, size)
            falls = np.log1p(np.einsum("kci,kci->kc", pulls, pulls) / self._freedom)
            logs = self._log_heights - (self._freedom + size) / 2 * falls
            top = logs.max(axis=1)
            found.append(top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))
        return np.concatenate(found)


def approximate(space: Space, hints: Array | None = None) -> Approximation:
    """Look for modes from the global fit, scattered starts and ``hints``; scan floating masses."""
    size = len(space.names)
    along = np.empty((0, size)), np.empty((0, size, size)), np.empty(0)
    starts = space.centre[None]
    if len(space.floating):
        along = _along_floating(space)
        starts = np.vstack([starts, along[0][np.argsort(-along[2])[:3]]])
    else:
        starts = np.vstack([starts, (scattered if size <= SMALL else _past_valleys)(space)])
    guesses = len(starts)
    starts = np.vstack([starts, _beside_minima(space), starts[:0] if hints is None else hints])
    u, values, precision = space.modes(start=starts)
    roots = root_of_inverse(precision)
    if space.curved and size <= SMALL:
        roots = narrowed(space, u, np.arange(size), roots)
    masses = values + log_volume(roots)
    kept: list[int] = []
    for k in np.argsort(-values, kind="stable"):
        if not kept or (
            values[k] > -np.inf
            and masses[k] > masses[kept[0]] - _NEGLIGIBLE
            and all(valley_between(space, u[k], u[other]) for other in kept)
            # A fit vouches for its maximum, which may lie on a kink.
            and (k >= guesses or _is_level(space, u[k]))
        ):
            kept.append(k)
    kept.sort(key=lambda k: -masses[k])
    parts = zip((u[kept], roots[kept], masses[kept]), along, strict=True)
    centres, roots, masses = map(np.concatenate, parts)
    return Approximation(centres, roots, masses, len(kept))


def _beside_minima(space: Space) -> Array:
    """Starts at the global fit's maxima. A bound is infinitely far away, so they move off it."""
    x = space.minima
    room = np.minimum(x[:, space.free] - space.low, space.high - x[:, space.free])
    on_bound = (room < _OFF_BOUND[-1] * space.widths).any(axis=1)
    starts = [x[~on_bound]]
    for share in _OFF_BOUND:
        moved = x[on_bound]
        margin = share * space.widths
        moved[:, space.free] = np.clip(
            moved[:, space.free], space.low + margin, space.high - margin
        )
        starts.append(moved)
    return space.from_model(np.vstack(starts))


def valley_between(space: Space, lower: Array, higher: Array) -> bool:
    """Whether a valley lies between two maxima."""
    values = space.log_density(lower + np.linspace(0, 1, 9)[:, None] * (higher - lower))
    # In a large model, chains cross a shallow valley more easily than they jump.
    return bool(values.min() <= values[0] - (0.5 if len(lower) <= SMALL else 3))


def _is_level(space: Space, u: Array) -> bool:
    """False where a search stalled on a curved ridge, which has a valley beside it too."""
    _, gradient, matrix = space.curvature(u[None])
    return bool(np.sum((gradient @ root_of_inverse(matrix)[0]) ** 2) < 0.01)


def scattered(space: Space) -> Array:
    """Starts that are spread over the priors, and mirror images of the known mode."""
    rng = np.random.default_rng(0)
    size = len(space.names)
    centre = space.to_model(space.centre)
    x = space.posterior.prior.from_unit(rng.uniform(0.02, 0.98, (12, size)))
    reach = space.widths * np.geomspace(3, 100, 6)[:, None] * rng.standard_normal((6, size))
    loose = np.array([found is None for found in space.posterior.marginal_priors.values()])
    x[:, space.free[loose]] = (centre[:, space.free] + np.vstack([reach, -reach]))[:, loose]
    # A parameter that enters squared has a mirror image of each mode.
    x = np.vstack([x, -centre, centre * (1 - 2 * np.eye(centre.size)[space.free[loose]])])
    margin = space.widths / 4
    x[:, space.free] = np.clip(x[:, space.free], space.low + margin, space.high - margin)
    return space.from_model(x)


def _past_valleys(space: Space) -> Array:
    """The few best points at which the density rises again along one parameter's axis.

    A large model cannot spare many fits. This finds the second mode of a one-sided systematic, or
    of a parameter that enters squared.
    """
    found = []
    for i, (centre, width) in enumerate(zip(space.centre, space.widths, strict=True)):
        reach = max(3 * width, 2 * abs(centre)) if abs(centre) < 100 * width else 8 * width
        u = np.tile(space.centre, (7, 1))
        u[:, i] += reach * np.array([-1, -0.5, -0.25, 0, 0.25, 0.5, 1])
        values = space.log_density(u)
        inner = values[[1, 2, 3, 3, 3, 4, 5]]
        found += [(values[k], u[k]) for k in np.flatnonzero(values > inner + 0.5)]
    best = sorted(found, key=lambda pair: -pair[0])[:6]
    return np.array([u for _, u in best]).reshape(-1, len(space.names))


def _along_floating(space: Space) -> tuple[Array, Array, Array]:
    """One component in each cell of a grid over the floating parameters; the first is finest."""
    affordable = max(20, 2_000_000 // len(space.names) ** 2)
    u, roots, masses, coarseness = _scan(space, min(_GRID, affordable))
    if coarseness > 1 and affordable > _GRID:  # a peak could hide between the cells
        total = min(math.ceil(1.2 * coarseness * _GRID), _FINEST_GRID, affordable)
        u, roots, masses, _ = _scan(space, total)
        matters = masses > masses.max() - 2 * _NEGLIGIBLE
        return u[matters], roots[matters], masses[matters]
    return u, roots, masses


def _scan(space: Space, total: int) -> tuple[Array, Array, Array, float]:
    """The cells' centres, roots and ln masses, and their width over that of the signal."""
    held = space.floating
    counts = [max(total // 2 ** (len(held) - 1), 20), *[4] * (len(held) - 1)]
    cells = np.meshgrid(*[(np.arange(count) + 0.5) / count for count in counts], indexing="ij")
    span = (space.high - space.low)[held]
    x = np.tile(space.to_model(space.centre), (cells[0].size, 1))
    x[:, space.free[held]] = space.low[held] + span * np.column_stack([c.ravel() for c in cells])
    names = [space.names[i] for i in held]
    grid = space.from_model(x)
    u, values, precision = space.modes(dict(zip(names, grid[:, held].T, strict=True)), grid, 1e-2)
    spacing = span / counts / space.warp(u)[1][:, held]
    moves = space.moving(names)
    inner = root_of_inverse(precision[:, moves[:, None], moves])
    roots = np.zeros_like(precision)
    roots[:, moves[:, None], moves] = inner
    roots[:, held, held] = 0.6 * spacing
    masses = values + log_volume(inner) + np.log(spacing).sum(axis=1)
    possible = np.isfinite(masses)
    best = np.argmax(values)
    # A peak of significance Z places its mass to 1/Z of its width; Z² is twice its rise.
    rise = max(2 * (values[best] - np.median(values[possible])), 1)
    coarseness = spacing[best, 0] * math.sqrt(abs(precision[best, held[0], held[0]]) / rise)
    return u[possible], roots[possible], masses[possible], coarseness
