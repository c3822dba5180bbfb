"""The joint prior of a model: original priors times constraints, normalised within the ranges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepinfer.model.model import Model
from hepinfer.model.parameters import PoissonConstraint
from hepinfer.model.priors import (
    CorrelatedGaussian,
    Flat,
    FormulaPrior,
    FunctionPrior,
    Gamma,
    GaussianPrior,
    Prior,
)
from hepinfer.model.term import Term, differentiate
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.posterior import distributions
from hepinfer.posterior.distributions import Distribution
from hepinfer.posterior.formal import Information, bind
from hepinfer.posterior.tabulated import Tabulated

# Landmarks for a prior that names none, and so may have any scale.
_DECADES = 10.0 ** np.arange(-9, 10)


class PriorTerm(Term):
    """Original priors as one more factor of a likelihood, so that fits can maximise it."""

    quick = True

    def __init__(self, priors: Sequence[Prior]) -> None:
        merged: dict[object, Prior] = {}
        for prior in priors:  # copies of one prior are evaluated together
            key = replace(prior, names=()) if prior.separable else id(prior)
            if key in merged:
                merged[key] = replace(prior, names=(*merged[key].names, *prior.names))
            else:
                merged[key] = prior
        self.priors = tuple(merged.values())
        self.names = tuple(dict.fromkeys(name for prior in priors for name in prior.names))
        place = {name: i for i, name in enumerate(self.names)}
        self._columns = [np.array([place[n] for n in prior.names]) for prior in self.priors]
        self.observed = np.zeros(0)

    @property
    def nonlinear(self) -> tuple[str, ...]:
        arbitrary = (
            prior for prior in self.priors if isinstance(prior, FunctionPrior | FormulaPrior)
        )
        return tuple(name for prior in arbitrary for name in prior.names)

    @np.errstate(all="ignore")
    def log_likelihood(self, x: Array, data: Array) -> Array:
        pairs = zip(self.priors, self._columns, strict=True)
        total = sum((prior.log_density(x[:, own]) for prior, own in pairs), np.zeros(len(x)))
        return np.where(total < np.inf, total, -np.inf)

    @np.errstate(all="ignore")
    def gradient(self, x: Array, data: Array) -> tuple[Array, Array]:
        total = np.zeros(len(x))
        gradient = np.zeros(x.shape)
        for prior, own in zip(self.priors, self._columns, strict=True):
            value, slope = prior.gradient(x[:, own])
            total += value
            gradient[:, own] += slope
        return np.where(total < np.inf, total, -np.inf), gradient

    @np.errstate(all="ignore")
    def curvature(self, x: Array, data: Array) -> tuple[Array, Array, Array]:
        matrix = np.zeros((*x.shape, x.shape[1]))
        for prior, own in zip(self.priors, self._columns, strict=True):
            if not isinstance(prior, Information):  # that one is costly, and bends little
                steps = 1e-4 * np.where(x[:, own] == 0, 1e-3, np.abs(x[:, own]))
                second = differentiate(lambda at, p=prior: p.gradient(at)[1], x[:, own], steps)[1]  # type: ignore[misc]
                matrix[:, own[:, None], own] -= (second + second.swapaxes(1, 2)) / 2
        return *self.gradient(x, data), np.nan_to_num(matrix, posinf=0, neginf=0)

    def expected(self, x: Array) -> Array:
        return np.zeros((len(x), 0))


@dataclass(frozen=True)
class _SplitGaussian(GaussianPrior):
    """An asymmetric constraint: its width is ``sigma`` below the mean, and ``above`` above."""

    above: float = 1.0

    def log_density(self, values: Array) -> Array:
        distance = values[:, 0] - self.mean
        return -0.5 * (distance / np.where(distance > 0, self.above, self.sigma)) ** 2


def _restricted(factors: Sequence[Prior], low: float, high: float) -> Distribution | None:
    """The product of some priors of one parameter on a range; ``None`` if it is improper."""
    match factors:
        case []:
            return distributions.Uniform(low, high) if high - low < math.inf else None
        case [GaussianPrior() as only] if type(only) is GaussianPrior:
            return distributions.TruncatedNormal(only.mean, only.sigma, low, high)
        case [Gamma() as only]:
            gamma = distributions.TruncatedGamma(only.shape, only.scale, max(low, 0.0), high)
            if gamma.is_valid:
                return gamma
    marks = [mark for factor in factors for mark in factor.landmarks]
    marks = marks or [*-_DECADES, 0.0, *_DECADES, *Tabulated.even_landmarks(low, high, 32)]
    try:
        return Tabulated(
            lambda x: np.sum([f.log_density(x[:, None]) for f in factors], axis=0), low, high, marks
        )
    except distributions.ImproperError:
        return None


class JointPrior:
    """The prior of all free parameters of a model from `with_priors`.

    A constraint counts as a prior: a control count times a flat original prior is a gamma prior.
    Each factor is normalised where it can be. The others keep the size they were written with,
    which for a flat prior is 1. It is `Posterior.prior`.

    Parameters
    ----------
    model
        One from `with_priors`.

    Attributes
    ----------
    names
        The free parameters.
    priors, term
        The original priors that are not flat, and their product as a `Term`.
    original
        The same priors, by the name of each parameter that they are for.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = tuple(n for n, free in zip(model.names, model.free, strict=True) if free)
        self.priors = [bind(p, model) for p in model.spec.priors if not isinstance(p, Flat)]
        self.term = PriorTerm(self.priors)
        self._columns = np.array([model.index(name) for name in self.term.names], dtype=int)
        self.original = {
            name: prior
            for prior in self.priors
            for name in (prior.of if isinstance(prior, Information) else prior.names)
        }

    @cached_property
    def constraints(self) -> dict[str, Prior]:
        """The constraints of the free parameters, as priors."""
        found: dict[str, Prior] = {}
        constrained = self.model.auxiliary.arrays.parameter
        for position, seen in zip(constrained, self.model.observed.auxiliary[0], strict=True):
            name = self.model.names[position]
            form = self.model.parameters[position].constraint
            if not self.model.free[position] or form is None:
                continue
            if isinstance(form, PoissonConstraint):
                found[name] = Gamma((name,), seen + 1, 1 / form.tau)
            elif form.sigma_above:
                found[name] = _SplitGaussian((name,), seen, form.sigma, above=form.sigma_above)
            else:
                found[name] = GaussianPrior((name,), seen, form.sigma)
        return found

    @cached_property
    def marginals(self) -> dict[str, Distribution | None]:
        """Each parameter's prior; ``None`` if that is improper or tied to other parameters."""
        found = {}
        for name in self.names:
            factors = [f for f in (self.original.get(name), self.constraints.get(name)) if f]
            alone = all(factor.names == (name,) for factor in factors)
            found[name] = _restricted(factors, *self._range(name)) if alone else None
        return found

    @cached_property
    def unnormalised(self) -> tuple[str, ...]:
        """The parameters whose prior is improper, or has an unknown integral."""
        known = {name for prior in self._joint_masses for name in prior.names}
        return tuple(n for n in self.names if self.marginals[n] is None and n not in known)

    @cached_property
    def improper(self) -> tuple[str, ...]:
        """The parameters whose prior is not known to have a finite integral."""

        def proper(name: str) -> bool:
            prior = self.original.get(name)
            if prior is None or prior.names == (name,):
                return False
            bounded = name in self.constraints or np.ptp(self._range(name)) < math.inf
            return bool(prior.proper or (isinstance(prior, Information) and bounded))

        return tuple(name for name in self.unnormalised if not proper(name))

    @cached_property
    def _joint_masses(self) -> dict[Prior, float]:
        """ln of the integral of each correlated Gaussian that at most one range cuts."""
        found: dict[Prior, float] = {}
        for prior in self.priors:
            if isinstance(prior, CorrelatedGaussian) and len(prior.names) > 1:
                widths = np.sqrt(np.diag(prior.covariance))
                shares = sorted(
                    distributions.TruncatedNormal(mean, sigma, *self._range(name)).log_mass
                    - math.log(math.sqrt(2 * math.pi) * sigma)
                    for name, mean, sigma in zip(prior.names, prior.mean, widths, strict=True)
                )
                plain = all(n in self.names and n not in self.constraints for n in prior.names)
                if plain and shares[1] > -1e-6:
                    found[prior] = sum(shares)
        return found

    @cached_property
    def log_constant(self) -> float:
        """What `log_density` subtracts from ln(constraints × original priors)."""
        x = self.model.start.copy()
        for name, constraint in self.constraints.items():
            x[self.model.index(name)] = constraint.landmarks[1]
        # The constraints have constants that their forms as priors lack.
        offset = self.model.auxiliary.derivatives(x[None], self.model.observed.auxiliary)[0][0]
        for constraint in self.constraints.values():
            offset -= constraint.log_density(np.array([[constraint.landmarks[1]]]))[0]
        masses = sum(found.log_mass for found in self.marginals.values() if found)
        return float(offset + masses + sum(self._joint_masses.values()))

    def _range(self, name: str) -> tuple[float, float]:
        parameter = self.model.parameters[self.model.index(name)]
        return parameter.low, parameter.high

    def log_density(self, x: Array) -> Array:
        """ln π, shape (K,); −inf outside the ranges.

        Parameters
        ----------
        x
            Full points, shape (K, P).
        """
        x = np.atleast_2d(doubles(x))
        value = self.model.auxiliary.derivatives(x, self.model.observed.auxiliary)[0]
        value += self.term.log_likelihood(x[:, self._columns], x) - self.log_constant
        return np.where(within(self.model, x), value, -np.inf)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        """ln π and its gradient.

        Parameters
        ----------
        x
            Full points within the ranges, shape (K, P).
        """
        value, gradient, _ = self.model.auxiliary.derivatives(x, self.model.observed.auxiliary)
        more, slope = self.term.gradient(x[:, self._columns], x)
        gradient[:, self._columns] += slope
        return value + more - self.log_constant, gradient

    def from_unit(self, cube: Array) -> Array:
        """Full points (K, P) whose free parameters are at given quantiles of their priors.

        Uniform rows give draws from the prior. A parameter without a marginal keeps its start.

        Parameters
        ----------
        cube
            Rows of the unit cube, shape (K, free parameters).
        """
        cube = np.atleast_2d(cube)
        x = np.tile(self.model.start, (len(cube), 1))
        for column, (name, marginal) in zip(cube.T, self.marginals.items(), strict=True):
            if marginal is not None:
                x[:, self.model.index(name)] = marginal.quantile(column)
        return x


def within(model: Model, x: Array) -> Array:
    """Which points lie within the ranges.

    Parameters
    ----------
    model
        It has the ranges.
    x
        Full points, shape (K, P).
    """
    return np.asarray(((x >= model.low) & (x <= model.high)).all(axis=1))
