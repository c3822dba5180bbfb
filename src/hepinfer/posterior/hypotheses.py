"""The two hypotheses of a Bayes factor, and the conditions under which it means something."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.model.priors import (
    CorrelatedGaussian,
    Flat,
    Function,
    Gaussian,
    Jeffreys,
    Prior,
    Reference,
)
from hepinfer.numerics.arrays import Array
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.density import Posterior
from hepinfer.posterior.distributions import Distribution
from hepinfer.results.evidence import Evidence, PriorWidths

if TYPE_CHECKING:
    from hepinfer.plugin.evidence import EvidenceOptions

FACTORS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
Point = tuple[float, float | None]
"""A logarithm and its error."""


class Hypotheses:
    """A model with its signal and without, or two models of the same data.

    It refuses a pair whose Bayes factor would depend on an arbitrary constant.

    Attributes
    ----------
    posteriors
        Those of H1 and H0. A lone model with no parameter of interest has only the first.
    nested
        Whether H0 is H1 with the parameter of interest at ``null``.
    signal_prior
        The prior of the parameter of interest, if that is proper and independent of the others.
    """

    def __init__(self, model: Model, options: EvidenceOptions) -> None:
        self.options = options
        self.null = options.null or 0.0
        self.poi = model.poi if model.spec.pois or options.null is not None else None
        self.nested = options.against is None and self.poi is not None
        self._original = model
        self.labels = ("the signal", "no signal")
        if options.against is not None:
            self.posteriors = self._two_models(model, options.against)
        else:
            first = Posterior(model, options.prior, options.priors)
            self.posteriors = self._with_and_without(first) if self.nested else (first,)
        self._require_normalised()
        first = self.posteriors[0]
        self.signal_prior = first.marginal_priors.get(self.poi or "")

    def _with_and_without(self, first: Posterior) -> tuple[Posterior, ...]:
        model = first.model
        poi = first.model.poi
        if self.null:
            self.labels = (f"a free {poi}", f"{poi} = {self.null:g}")
        priors = tuple(_given(prior, poi, self.null) for prior in model.spec.priors)
        without = model.with_parameters(fix={poi: self.null}).with_spec(priors=priors)
        absent = _idle(without)
        without = without.with_parameters(fix={n: model.start[model.index(n)] for n in absent})
        # An undeclared mass has a peak for each bump too, so it is scanned like a declared one.
        bounded = [n for n in absent if np.isfinite((model.high - model.low)[model.index(n)])]
        if not model.spec.only_templates and not model.floating and 0 < len(bounded) <= 2:
            first = Posterior(model.with_spec(search_over=tuple(bounded)))
        return first, Posterior(without)

    def _two_models(self, model: Model, against: Any) -> tuple[Posterior, ...]:
        options = self.options
        if options.null is not None:
            raise InputError("--null and --against each define the second hypothesis. Give one.")
        other = hepinfer.load(against)
        _require_same_data(model, other)
        named = isinstance(against, str | os.PathLike)
        self.labels = ("the first model", Path(against).name if named else "the second model")
        priors = dict(options.priors)
        if options.prior is not None:
            priors[model.poi] = options.prior
        own, others = (_priors_of_free(one, priors) for one in (model, other))
        # A prior that fits neither model goes to the first, which says what is wrong with it.
        own |= {key: prior for key, prior in priors.items() if key not in others}
        return Posterior(model, priors=own), Posterior(other, priors=others)

    def _require_normalised(self) -> None:
        """A prior's unknown constant must be the same in both evidences, so that it cancels."""
        for one in self.posteriors:
            for name in one.unnormalised:
                prior = prior_of(one.model, name)
                if len(self.posteriors) == 1:
                    why = "so the evidence is arbitrary"
                elif any(name not in other.names for other in self.posteriors):
                    why = "and only one hypothesis has that parameter, so B10 is arbitrary"
                elif len({_form(other, name) for other in self.posteriors}) > 1 or isinstance(
                    prior, Jeffreys | Reference
                ):
                    why = "and differs between the hypotheses, so B10 is arbitrary"
                else:
                    continue
                defect = "is improper" if name in one.improper else "has no known normalisation"
                flag = "--prior " if name == self.poi else f"--priors {name}="
                raise InputError(
                    f"The {prior.label} prior of {name!r} {defect}, {why}. Give it the range that "
                    f"you thought possible before the data, as in {flag}uniform:LOW:HIGH, or "
                    "another proper prior."
                )

    def check(self) -> None:
        """Raise `NoAnswerError`, naming the hypothesis, if a posterior does not exist."""
        for label, posterior in zip(self.labels, self.posteriors, strict=False):
            try:
                posterior.check()
                if posterior.names:
                    _ = posterior.space  # finds a point at which the data can occur
            except NoAnswerError as error:
                where = f" This is under the hypothesis of {label}." * (len(self.posteriors) > 1)
                raise type(error)(f"{error}{where}") from None

    def factors(self) -> list[float]:
        """Those of `FACTORS` by which the signal prior can stretch within the parameter's range."""
        prior = self.signal_prior
        model = self._original
        if prior is None or self.poi is None or len(self.posteriors) == 1:
            return []
        parameter = model.parameters[model.index(self.poi)]
        if parameter.constraint is not None:
            return []
        ends = np.array([prior.low, prior.high]) - self.null
        low = parameter.low - self.null
        high = parameter.high - self.null
        return [k for k in FACTORS if k == 1 or low <= k * ends[0] < k * ends[1] <= high]

    def stretched_prior(self, factor: float) -> Stretched:
        """The signal prior, stretched about the value that means no signal."""
        assert self.signal_prior is not None and self.poi is not None
        return Stretched((self.poi,), self.signal_prior, self.null, factor)

    def stretched(self, factor: float) -> Posterior:
        """H1 with `stretched_prior`."""
        model = self.posteriors[0].model
        stretched = self.stretched_prior(factor)
        own = prior_of(model, model.poi)
        ends = stretched.support
        new: Prior = Flat(own.names, *ends) if isinstance(own, Flat) else stretched
        if type(own) is Gaussian:
            new = Gaussian(own.names, stretched.moved(own.mean), own.sigma * factor, *ends)
        others = tuple(prior for prior in model.spec.priors if prior is not own)
        model = model.with_parameters(range={model.poi: ends})
        return Posterior(model.with_spec(priors=(*others, new)))

    def widths(self, points: Mapping[float, Point], second: Point) -> PriorWidths | None:
        """The curve of ln B10, from ln Z of H1 by stretch factor and ln Z of H0."""
        if not points or (prior := self.signal_prior) is None:
            return None
        width = prior.high - prior.low
        width = width if width < math.inf else float(np.ptp(prior.quantile([0.025, 0.975])))
        factors = tuple(sorted(points))
        values, errors = zip(*(difference([points[k], second]) for k in factors), strict=True)
        widths = tuple(width * k for k in factors)
        return PriorWidths(factors=factors, widths=widths, log_bayes_factors=values, errors=errors)

    def exact_widths(
        self, log_evidence: Callable[[Posterior], Point], second: float, error: float | None = 0.0
    ) -> PriorWidths | None:
        """`widths` by a method that is cheap enough to run for each; ``second`` is ln Z of H0."""
        points = {}
        for factor in self.factors():
            try:
                points[factor] = log_evidence(self.stretched(factor))
            except NoAnswerError:
                continue
        return self.widths(points, (second, error))

    def result(
        self,
        log_evidences: Sequence[float],
        errors: Sequence[float | None],
        *,
        offset: Point | None = (0.0, 0.0),
        notes: Sequence[str] = (),
        **more: Any,
    ) -> Evidence:
        """The result for each posterior's ln Z, less an ``offset`` that may be unknown."""
        first = self.posteriors[0]
        points = list(zip(log_evidences, errors, strict=True))
        value, error = difference(points)
        if math.isnan(value):
            raise NoAnswerError("The data cannot occur under either hypothesis. Check the model.")
        notes = [*notes, *(note for posterior in self.posteriors for note in posterior.notes)]
        if shared := first.unnormalised:
            listed = ", ".join(shared[:4]) + ", ..." * (len(shared) > 4)
            notes.append(
                f"Both hypotheses have the same unnormalised priors of {listed}. They cancel in "
                "B10, but leave the two evidences undefined."
            )
        elif offset:
            for key, point in zip("10", points, strict=False):
                own, uncertainty = difference([point, (-offset[0], offset[1])])
                more |= {f"log_evidence_{key}": own, f"log_evidence_{key}_error": uncertainty}
        return Evidence(
            log_bayes_factor=value if len(points) > 1 else None,
            error=error,
            prior_odds=self.options.prior_odds,
            hypotheses=self.labels,
            poi=self.poi,
            prior=self._prior_label(),
            notes=tuple(dict.fromkeys(notes)),
            **more,
        )

    def _prior_label(self) -> str:
        model = self.posteriors[0].model
        if self.poi is None:
            return ""
        if not model.free[model.index(self.poi)]:
            return f"fixed at {model.start[model.index(self.poi)]:g}"
        prior = prior_of(model, self.poi)
        found = self.signal_prior
        if (
            isinstance(prior, Flat)
            and found
            and not model.parameters[model.index(self.poi)].constraint
        ):
            return Flat(prior.names, found.low, found.high).label
        return prior.label


