"""A posterior in coordinates without bounds, and its modes there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import local_minima
from hepinfer.model.data import Data
from hepinfer.model.linearity import one_sided_names
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.posterior.branches import Branches
from hepinfer.posterior.climbing import climb
from hepinfer.posterior.laplace import BATCH_DOUBLES, LaplaceMixture
from hepinfer.posterior.mode_search import approximate, valley_between
from hepinfer.posterior.scales import settle
from hepinfer.posterior.warp import bend, unwarp, warp
from hepinfer.runtime import better_fits

if TYPE_CHECKING:
    from hepinfer.posterior.density import Posterior

# Up to this many parameters, fits are cheap and independent draws resemble the posterior.
_SMALL = 30
# The scan along a floating mass finds its peaks, so only the best few fits add anything.
_MINIMA_IF_FLOATING = 3
# In ln density: a draw this far above every known mode is on the way to another.
_HIGHER = 0.5
# If no obvious point is possible, so many random ones are tried at each of these relative
# distances, since nothing tells the scale of a parameter without a proper prior.
_RANDOM_POINTS = 64
_RANDOM_DISTANCES = 10.0 ** np.arange(-3, 5)
# Offsets grow by this over √d. That moves a start 1.5σ further out in any dimension.
_OVERDISPERSION = 1.5
# In ln density: a start may lie this far below its mode, and so much more for each parameter,
# where a typical draw lies 1/2 lower for each.
_START_FALL = 20
# Six times that of a typical draw.
_START_FALL_EACH = 3
# A start that lies lower is drawn back by this factor at a time.
_DRAW_BACK = 0.7
# That leaves 1e-9 of its offset.
_MAX_DRAW_BACKS = 60


class Warped(NamedTuple):
    """K points of a `Space` as the model's parameters, with the derivatives of that map.

    Attributes
    ----------
    x
        The full points, shape (K, P).
    slope
        dx/du of each free parameter, shape (K, d).
    log_jacobian
        The sum of ln dx/du, shape (K,).
    jacobian_gradient
        The gradient of that by ``u``, shape (K, d).
    """

    x: Array
    slope: Array
    log_jacobian: Array
    jacobian_gradient: Array


class Space:
    """A posterior in coordinates without bounds: `Posterior.space`.

    Points ``u`` have shape (K, d), for d free parameters, and may take any values. ``u`` equals
    the parameter itself away from its bounds. The density includes the Jacobian, so it has the
    same integral, and has a maximum even where the posterior peaks on a bound.

    Parameters
    ----------
    posterior
        One with free parameters.

    Attributes
    ----------
    names, free, low, high
        The free parameters, their positions in a full point, and their bounds.
    floating
        The positions among ``names`` of the masses that are searched over.
    centre, widths
        One mode, in ``u``, and roughly each parameter's posterior standard deviation there.
    scale
        For each parameter, the distance from a bound within which ``u`` is logarithmic.
    curved
        The parameters that can give several modes: non-linear ones and one-sided systematics.
    minima
        Full points at the maxima that a global fit finds, highest first; none if none is curved.
    batch
        How many points to evaluate at once, so that memory stays small.
    """

    centre: Array
    widths: Array
    scale: Array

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
        self.batch = max(1, BATCH_DOUBLES // max(len(joint.names), *(p.size for p in softened)))
        samples = [sample for channel in joint.spec.template_channels for sample in channel.samples]
        curved = {*joint.nonlinear, *(name for one in samples for name in one_sided_names(one))}
        self.curved = tuple(name for name in self.names if name in curved)
        self.minima = self._global_fits()
        x = self._first_point()
        settle(self, x, joint.widths(x, self._softened)[self.free])

    @property
    def joint(self) -> Model:
        """The model whose likelihood is the posterior."""
        return self.posterior.joint

    @property
    def is_small(self) -> bool:
        """Whether fits are cheap, and draws of `approximation` can resemble the posterior."""
        return len(self.names) <= _SMALL

    def _global_fits(self) -> Array:
        """The likelihood's local maxima, if it can have any that a scan of masses would miss."""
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
        for distance in _RANDOM_DISTANCES:
            values = posterior.log_density(x)
            if np.isfinite(values).any():
                return x[np.argmax(values)]
            x = self._random_points(rng, distance)
        raise NoAnswerError(
            "The posterior is zero at every point tried: the data cannot occur where the priors "
            "allow. Check the priors, the ranges and the start values."
        )

    def _random_points(self, rng: np.random.Generator, distance: float) -> Array:
        """Draws of the prior; or where it has none, at a relative ``distance`` from the start."""
        prior = self.posterior.prior
        x = prior.from_unit(rng.random((_RANDOM_POINTS, len(self.names))))
        for i, marginal in zip(self.free, prior.marginals.values(), strict=True):
            if marginal is None:
                offsets = distance * (1 + np.abs(x[:, i])) * rng.standard_normal(_RANDOM_POINTS)
                x[:, i] = np.clip(x[:, i] + offsets, self.joint.low[i], self.joint.high[i])
        return x

    def warp(self, u: Array) -> Warped:
        """`to_model`, with the derivatives of that map.

        Parameters
        ----------
        u
            Shape (K, d) or (d,).
        """
        u = np.atleast_2d(doubles(u))
        return Warped(*warp(u, self.joint.start, self.free, self.low, self.high, self.scale))

    def to_model(self, u: Array) -> Array:
        """The full points, shape (K, P), with the fixed parameters at their values.

        Parameters
        ----------
        u
            Shape (K, d) or (d,).
        """
        return self.warp(u).x

    def from_model(self, x: Array) -> Array:
        """The inverse of `to_model`. A point on a bound maps to just inside it.

        Parameters
        ----------
        x
            Full points, shape (K, P) or (P,).
        """
        return unwarp(np.atleast_2d(x)[:, self.free], self.low, self.high, self.scale)

    def log_density(self, u: Array) -> Array:
        """ln of prior × likelihood × Jacobian, shape (K,); −inf where the data cannot occur.

        Parameters
        ----------
        u
            Shape (K, d) or (d,).
        """
        x, _, log_jacobian, _ = self.warp(u)
        batches = [x[first : first + self.batch] for first in range(0, len(x), self.batch)]
        value = np.concatenate([self.joint.log_likelihood(batch) for batch in batches])
        return np.fmax(value + (log_jacobian - self._constant), -np.inf)

    @np.errstate(all="ignore")
    def gradient(self, u: Array) -> tuple[Array, Array]:
        """`log_density` and its gradient, shape (K, d).

        Parameters
        ----------
        u
            Shape (K, d) or (d,).
        """
        x, slope, log_jacobian, jacobian_gradient = self.warp(u)
        value, gradient = self.joint.gradient(x)
        gradient = gradient.take(self.free, axis=1) * slope + jacobian_gradient
        return value + (log_jacobian - self._constant), gradient

    @np.errstate(all="ignore")
    def curvature(self, u: Array) -> tuple[Array, Array, Array]:
        """The log density up to a constant, its gradient, and a precision for Newton's steps.

        All three include a weak barrier that keeps maxima off the walls of negative yields.

        Parameters
        ----------
        u
            Shape (K, d).
        """
        x, slope, log_jacobian, jacobian_gradient = self.warp(u)
        value, gradient, matrix = self.joint.curvature(x, self._softened)
        gradient = gradient[:, self.free] * slope
        matrix = matrix[:, self.free[:, None], self.free] * slope[:, None] * slope[:, :, None]
        # The curvature of the Jacobian, and the chain rule's term in d²x/du² where it is positive.
        diagonal = np.arange(len(self.free))
        matrix[:, diagonal, diagonal] += bend(u, self.low, self.high, self.scale)
        matrix[:, diagonal, diagonal] += np.maximum(-gradient * jacobian_gradient, 0)
        is_finite = np.isfinite(value + gradient.sum(axis=1) + matrix.sum(axis=(1, 2)))
        value = np.where(is_finite, value + log_jacobian, -np.inf)
        return value, gradient + jacobian_gradient, matrix

    def modes(
        self,
        fix: Mapping[str, Any] | None = None,
        start: Array | None = None,
        tolerance: float = 1e-4,
    ) -> tuple[Array, Array, Array]:
        """Climb to K local maxima of the density at once.

        They serve to centre integrals and chains, so a climb that stalls returns where it got to.

        Parameters
        ----------
        fix
            Coordinates to hold, by name, each at one or K values of ``u``.
        start
            One or K points; by default `centre`.
        tolerance
            The gain in ln density that is not worth another step.

        Returns
        -------
        u, log_density, precision
            The K maxima, the log density there, and its curvature in all coordinates, (K, d, d).
        """
        fix = fix or {}
        start = np.atleast_2d(self.centre if start is None else start)
        count = max([len(start), *map(np.size, fix.values())])
        size = len(self.names)
        u = np.broadcast_to(start, (count, size)).copy()
        for name, values in fix.items():
            u[:, self.names.index(name)] = values
        moving = self.moving(fix)
        batches = np.array_split(u, min(count, 1 + count * size // self.batch))  # views of u
        precisions = [climb(self.curvature, batch, moving, tolerance) for batch in batches]
        return u, self.log_density(u), np.concatenate(precisions)

    def moving(self, held: Collection[str]) -> Array:
        """The positions of all other coordinates.

        Parameters
        ----------
        held
            Some names.
        """
        return np.array([i for i, name in enumerate(self.names) if name not in held], dtype=int)

    def branches(self, name: str) -> Branches:
        """The conditional modes of the other parameters, followed along one.

        Parameters
        ----------
        name
            That parameter.
        """
        return Branches(self, name)

    @cached_property
    def approximation(self) -> LaplaceMixture:
        """Laplace's approximation at each mode, and along any floating mass."""
        return approximate(self)

    def finds_new_mode(self, u: Array) -> bool:
        """Search again if a draw is above all known modes, and say whether that found another.

        `approximation` then includes it, and whatever was built on the old one is out of date.

        Parameters
        ----------
        u
            Draws, shape (K, d).
        """
        known = self.approximation.peaks
        heights = self.log_density(u)
        best = u[[np.argmax(heights)]]
        better_fits.offer(self.posterior.model, self.to_model(best))
        if not heights.max() > self.log_density(known).max() + _HIGHER:
            return False
        renewed = approximate(self, hints=np.vstack([known, best]))
        highest = renewed.peaks[np.argmax(self.log_density(renewed.peaks))]
        if not all(valley_between(self, old, highest) for old in known):
            return False
        self.approximation = renewed
        return True

    def starts(self, rng: np.random.Generator, count: int) -> Array:
        """Possible points that are spread wider than the posterior, over all known modes.

        Parameters
        ----------
        rng
            The random numbers.
        count
            How many points to give.
        """
        return self.overdispersed(*self.approximation.components(rng, count, evenly=True))

    def overdispersed(
        self, centres: Array, offsets: Array, to_space: Callable[[Array], Array] = np.asarray
    ) -> Array:
        """Starts for chains: widened offsets, drawn back in where the density is negligible.

        Parameters
        ----------
        centres, offsets
            Modes, and Gaussian deviations from them, each of shape (K, d).
        to_space
            The map to ``u``, if these and the result are in a sampler's own coordinates.
        """
        size = centres.shape[1]
        offsets = offsets * (1 + _OVERDISPERSION / np.sqrt(size))
        lowest = self.log_density(to_space(centres)) - _START_FALL_EACH * size - _START_FALL
        for _ in range(_MAX_DRAW_BACKS):
            is_likely = self.log_density(to_space(centres + offsets)) > lowest
            if is_likely.all():
                break
            offsets[~is_likely] *= _DRAW_BACK
        return centres + offsets
