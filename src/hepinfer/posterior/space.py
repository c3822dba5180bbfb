"""A posterior in coordinates without bounds, and its modes there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import local_minima
from hepinfer.model.data import Data
from hepinfer.model.linearity import one_sided_names
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.posterior.laplace import Approximation, approximate, root_of_inverse, valley_between
from hepinfer.posterior.warp import bend, unwarp, warp
from hepinfer.runtime import better_fits

if TYPE_CHECKING:
    from hepinfer.posterior.density import Posterior

_BATCH_DOUBLES = 2_000_000
# The scan along a floating mass finds its peaks, so only the best few fits add anything.
_MINIMA_IF_FLOATING = 3
# In ln density: a draw this far above every known mode is on the way to another.
_HIGHER = 0.5


class Space:
    """The density of points ``u`` of shape (K, free parameters), which may take any values.

    ``u`` equals the parameter itself away from its bounds. The density includes the Jacobian,
    so it has the same integral, and has a maximum even where the posterior peaks on a bound.

    Attributes
    ----------
    centre, widths
        One mode, in ``u``, and roughly each parameter's posterior standard deviation there.
    curved
        The parameters that can give several modes: non-linear ones and one-sided systematics.
    minima
        Full points at the maxima that a global fit finds, highest first; none if none is curved.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self.names = posterior.names
        self.free = posterior.free
        joint = posterior.joint
        self.low = joint.low[self.free]
        self.high = joint.high[self.free]
        self.floating = np.array([self.names.index(name) for name in joint.floating], dtype=int)
        self._constant = posterior.log_constant
        # Half an event in all, shared by the empty bins, keeps modes off walls of negative yields.
        parts = zip(joint.terms, joint.observed.parts, strict=True)
        softened = tuple(t.with_barrier(part, 0.5 / max(part.size, 1)) for t, part in parts)
        self._softened = Data(softened, joint.observed.auxiliary)
        self.batch = max(1, _BATCH_DOUBLES // max(len(joint.names), *(p.size for p in softened)))
        samples = [sample for channel in joint.spec.template_channels for sample in channel.samples]
        curved = {*joint.nonlinear, *(name for one in samples for name in one_sided_names(one))}
        self.curved = tuple(name for name in self.names if name in curved)
        self.minima = self._global_fits()
        self._settle(self._first_point())

    @property
    def joint(self) -> Model:
        """The model whose likelihood is the posterior."""
        return self.posterior.joint

    def _global_fits(self) -> Array:
        joint = self.joint
        none = np.empty((0, len(joint.names)))
        if not set(self.curved) - set(joint.floating):
            return none
        try:
            found = local_minima(joint)
        except NoAnswerError:  # there is no maximum, which `Posterior.check` reports
            return none
        points = found.x[np.isfinite(found.nll) & found.converged]
        return points[:_MINIMA_IF_FLOATING] if joint.floating else points

    def _first_point(self) -> Array:
        """The best of the start values, the prior's median and the likelihood's maximum."""
        posterior = self.posterior
        joint = self.joint
        size = len(self.names)
        candidates = [
            joint.start,
            posterior.prior.from_unit(np.full(size, 0.5))[0],
            *self.minima[:1],
        ]
        if joint is posterior.model and posterior.model.spec.only_templates:
            candidates.append(minimise(joint, self._softened, tolerance=1e-3).x[0])
        x = np.array(candidates)
        rng = np.random.default_rng(0)
        for reach in 10.0 ** np.arange(-3, 5):
            values = posterior.log_density(x)
            if np.isfinite(values).any():
                return x[np.argmax(values)]
            x = posterior.prior.from_unit(rng.random((64, size)))
            for i, marginal in zip(self.free, posterior.marginal_priors.values(), strict=True):
                if marginal is None:
                    moved = x[:, i] + reach * (1 + np.abs(x[:, i])) * rng.standard_normal(64)
                    x[:, i] = np.clip(moved, joint.low[i], joint.high[i])
        raise NoAnswerError(
            "The posterior is zero at every point tried: the data cannot occur where the priors "
            "allow. Check the priors, the ranges and the start values."
        )

    def _settle(self, x: Array) -> None:
        """Find a mode and scales of the map that suit it; each depends a little on the other."""
        span = self.high - self.low
        own = x[self.free]
        self.widths = self.joint.widths(x, self._softened)[self.free]
        inside = np.clip(own, self.low + self.widths / 8, self.high - self.widths / 8)
        x = x.copy()
        for share in (1.0, 1e-3, 1e-9):
            x[self.free] = own + share * (inside - own)
            if np.isfinite(self.posterior.log_density(x)[0]):
                break
        for _ in range(8):
            room = np.minimum(x[self.free] - self.low, self.high - x[self.free]) / self.widths
            self.scale = self.widths * np.clip(8 / np.clip(room, 1, 100) ** 2, 0.3, 2)
            self.scale = np.maximum(self.scale, least := self._decades_end(x))
            self.scale[self.floating] = span[self.floating] / 30
            u, _, precision = self.modes(start=self.from_model(x))
            points, slope, _, _ = self.warp(u)
            spread = np.linalg.norm(root_of_inverse(precision)[0], axis=1) * slope[0]
            before = self.widths
            self.widths = np.clip(spread, 1e-3 * self.widths, span / 3)
            self.centre = u[0]
            x = points[0]
            if np.all(np.abs(np.log(self.widths / before)) < 0.4):
                break
        self.widths = np.clip(least / 2, self.widths, span / 3)

    def _decades_end(self, x: Array) -> Array:
        """For a prior that spreads over decades above a bound, the distance at which that ends.

        The map is logarithmic below its scale, so that scale must reach the last of them. The
        curvature at the mode tells nothing of it. For other parameters this is 0.
        """
        ends = np.zeros(len(self.names))
        for i, name in enumerate(self.names):
            room = x[self.free[i]] - self.low[i]
            if name in self.posterior.prior.shaped and room < 2 * self.widths[i]:
                distances = self.widths[i] * 2.0 ** np.arange(60)
                points = np.tile(x, (len(distances), 1))
                points[:, self.free[i]] = self.low[i] + distances
                masses = self.posterior.log_density(points) + np.log(distances)
                fallen = np.argmax(masses < np.maximum.accumulate(masses) - 4)
                ends[i] = distances[fallen] / 8 if fallen > 3 else 0
        return ends

    def warp(self, u: Array) -> tuple[Array, Array, Array, Array]:
        """Full points x, dx/du, the summed ln dx/du, and its gradient."""
        u = np.atleast_2d(doubles(u))
        return warp(u, self.joint.start, self.free, self.low, self.high, self.scale)

    def to_model(self, u: Array) -> Array:
        """The full points (K, P)."""
        return self.warp(u)[0]

    def from_model(self, x: Array) -> Array:
        """The inverse of `to_model`."""
        return unwarp(np.atleast_2d(x)[:, self.free], self.low, self.high, self.scale)

    def log_density(self, u: Array) -> Array:
        """ln of prior × likelihood × Jacobian, shape (K,)."""
        x, _, volume, _ = self.warp(u)
        parts = [x[first : first + self.batch] for first in range(0, len(x), self.batch)]
        value = np.concatenate([self.joint.log_likelihood(part) for part in parts])
        return np.fmax(value + (volume - self._constant), -np.inf)

    @np.errstate(all="ignore")
    def gradient(self, u: Array) -> tuple[Array, Array]:
        """`log_density` and its gradient."""
        x, slope, volume, push = self.warp(u)
        value, gradient = self.joint.gradient(x)
        return value + (volume - self._constant), gradient.take(self.free, axis=1) * slope + push

    @np.errstate(all="ignore")
    def curvature(self, u: Array) -> tuple[Array, Array, Array]:
        """The log density up to a constant, its gradient, and a matrix for Newton's steps."""
        x, slope, volume, push = self.warp(u)
        value, gradient, matrix = self.joint.curvature(x, self._softened)
        gradient = gradient[:, self.free] * slope
        matrix = matrix[:, self.free[:, None], self.free] * slope[:, None] * slope[:, :, None]
        diagonal = np.arange(len(self.free))
        matrix[:, diagonal, diagonal] += bend(u, self.low, self.high, self.scale)
        matrix[:, diagonal, diagonal] += np.maximum(-gradient * push, 0)
        usable = np.isfinite(value + gradient.sum(axis=1) + matrix.sum(axis=(1, 2)))
        return np.where(usable, value + volume, -np.inf), gradient + push, matrix

    def modes(
        self,
        fix: Mapping[str, Any] | None = None,
        start: Array | None = None,
        tolerance: float = 1e-4,
    ) -> tuple[Array, Array, Array]:
        """Maximise the density, with some coordinates held at one or K values of ``u``.

        Returns the K points, their `log_density`, and the curvature (K, d, d). They serve to
        centre integrals and chains, so a search that stalls returns where it got to.
        """
        start = np.atleast_2d(self.centre if start is None else start)
        count = max([len(start), *map(np.size, (fix or {}).values())])
        u = np.broadcast_to(start, (count, len(self.names))).copy()
        moves = self.moving(fix or {})
        for name, values in (fix or {}).items():
            u[:, self.names.index(name)] = values
        batches = np.array_split(u, min(count, 1 + count * u.shape[1] // self.batch))
        matrices = [self._climb(batch, moves, tolerance) for batch in batches]
        return u, self.log_density(u), np.concatenate(matrices)

    def moving(self, held: Any) -> Array:
        """The positions of the coordinates that are not ``held``."""
        return np.array([i for i, name in enumerate(self.names) if name not in held], dtype=int)

    @np.errstate(all="ignore")
    def _climb(self, u: Array, moves: Array, tolerance: float) -> Array:
        """Damped Newton steps, in place. Returns the curvature."""
        value, gradient, matrix = self.curvature(u)
        step = np.zeros(u.shape)
        length = np.ones(len(u))
        gain = np.zeros(len(u))
        rows = moved = np.flatnonzero(np.isfinite(value))
        for _ in range(150 if len(moves) else 0):
            root = root_of_inverse(matrix[np.ix_(moved, moves, moves)])
            pull = gradient[np.ix_(moved, moves)][:, None] @ root
            step[np.ix_(moved, moves)] = (pull @ root.swapaxes(1, 2))[:, 0]
            gain[moved] = (pull**2).sum(axis=(1, 2))
            rows = rows[(gain[rows] * length[rows] > tolerance) & (length[rows] > 1e-14)]
            if not len(rows):
                break
            trial = u[rows] + length[rows, None] * step[rows]
            found = self.curvature(trial)
            better = found[0] > value[rows] + 0.1 * length[rows] * gain[rows]
            moved = rows[better]
            u[moved] = trial[better]
            value[moved], gradient[moved], matrix[moved] = (part[better] for part in found)
            length[rows] = np.minimum(1, length[rows] * np.where(better, 3, 0.25))
        # A slope that is left over leans on a wall, and confines as a curvature would.
        leaning = np.zeros(u.shape)
        leaning[:, moves] = gradient[:, moves]
        return matrix + leaning[:, None] * leaning[:, :, None]

    @cached_property
    def approximation(self) -> Approximation:
        """Laplace's approximation at each mode, and along any floating mass."""
        return approximate(self)

    def finds_new_mode(self, u: Array) -> bool:
        """Search again if one of these draws is above all known modes, and say if that found one.

        `approximation` then includes it, and whatever was built on the old one is out of date.
        """
        known = self.approximation
        values = self.log_density(u)
        better_fits.offer(self.posterior.model, self.to_model(u[[np.argmax(values)]]))
        if not values.max() > self.log_density(known.peaks).max() + _HIGHER:
            return False
        renewed = approximate(self, np.vstack([known.peaks, u[np.argmax(values)]]))
        peak = renewed.peaks[np.argmax(self.log_density(renewed.peaks))]
        if not all(valley_between(self, old, peak) for old in known.peaks):
            return False
        self.approximation = renewed
        return True

    def starts(self, rng: np.random.Generator, count: int) -> Array:
        """Possible points that are spread wider than the posterior, over all known modes."""
        return disperse(self.log_density, *self.approximation.components(rng, count, evenly=True))


def disperse(log_density: Callable[[Array], Array], centres: Array, offsets: Array) -> Array:
    """``centres`` plus widened ``offsets``, drawn back in where the density is negligible."""
    size = centres.shape[1]
    offsets = offsets * (1 + 1.5 / np.sqrt(size))
    floor = log_density(centres) - 3 * size - 20
    for _ in range(60):
        lost = ~(log_density(centres + offsets) > floor)
        if not lost.any():
            break
        offsets[lost] *= 0.7
    return centres + offsets
