"""Iterated adaptive quadrature, with importance sampling over the parameters that remain."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.numerics import Array, integrate
from hepinfer.posterior import (
    LaplaceMixture,
    Posterior,
    Space,
    log_volume,
    root_of_inverse,
)
from hepinfer_evidence.estimate import Attempt, EvidenceEstimate, checked_tail, signal_names
from hepinfer_evidence.importance import TAIL_SHARE, importance, widening
from hepinfer_evidence.mixture import log_unit_density, plateaus, unit_draws
from hepinfer_evidence.weights import controlled_log_mean, shares

# Each further axis multiplies the nodes by a hundred or more.
EXACT_UP_TO = 2
# For the correction of Laplace's method in a first run. Its error tells how many more to make.
_DRAWS = 6_000
# Even panels along a mass, for the stretches that have no bump.
_MASS_PANELS = 6
# So many of the heaviest bumps get an edge of their own. Each adds a panel of fits.
_BUMPS = 40
# On an axis without end, panels reach sinh(17) ≈ 10⁷ widths, as far as the posterior is checked.
_STEPS = np.array([-17.0, -6.0, -2.5, 0.0, 2.5, 6.0, 17.0])


def quadrature(posterior: Posterior, attempt: Attempt) -> EvidenceEstimate:
    """Z by quadrature: over up to two parameters in all, and otherwise over strength and mass.

    In the second case each node fits the other parameters and integrates them by Laplace's method.
    Importance sampling at nodes drawn by their weight then removes that approximation. It is valid
    if those parameters have one mode at each node and Pareto k̂ is below 0.7.

    Parameters
    ----------
    posterior, attempt
        What to integrate, and with which seed and effort.
    """
    exact = len(posterior.names) <= EXACT_UP_TO
    signal = signal_names(posterior)
    if not exact and not signal:
        return importance(posterior, attempt)
    if not exact and not posterior.model.floating and _has_branches(posterior):
        raise NoAnswerError(
            "The posterior has several modes, and quadrature over the strength alone would follow "
            "only one. Use --method importance."
        )
    axes = list(dict.fromkeys([*signal, *posterior.names])) if exact else signal
    grid = _Grid(posterior, axes, exact, attempt)
    value, error, nodes = grid.integrate(np.empty((1, 0)))
    diagnostics = {"axes": axes, "nodes": len(nodes.points), "quadrature_error": float(error[0])}
    rounding = 1e-14 * (1 + abs(value[0])) if len(nodes.points) else 0.0
    estimate = EvidenceEstimate(float(value[0]), float(error[0] + rounding), None, diagnostics)
    if exact or not len(nodes.points):
        return estimate
    weights, control = grid.corrections(nodes, attempt.draws(_DRAWS), attempt.rng())
    diagnostics |= {
        "pareto_k": checked_tail(weights, "Use --method bridge."),
        "draws": len(weights),
    }
    correction, noise = controlled_log_mean(weights, control)
    return replace(estimate, value=estimate.value + correction, error=math.hypot(noise, error[0]))


def _has_branches(posterior: Posterior) -> bool:
    """Whether there are several modes, or are some at any likely value of the strength."""
    space = posterior.space
    return len(space.approximation.peaks) > 1 or space.branches(posterior.model.poi).most > 1


@dataclass(frozen=True)
class _Nodes:
    """Points on all the axes, the integral that each belongs to, and ln of its share of that."""

    points: Array
    owner: Array
    log_share: Array


class _Grid:
    """The posterior on some axes, with any other parameters integrated by Laplace's method."""

    def __init__(
        self, posterior: Posterior, axes: list[str], exact: bool, attempt: Attempt
    ) -> None:
        self.posterior = posterior
        self.axes = axes
        self.exact = exact
        space = posterior.space
        self.space = space
        self.held = [space.names.index(name) for name in axes]
        self.moving = space.moving(axes)
        # Nodes that need fits are costly, and a check of another estimate need not be precise.
        self.order = 7
        self.tolerance = attempt.tolerance
        if exact and attempt.effort >= 1:
            self.order = 17
            self.tolerance = 1e-9
        elif exact:
            self.tolerance = min(attempt.tolerance, 2e-3)

    def integrate(self, outer: Array) -> tuple[Array, Array, _Nodes]:
        """For each row of values on the first axes: ln of the integral over the others, its
        relative error, and its nodes.
        """
        level = outer.shape[1]
        count = len(outer)
        if level == len(self.axes):
            parts = np.array_split(outer, 1 + count * len(self.moving) // self.space.batch)
            value = np.concatenate([self._log_density(part) for part in parts])
            return value, np.zeros(count), _Nodes(outer, np.arange(count), np.zeros(count))
        axis = SinhAxis(self.posterior, self.axes[level])
        errors: list[Array] = []
        below: list[_Nodes] = []

        def integrand(owner: Array, t: Array) -> Array:
            x, log_slope = axis.values(t)
            value, error, nodes = self.integrate(np.column_stack([outer[owner], x]))
            below.append(replace(nodes, owner=nodes.owner + sum(map(len, errors))))
            errors.append(error)
            return value + log_slope

        found = integrate(integrand, np.tile(axis.edges, (count, 1)), self.tolerance, self.order)
        inner = np.concatenate(errors)
        serial = np.concatenate([nodes.owner for nodes in below])
        # By serial number. A point of a panel that was halved has no share.
        owner = np.zeros(len(inner), int)
        log_share = np.full(len(inner), -np.inf)
        owner[found.serial] = found.owner
        log_share[found.serial] = found.log_term - np.fmax(found.log_value, -1e300)[found.owner]
        error = found.error + np.bincount(owner, np.exp(log_share) * inner, count)
        share = log_share[serial] + np.concatenate([nodes.log_share for nodes in below])
        points = np.concatenate([nodes.points for nodes in below])
        kept = share > -40
        return found.log_value, error, _Nodes(points[kept], owner[serial[kept]], share[kept])

    def _points(self, values: Array) -> Array:
        x = np.tile(self.space.to_model(self.space.centre), (len(values), 1))
        x[:, self.space.free[self.held]] = values
        return x

    def _log_density(self, values: Array) -> Array:
        if self.exact:
            return self.posterior.log_density(self._points(values))
        u, value, roots = self._fit(values)
        return (
            value + log_volume(roots) - np.log(self.space.warp(u).slope[:, self.held]).sum(axis=1)
        )

    def _fit(self, values: Array) -> tuple[Array, Array, Array]:
        """The modes of the other parameters, their log density, and roots of their covariance."""
        start = self._start(values)
        fix = dict(zip(self.axes, start[:, self.held].T, strict=True))
        u, value, precision = self.space.modes(fix, start, tolerance=self.tolerance)
        return u, value, root_of_inverse(precision[:, self.moving[:, None], self.moving])

    def _start(self, values: Array) -> Array:
        """Near those modes: the closest point of the scan, moved along its `drift`."""
        space = self.space
        centres, places, drifts = self._scan
        plain = space.from_model(self._points(values))
        masses = len(space.floating)
        spans = (space.high - space.low)[self.held[:masses]]
        distinct, which = np.unique(values[:, :masses], axis=0, return_inverse=True)
        gaps = np.abs(distinct[:, None] - places[:, :masses]) / spans
        closest = gaps.sum(axis=2).argmin(axis=1)[which.ravel()]
        step = values[:, -1] - places[closest, -1]
        moved = plain.copy()
        moved[:, self.moving] = (centres[closest] + step[:, None] * drifts[closest])[:, self.moving]
        return np.where(
            (space.log_density(moved) > space.log_density(plain))[:, None], moved, plain
        )

    @functools.cached_property
    def _scan(self) -> tuple[Array, Array, Array]:
        space = self.space
        centres = self.space.approximation.centres
        return centres, space.to_model(centres)[:, space.free[self.held]], drift(space)

    def corrections(self, nodes: _Nodes, count: int, rng: np.random.Generator) -> Array:
        """Log weights whose mean is the true integral over the one by Laplace's method, and
        those that the Gaussian itself would have, as a control variate.
        """
        drawn = np.sort(rng.choice(len(nodes.points), count, p=shares(nodes.log_share)))
        weights = []
        size = len(self.moving)
        wider = widening(size)
        for batch in np.array_split(drawn, 1 + count * len(self.moving) // self.space.batch):
            distinct, which = np.unique(batch, return_inverse=True)
            u, value, roots = (part[which] for part in self._fit(nodes.points[distinct]))
            pulls = unit_draws(rng, len(u), size, TAIL_SHARE)
            u[:, self.moving] += wider * (roots @ pulls[:, :, None])[:, :, 0]
            proposal = log_unit_density(pulls, TAIL_SHARE) - size * math.log(wider)
            gaussian = -0.5 * ((wider * pulls) ** 2).sum(axis=1)
            weights.append(np.array([self.space.log_density(u) - value, gaussian]) - proposal)
        return np.hstack(weights)


class SinhAxis:
    """A parameter as centre + width × sinh t, with the panels of t to start from.

    A floating mass may peak anywhere, so its width is its whole range, and panels end at bumps.
    On a plateau of the prior the centre is the bound and the width tiny, so t counts decades.

    Parameters
    ----------
    posterior
        The density.
    name
        The parameter.
    """

    def __init__(self, posterior: Posterior, name: str) -> None:
        space = posterior.space
        i = posterior.names.index(name)
        laplace = space.approximation
        self.low = space.low[i]
        self.high = space.high[i]
        peaks = space.to_model(laplace.peaks)[:, space.free[i]]
        self.centre = peaks[0]
        self.width = space.widths[i]
        marks = self.centre + self.width * np.sinh(_STEPS)
        if name in posterior.model.floating:
            self.width = self.high - self.low
            masses = space.to_model(_bumps(laplace))[:, space.free[i]]
            marks = np.r_[masses, np.linspace(self.low, self.high, _MASS_PANELS + 1)]
        elif gap := plateaus(space).get(i):
            self.centre = self.low
            self.width = gap
        ends = np.array([self.low, self.high])
        ends = np.where(np.isfinite(ends), ends, marks[[0, -1]])
        self.edges = np.unique(self._inverse(np.clip(np.r_[ends, marks, peaks], *ends)))

    def _inverse(self, x: Array) -> Array:
        return np.arcsinh((x - self.centre) / self.width)

    def values(self, t: Array) -> tuple[Array, Array]:
        """The parameter, and ln of its derivative.

        Parameters
        ----------
        t
            Points on the axis.
        """
        x = np.clip(self.centre + self.width * np.sinh(t), self.low, self.high)
        return x, np.log(self.width * np.cosh(t))


def drift(space: Space) -> Array:
    """For each component of Laplace's approximation: how fast the other coordinates follow the
    last of `signal_names`, which is the parameter of interest if that is free.

    Parameters
    ----------
    space
        The posterior.
    """
    laplace = space.approximation
    own = space.names.index(signal_names(space.posterior)[-1])
    covariance = np.einsum("kij,kj->ki", laplace.roots, laplace.roots[:, own])
    slopes = covariance / (covariance * space.warp(laplace.centres).slope)[:, [own]]
    slopes[:, own] = 0
    return slopes


def _bumps(laplace: LaplaceMixture) -> Array:
    """The heaviest local maxima of the scan along the floating parameters."""
    weights, centres = (part[len(laplace.peaks) :] for part in (laplace.weights, laplace.centres))
    padded = np.r_[0, weights, 0]
    tops = np.flatnonzero((weights > padded[:-2]) & (weights >= padded[2:]))
    return centres[tops[np.argsort(-weights[tops])[:_BUMPS]]]