def difference(points: Sequence[Point]) -> Point:
    """The first logarithm less any second one, with their independent errors."""
    errors = [error for _, error in points if error is not None]
    value = float(points[0][0]) - sum(float(other) for other, _ in points[1:])
    return value, math.hypot(*errors) if len(errors) == len(points) else None


@dataclass(frozen=True)
class Stretched(Prior):
    """A normalised distribution, stretched by ``factor`` about ``origin``."""

    separable = False
    proper = True

    original: Distribution
    origin: float
    factor: float

    def moved(self, value: float) -> float:
        """Where the stretch takes a value."""
        return self.origin + self.factor * (value - self.origin)

    @property
    def support(self) -> tuple[float, float]:
        return self.moved(self.original.low), self.moved(self.original.high)

    @property
    def landmarks(self) -> tuple[float, ...]:
        return tuple(map(self.moved, self.original.quantile([0.01, 0.2, 0.5, 0.8, 0.99]).tolist()))

    @np.errstate(all="ignore")
    def log_density(self, values: Array) -> Array:
        (low, high) = self.support
        own = self.original
        value = values[:, 0]
        before = np.clip(self.origin + (value - self.origin) / self.factor, own.low, own.high)
        found = own.log_density(before) - math.log(self.factor)
        return np.where((low <= value) & (value <= high), found, -np.inf)


