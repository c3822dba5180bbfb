"""The normalised density that importance, bridge and harmonic estimates measure against."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array
from hepinfer.posterior import Space, log_volume, root_of_inverse
from hepinfer_evidence.weights import log_sum, shares

# Of Student's t: the heaviest tails that still have a variance.
_FREEDOM = 3
# Components and their share. The coarser ones cover the seams of the finer.
_ALONG_MASS = ((23, 0.7), (9, 0.3))
# Cells are grouped by this power of their weight, so that light ones still get components.
_GROUPING_POWER = 0.25
# In ln: a smaller ratio is lost in rounding when it is added to 1.
_NEGLIGIBLE_LOG = -40
# A component with less of the weight has no draws to learn from.
_LEAST_RESPONSIBILITY = 1e-12
# A component's old place and width count as so many draws, so that a few cannot collapse it.
_INERTIA = 20
# A rare component keeps the weight of so many draws, since a round may miss it by chance.
_RARE_DRAWS = 20
# Added to variances of pulls, so that correlations exist even if one draw has all the weight.
_LEAST_VARIANCE = 1e-6
# Gradients up to this quantile of their lengths are usual ones.
_USUAL_QUANTILE = 0.9
# In units of that: longer ones come from the foot of a wall, and would swamp a covariance.
_LONGEST_GRADIENT = 3
# Of a prior: where a plateau starts, a point that tells whether there is one, and the median.
_PLATEAU_QUANTILES = (1e-4, 0.05, 0.5)
# A prior with that point so near its bound, as a share of the width, spans decades unseen.
_PLATEAU_DEPTH = 1e-3
# Draws beyond a plateau that starts nearer to 0 could underflow.
_SMALLEST_GAP = 1e-250
# A plateau is so many σ of its component long, which leaves both ends well covered.
_PLATEAU_SIGMAS = 3
# Its weight is unknown at first, so it starts with enough to be measured.
_PLATEAU_WEIGHT = 0.5


def unit_draws(rng: np.random.Generator, count: int, size: int, tail_share: float) -> Array:
    """Draws of a unit Gaussian, or with probability ``tail_share`` of Student's t.

    Parameters
    ----------
    rng
        The random numbers.
    count, size
        The shape of the result.
    tail_share
        The share of Student's t.
    """
    stretch = np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, count))
    stretch[rng.random(count) >= tail_share] = 1
    return rng.standard_normal((count, size)) * stretch[:, None]


def log_unit_density(pulls: Array, tail_share: float) -> Array:
    """The density of `unit_draws`, relative to the peak of a unit Gaussian.

    Parameters
    ----------
    pulls
        Shape (K, d).
    tail_share
        The share of Student's t.
    """
    size = pulls.shape[1]
    squares = np.einsum("ki,ki->k", pulls, pulls)
    power = (_FREEDOM + size) / 2
    height = math.lgamma(power) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM / 2)
    tail = math.log(tail_share) + height - power * np.log1p(squares / _FREEDOM)
    # The tail bounds the core, so their ratio cannot overflow.
    return tail + np.log1p(
        (1 - tail_share) * np.exp(np.maximum(-squares / 2 - tail, _NEGLIGIBLE_LOG))
    )


@dataclass(frozen=True)
class StudentMixture:
    """Gaussians with covariances ``root @ root.T``, each with a ``tail_share`` of Student's t."""

    weights: Array
    centres: Array
    roots: Array
    tail_share: float

    @classmethod
    def around(cls, space: Space, tail_share: float) -> StudentMixture:
        """One component at each mode and on each plateau, and a few along a floating mass.

        Parameters
        ----------
        space
            The posterior.
        tail_share
            The share of Student's t.
        """
        laplace = space.approximation
        parts = (laplace.weights, laplace.centres, laplace.roots)
        modes = len(laplace.peaks)
        components = list(zip(*(part[:modes] for part in parts), strict=True))
        weights, centres, roots = (part[modes:] for part in parts)
        # Neighbouring cells of the scan are merged, the light ones in larger groups.
        cumulative = np.cumsum(weights**_GROUPING_POWER)
        for count, share in _ALONG_MASS:
            groups = cumulative * count // (1.001 * cumulative[-1:])
            for own in (groups == group for group in np.unique(groups)):
                components.append(_merged(share * weights[own], centres[own], roots[own]))
        components += [_on_plateau(space, *plateau) for plateau in plateaus(space).items()]
        weights, centres, roots = map(np.array, zip(*components, strict=True))
        return cls(weights / weights.sum(), centres, roots, tail_share)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws.

        Parameters
        ----------
        rng
            The random numbers.
        count
            How many to draw.
        """
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        u = unit_draws(rng, count, self.centres.shape[1], self.tail_share)
        for j, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            u[chosen == j] = centre + u[chosen == j] @ root.T
        return u

    def log_density(self, u: Array) -> Array:
        """The normalised log density of `draw`.

        Parameters
        ----------
        u
            Shape (K, d).
        """
        return log_sum(self._parts(u), axis=0)

    def refitted(self, u: Array, log_weights: Array) -> StudentMixture:
        """One step of expectation maximisation on weighted draws of the posterior.

        Each component moves only as far as the draws can tell, by Ledoit and Wolf's shrinkage.

        Parameters
        ----------
        u, log_weights
            The draws, shape (K, d), and ln of their weights.
        """
        parts = self._parts(u)
        responsibilities = np.exp(parts - log_sum(parts, axis=0)) * shares(log_weights)
        centres = self.centres.copy()
        roots = self.roots.copy()
        size = u.shape[1]
        for j, responsibility in enumerate(responsibilities):
            if responsibility.sum() < _LEAST_RESPONSIBILITY:
                continue
            own = responsibility / responsibility.sum()
            pulls = self._pulls(j, u)
            count = 1 / (own @ own)
            mean = own @ pulls
            covariance = ((pulls - mean).T * own) @ (pulls - mean)
            scale = np.sqrt((count * np.diag(covariance) + _INERTIA) / (count + _INERTIA))
            seen = np.sqrt(np.diag(covariance) + _LEAST_VARIANCE)
            correlations = covariance / np.outer(seen, seen) * (1 - np.eye(size))
            retained = max(0.0, 1 - size**2 / count / max((correlations**2).sum(), 1e-200))
            shape = np.linalg.cholesky(np.eye(size) + retained * correlations)
            centres[j] += roots[j] @ mean * count / (count + _INERTIA)
            roots[j] = roots[j] @ (scale[:, None] * shape)
        weights = np.maximum(
            responsibilities.sum(axis=1), np.minimum(self.weights, _RARE_DRAWS / len(u))
        )
        return replace(self, weights=weights / weights.sum(), centres=centres, roots=roots)

    def matched(self, u: Array, gradient: Array) -> StudentMixture:
        """The one component, fitted to posterior draws and the log density's gradient at them.

        The draws' covariance and the inverse of the gradients' both estimate the posterior's. In
        their geometric mean, as in the centre, the sampling noise cancels if it is Gaussian.

        Parameters
        ----------
        u, gradient
            Each of shape (K, d).
        """
        count, size = u.shape
        root = self.roots[0]
        pulls = self._pulls(0, u)
        scores = np.nan_to_num(gradient @ root, posinf=0, neginf=0)
        lengths = np.linalg.norm(scores, axis=1, keepdims=True)  # huge at the foot of a wall
        scores /= np.maximum(
            1, lengths / (_LONGEST_GRADIENT * np.quantile(lengths, _USUAL_QUANTILE) + 1)
        )
        shrinkage = size / (count + size) / 2
        spread, information = (
            (1 - shrinkage) * np.cov(one.T) + shrinkage * np.eye(size) for one in (pulls, scores)
        )
        lower = np.linalg.cholesky(information)
        values, vectors = np.linalg.eigh(lower.T @ spread @ lower)
        shape = np.linalg.solve(lower.T, vectors * np.maximum(values, 1e-12) ** 0.25)
        shift = pulls.mean(axis=0) + shape @ (scores.mean(axis=0) @ shape)
        return replace(self, centres=self.centres + root @ shift, roots=(root @ shape)[None])

    def _pulls(self, j: int, u: Array) -> Array:
        return (u - self.centres[j]) @ np.linalg.inv(self.roots[j]).T

    def _parts(self, u: Array) -> Array:
        heights = np.log(self.weights) - log_volume(self.roots)
        return np.array(
            [
                log_unit_density(self._pulls(j, u), self.tail_share) + h
                for j, h in enumerate(heights)
            ]
        )


def plateaus(space: Space) -> dict[int, float]:
    """The coordinates whose prior piles up at the lower bound, and how close to it the pile starts.

    A log-uniform prior does. The likelihood is constant over many of its decades, and Laplace's
    approximation cannot see how many.

    Parameters
    ----------
    space
        The posterior.
    """
    found = {}
    given = {name for prior in space.posterior.priors for name in prior.names}
    for i, (name, prior) in enumerate(space.posterior.marginal_priors.items()):
        if name not in given or prior is None or space.low[i] == -math.inf:
            continue
        least, early, median = prior.quantile(list(_PLATEAU_QUANTILES)) - space.low[i]
        if early < _PLATEAU_DEPTH * max(space.widths[i], median):
            if space.low[i] == 0 and least < _SMALLEST_GAP:
                raise NoAnswerError(
                    f"Part of the prior of {name!r} lies too close to 0 to be held in "
                    "floating-point numbers. Give a prior that spans fewer decades."
                )
            found[i] = max(float(least), np.spacing(abs(space.low[i])))
    return found


def _on_plateau(space: Space, i: int, gap: float) -> tuple[float, Array, Array]:
    """A component that spans a plateau and any floating masses, with the rest fitted there."""
    held = np.r_[space.floating, i]
    x = space.to_model(space.centre).repeat(2, axis=0)
    x[:, space.free[i]] = space.low[i] + np.array([gap, space.widths[i]])
    start, end = space.from_model(x)[:, i]
    low = np.r_[space.low[space.floating], start]
    high = np.r_[space.high[space.floating], end]
    fix = {space.names[j]: middle for j, middle in zip(held, (low + high) / 2, strict=True)}
    u, _, precision = space.modes(fix)
    precision[:, held] = 0
    precision[:, :, held] = 0
    precision[:, held, held] = (_PLATEAU_SIGMAS / (high - low)) ** 2
    return _PLATEAU_WEIGHT, u[0], root_of_inverse(precision)[0]


def _merged(weights: Array, centres: Array, roots: Array) -> tuple[float, Array, Array]:
    """One component with the weight, mean and covariance of several."""
    share = weights / weights.sum()
    centre = share @ centres
    # Stacked roots keep the digits that squaring them would lose.
    rows = np.concatenate([roots.swapaxes(1, 2), (centres - centre)[:, None]], axis=1)
    stacked = (rows * np.sqrt(share)[:, None, None]).reshape(-1, len(centre))
    return weights.sum(), centre, np.transpose(np.linalg.qr(stacked, mode="r"))
