"""The posterior of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.model.priors import GaussianPrior, Jeffreys, Prior
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.posterior.assigning import prior_label, prior_of, with_priors
from hepinfer.posterior.distributions import Distribution, ImproperError
from hepinfer.posterior.prior import JointPrior, within

if TYPE_CHECKING:
    from hepinfer.posterior.space import Space


class Posterior:
    """Prior times likelihood, in batches of full points ``x`` of shape (K, P).

    The constraints belong to the prior, so the integral of `log_density` is the probability of
    the main data: the evidence.

    Parameters
    ----------
    model
        The model with its data.
    prior, priors
        That of the parameter of interest, and any by name. They replace the model's own.

    Attributes
    ----------
    prior
        The joint prior, with ``log_density``, ``gradient`` and ``from_unit``.
    names, free
        The free parameters, and their positions.
    label, notes
        What a result should say about the priors.
    tail_share
        After `check`: the probability in each factor e of a far tail that is left out.
    """

    def __init__(
        self, model: Model, prior: Any = None, priors: Mapping[str, Any] | None = None
    ) -> None:
        if model.discrete:
            raise InputError(
                f"{model.discrete[0]!r} chooses among functions, and this method cannot average "
                "over them. Use one that samples, or pick a function "
                f"(--fix {model.discrete[0]}=FUNCTION)."
            )
        self.prior = JointPrior(with_priors(model, prior, priors))
        self.names = self.prior.names
        self.free = np.flatnonzero(model.free)
        self.priors: tuple[Prior, ...] = self.model.spec.priors
        self.label = prior_label(self.model)
        self.notes = self.model.spec.notes
        self.tail_share = 0.0
        self._checked = False

    def __getstate__(self) -> dict[str, Any]:
        # The digests of checkpoints cannot follow a cycle, and go through each copy of a model.
        return {name: value for name, value in vars(self).items() if name not in ("space", "joint")}

    @property
    def model(self) -> Model:
        """The model with all its priors in ``spec.priors``, and its ranges cut to them."""
        return self.prior.model

    @property
    def lead(self) -> int:
        """The position among `names` of the parameter of interest, or else the first."""
        pois = self.model.spec.pois
        return self.names.index(pois[0]) if pois and pois[0] in self.names else 0

    @property
    def improper(self) -> tuple[str, ...]:
        """The parameters whose prior is not known to have a finite integral."""
        return self.prior.improper

    @property
    def unnormalised(self) -> tuple[str, ...]:
        """The parameters whose prior `log_prior` knows only up to a constant."""
        return self.prior.unnormalised

    @property
    def marginal_priors(self) -> dict[str, Distribution | None]:
        """Each parameter's prior; ``None`` if that is improper or tied to other parameters."""
        return self.prior.marginals

    def original_prior(self, name: str) -> Prior:
        """A parameter's prior without its constraint, ready to evaluate even if it is formal.

        Parameters
        ----------
        name
            A free parameter.
        """
        return self.prior.original.get(name) or prior_of(self.model, name)

    @property
    def log_constant(self) -> float:
        """The log-likelihood of `joint`, less `log_density`."""
        return self.prior.log_constant

    @cached_property
    def joint(self) -> Model:
        """A model whose likelihood is the posterior up to a constant, for fits."""
        model = self.model
        if not self.prior.priors:
            return model
        return Model(replace(model.spec, terms=(*model.spec.terms, self.prior.term)))

    def log_prior(self, x: Array) -> Array:
        """ln of the original priors times the constraints.

        Parameters
        ----------
        x
            Full points, shape (K, P) or (P,).
        """
        return self.prior.log_density(x)

    def log_prior_along(self, name: str, values: Array) -> Array:
        """`log_prior` along one parameter, with the others at a mode.

        Parameters
        ----------
        name
            That parameter.
        values
            Its values, shape (K,).
        """
        x = self.space.to_model(self.space.centre).repeat(len(values), axis=0)
        x[:, self.model.index(name)] = values
        return self.log_prior(x)

    def log_likelihood(self, x: Array) -> Array:
        """ln of the probability of the main data.

        Parameters
        ----------
        x
            Full points, shape (K, P) or (P,).
        """
        x = np.atleast_2d(doubles(x))
        model = self.model
        pieces = zip(model.terms, model.columns, model.observed.parts, strict=True)
        total = sum(term.log_likelihood(x.take(own, axis=1), part) for term, own, part in pieces)
        return np.fmax(total, -np.inf)

    def log_density(self, x: Array) -> Array:
        """`log_prior` plus `log_likelihood`.

        Parameters
        ----------
        x
            Full points, shape (K, P) or (P,).
        """
        x = np.atleast_2d(doubles(x))
        value = self.joint.log_likelihood(x) - self.log_constant
        return np.where(within(self.model, x), value, -np.inf)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        """`log_density` and its gradient, shape (K, P).

        Parameters
        ----------
        x
            Full points within the ranges, shape (K, P).
        """
        value, gradient = self.joint.gradient(x)
        return value - self.log_constant, gradient

    @cached_property
    def space(self) -> Space:
        """The same posterior in coordinates without bounds."""
        from hepinfer.posterior.space import Space

        if not self.names:
            raise InputError("Every parameter is fixed, so there is no posterior. Free one.")
        return Space(self)

    @cached_property
    def mode(self) -> Array:
        """The full point of highest density."""
        from hepinfer.fitting.minimise import minimise

        if not self.names:
            return self.model.start
        starts = self.space.to_model(self.space.approximation.peaks)
        fits = minimise(self.joint, start=starts, tolerance=1e-14)
        best = int(np.argmin(fits.nll))
        replace(fits, nll=fits.nll[best], converged=fits.converged[best]).checked(
            "the fit of the posterior"
        )
        return fits.x[best]

    @cached_property
    def base(self) -> JointPrior:
        """A proper prior of independent parameters, from which to temper or to nest.

        It is the prior where that can be drawn from. Elsewhere it is the constraint, the uniform
        distribution, or a Gaussian much wider than the posterior.
        """
        undrawn = {name for name, found in self.marginal_priors.items() if found is None}
        if not undrawn:
            return self.prior
        model = self.model
        priors = [
            prior
            for prior in self.priors
            if not undrawn & set(prior.names) and not (isinstance(prior, Jeffreys) and prior.joint)
        ]
        peaks = self.space.to_model(self.space.approximation.peaks)
        for name, width in zip(self.names, self.space.widths, strict=True):
            i = model.index(name)
            unbounded = model.high[i] - model.low[i] == np.inf
            if name in undrawn and unbounded and name not in self.prior.constraints:
                farthest = np.abs(np.append(peaks[:, i], model.start[i]) - peaks[0, i]).max()
                priors.append(GaussianPrior((name,), peaks[0, i], max(10 * width, 2 * farthest)))
        return JointPrior(model.with_spec(priors=tuple(priors)))

    def check(self) -> None:
        """Raise `NoAnswerError` if the posterior is improper. It may add to `notes`."""
        from hepinfer.posterior.tails import check_tails

        if not self._checked and self.improper:
            if not self.model.spec.only_templates:  # a term may know why, as for separated classes
                held = [name for name in self.names if name not in self.improper]
                try:
                    self.model.check_maximum(self.space.to_model(self.space.centre)[0], held=held)
                except NoAnswerError as error:
                    raise ImproperError(f"The posterior is improper. {error}") from None
            notes, self.tail_share = check_tails(self)
            self.notes = (*self.notes, *notes)
        self._checked = True