def _given(prior: Prior, name: str, value: float) -> Prior:
    """A correlated Gaussian's other parameters, given one. Any other prior stays as it is."""
    if not isinstance(prior, CorrelatedGaussian) or name not in prior.names:
        return prior
    i = prior.names.index(name)
    mean = np.array(prior.mean)
    matrix = np.array(prior.covariance)
    rest = np.flatnonzero(np.arange(len(mean)) != i)
    if not len(rest):
        return prior
    slope = matrix[rest, i] / matrix[i, i]
    covariance = matrix[np.ix_(rest, rest)] - np.outer(slope, matrix[i, rest])
    centre = mean[rest] + slope * (value - mean[i])
    names = tuple(prior.names[j] for j in rest)
    return CorrelatedGaussian(names, tuple(centre.tolist()), tuple(map(tuple, covariance.tolist())))


def _idle(model: Model) -> list[str]:
    """The parameters that the likelihood ignores, as it does the mass of an absent signal.

    Those with a joint prior are left out, and so are constrained ones unless they float.
    """
    joint = {name for prior in model.spec.priors if len(prior.names) > 1 for name in prior.names}
    loose = [p for p in model.parameters if p.constraint is None or p.name in model.floating]
    idle = np.array([model.index(p.name) for p in loose if not (p.fixed or p.name in joint)], int)
    start = model.start
    size = np.abs(model.start) + 0.1
    low = np.where(np.isfinite(model.low), model.low, start - 1e3 * size)
    high = np.where(np.isfinite(model.high), model.high, start + 1e3 * size)
    # Away from the start, where a factor that is 0 could hide the effect of another.
    base = start.copy()
    inward = np.where(high - start < start - low, -1, 1)
    step = np.minimum(size, high - low) * inward
    base[idle] += 0.003 * step[idle]
    log_likelihood = Posterior(model).log_likelihood
    if not np.isfinite(usual := log_likelihood(base)[0]):
        return [name for name in model.floating if model.index(name) in idle]
    # All over the range, since the likelihood may be flat near the start alone.
    tried = np.zeros(len(start), bool)
    for values in (start + 0.3 * step, *np.linspace(low, high, 11)[1:-1]):
        if len(idle):
            x = np.tile(base, (len(idle), 1))
            x[np.arange(len(idle)), idle] = values[idle]
            found = log_likelihood(x)
            tried[idle] |= np.isfinite(found)
            idle = idle[np.isinf(found) | np.isclose(found, usual, rtol=1e-13, atol=0)]
    return [model.names[i] for i in idle[tried[idle]]]


def _form(posterior: Posterior, name: str) -> tuple[object, ...]:
    """What must be equal for two unnormalised priors of a parameter to be the same."""
    model = posterior.model
    prior = prior_of(posterior.model, name)
    own = model.parameters[model.index(name)]
    kind = prior.function if isinstance(prior, Function) else isinstance(prior, Flat) or prior.label
    return name in posterior.unnormalised, kind, prior.names, own.low, own.high


def _priors_of_free(model: Model, priors: Mapping[str, Any]) -> dict[str, Any]:
    free = {name for name, moves in zip(model.names, model.free, strict=True) if moves}
    return {
        key: prior
        for key, prior in priors.items()
        if key in free or {name.strip() for name in key.split(",")} <= free
    }


def _require_same_data(first: Model, second: Model) -> None:
    """Channels may differ in name and order. Constraints are priors here, so they may differ."""

    def pieces(model: Model) -> list[tuple[float, ...]]:
        found = []
        for term, part in zip(model.terms, model.observed.parts, strict=True):
            if term.poisson_bins:
                own = [part[0, region.bins] for region in term.poisson_bins.regions]
            else:
                own = [term.observations(part[0])]
            found += [tuple(piece.ravel().tolist()) for piece in own if piece.size]
        return sorted(found)

    ours = pieces(first)
    theirs = pieces(second)
    if ours != theirs:
        sizes = [sum(map(len, one)) for one in (ours, theirs)]
        how = (
            f"{sizes[0]} values against {sizes[1]}" if sizes[0] != sizes[1] else "the values differ"
        )
        raise InputError(
            f"The two models do not have the same data ({how}), so their Bayes factor means "
            "nothing. Give both the same channels, bins and events."
        )
