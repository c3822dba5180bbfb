"""Priors that follow from the model by a formal rule: Jeffreys's, and the reference prior."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hepinfer.errors import InputError
from hepinfer.model.counting import Counting, as_counting
from hepinfer.model.model import Model
from hepinfer.model.priors import Flat, Jeffreys, Prior, Reference
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.poisson import count_range, log_poisson
from hepinfer.posterior.counting import CountingLikelihood
from hepinfer.posterior.laplace import BATCH_DOUBLES

# Each gradient of the joint prior takes two Fisher matrices for each parameter.
MAX_JOINT = 30
# Each value of the reference prior convolves with all the background's counts.
_MAX_COUNTS = 200_000
# The background's prior leaves less than 1e-10 beyond so many σ.
_BACKGROUND_SIGMAS = 6.5
# From so many products, a convolution is quicker by Fourier transform.
_FOURIER_FROM = 1e6


def bind(prior: Prior, model: Model) -> Prior:
    """A prior with what it needs to know of the model, so that it can be evaluated.

    Parameters
    ----------
    prior
        Any prior. Only a formal one changes.
    model
        One from `with_priors`.
    """
    if not isinstance(prior, Jeffreys | Reference):
        return prior
    free = [name for name, moves in zip(model.names, model.free, strict=True) if moves]
    if isinstance(prior, Reference) and len(free) > 1:
        experiment = as_counting(model)
        if experiment is None or prior.names != (model.poi,) or len(model.spec.priors) > 1:
            raise InputError(
                "With nuisance parameters, the reference prior is available for the signal of a "
                "counting experiment whose background has no further prior. Use --prior jeffreys."
            )
        return CountingReference(prior.names, experiment)
    of = [name for name in prior.names if name in free]
    if isinstance(prior, Jeffreys) and prior.joint:
        others = [p for p in model.spec.priors if p != prior and not isinstance(p, Flat)]
        of = [name for name in free if not any(name in other.names for other in others)]
    if len(of) > MAX_JOINT:
        raise InputError(
            f"Jeffreys's prior of {len(of)} parameters together passes the limit of {MAX_JOINT}. "
            "Use --prior jeffreys, which is conditional on the nuisance parameters."
        )
    return Information(tuple(free), tuple(of), model)


@dataclass(frozen=True)
class Information(Prior):
    """√det of the Fisher information of the parameters ``of``; it depends on all ``names``."""

    of: tuple[str, ...]
    model: Model = field(compare=False)

    def log_density(self, values: Array) -> Array:
        x = self._full(values)
        if self._from_rates:
            return 0.5 * np.log(self._along_rates(x, with_gradient=False)[0])
        own = np.array([self.model.index(name) for name in self.of])
        parts = np.array_split(x, 1 + len(x) * x.shape[1] ** 2 // BATCH_DOUBLES)
        blocks = np.concatenate([self.model.fisher(part)[:, own[:, None], own] for part in parts])
        sign, size = np.linalg.slogdet(blocks)
        return np.where(sign > 0, size / 2, -np.inf)

    def gradient(self, values: Array) -> tuple[Array, Array]:
        if not self._from_rates:
            return super().gradient(values)
        information, slope = self._along_rates(self._full(values), with_gradient=True)
        return 0.5 * np.log(information), 0.5 * slope[:, self.model.free] / information[:, None]

    def _full(self, values: Array) -> Array:
        x = np.tile(self.model.start, (len(values), 1))
        x[:, self.model.free] = values
        return x

    @cached_property
    def _from_rates(self) -> bool:
        alone = len(self.of) == 1
        measured = self.of[0] in self.model.spec.constrained
        return alone and not measured and all(t.poisson_bins for t in self.model.main_terms)

    def _along_rates(self, x: Array, *, with_gradient: bool) -> tuple[Array, Array]:
        """I = Σ s²/ν with s = ∂ν/∂θ. One more Jacobian gives its slope by every parameter."""
        information = np.zeros(len(x))
        slope = np.zeros(x.shape)
        for term, columns in zip(self.model.terms, self.model.columns, strict=True):
            bins = term.poisson_bins
            if bins is None or self.of[0] not in term.names:
                continue
            own = term.names.index(self.of[0])
            at = x[:, columns]
            rates, jacobian = bins.jacobian(at)
            ratio = np.where(rates > 0, jacobian[:, :, own] / rates, 0.0)
            information += (ratio * jacobian[:, :, own]).sum(axis=1)
            if with_gradient:
                step = 1e-6 * np.maximum(np.abs(at[:, own]), 1e-3)
                at[:, own] += step
                change = (bins.jacobian(at)[1] - jacobian) / step[:, None, None]
                row = ratio[:, None]
                slope[:, columns] += (2 * row @ change - row**2 @ jacobian)[:, 0]
        return information, slope


@dataclass(frozen=True)
class CountingReference(Prior):
    """√I(s) of the count's distribution P(n | s), with the background integrated out.

    P(n | s) is a Poisson distribution convolved with the background's counts, so its slope by s
    is P(n − 1 | s) − P(n | s), and I = Σ slope² / P.
    """

    label = "reference"
    support = (0.0, math.inf)

    experiment: Counting
    _background: Array = field(init=False, compare=False, repr=False)
    _variance: float = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        likelihood = CountingLikelihood(self.experiment)
        low, high = count_range(*likelihood.background_range(_BACKGROUND_SIGMAS))
        if high - low > _MAX_COUNTS:
            raise InputError(
                f"The reference prior would sum over more than {_MAX_COUNTS:,} background counts. "
                "Use --prior jeffreys, or a smaller uncertainty of the background."
            )
        chances = np.exp(likelihood.log_marginal(np.arange(low, high + 1.0), 0.0))
        offsets = np.arange(len(chances)) - np.arange(len(chances)) @ chances
        object.__setattr__(self, "_background", chances)
        object.__setattr__(self, "_variance", float(offsets**2 @ chances))

    def log_density(self, values: Array) -> Array:
        signals = values[:, 0] * self.experiment.signal
        information = np.array([self._information(s) for s in signals.tolist()])
        return 0.5 * np.log(information) + math.log(self.experiment.signal)

    def _information(self, signal: float) -> float:
        if not signal >= 0:
            return 0.0
        if signal > max(1e6, 1e3 * self._variance) or signal > 1e10:  # the count is Gaussian
            return 1 / (signal + self._variance)
        low, high = count_range(signal, signal)
        poisson = np.exp(log_poisson(np.arange(low, high + 1.0), signal))
        size = len(poisson) + len(self._background) - 1
        if len(poisson) * len(self._background) < _FOURIER_FROM:
            chances = np.convolve(poisson, self._background)
        else:
            padded = 1 << size.bit_length()
            spectrum = np.fft.rfft(poisson, padded) * np.fft.rfft(self._background, padded)
            chances = np.fft.irfft(spectrum, padded)[:size]
        # The rest is rounding, by which the slope must not be divided.
        kept = chances > 1e-14 * chances.max()
        return float((np.diff(chances, prepend=0)[kept] ** 2 / chances[kept]).sum())
