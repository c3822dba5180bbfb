"""The two hypotheses of a Bayes factor, and the conditions under which it means something."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.model.priors import (
    Flat,
    FunctionPrior,
    GaussianPrior,
    Jeffreys,
    Prior,
    Reference,
)
from hepinfer.posterior.assigning import prior_of
from hepinfer.posterior.density import Posterior
from hepinfer.posterior.null_model import conditional_prior, without_effect
from hepinfer.posterior.stretching import StretchedPrior
from hepinfer.results.evidence import Evidence, PriorWidths

if TYPE_CHECKING:
    from hepinfer.plugin.evidence import EvidenceOptions

# By which the signal prior is stretched: two decades either way, in half decades.
FACTORS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
# A note names so many parameters, to stay on a line or two.
_NAMED = 4


class LogEstimate(NamedTuple):
    """The logarithm of an evidence or of a Bayes factor.

    Attributes
    ----------
    value
        The logarithm.
    error
        Its standard error; ``None`` if that is unknown.
    """

    value: float
    error: float | None

    def over(self, *others: LogEstimate) -> LogEstimate:
        """The logarithm of a ratio, with the errors added in quadrature.

        Parameters
        ----------
        *others
            Independent estimates to divide this one by; perhaps none.
        """
        value = float(self.value) - sum(float(other.value) for other in others)
        errors = [one.error for one in (self, *others)]
        known = [error for error in errors if error is not None]
        return LogEstimate(value, math.hypot(*known) if known == errors else None)


_NO_OFFSET = LogEstimate(0.0, 0.0)


class Hypotheses:
    """A model with its signal and without, or two models of the same data.

    It refuses a pair whose Bayes factor would depend on an arbitrary constant.

    Parameters
    ----------
    model
        That of H1.
    options
        They give the priors, and say what H0 is.

    Attributes
    ----------
    posteriors
        Those of H1 and H0. A single model with no parameter of interest has only the first.
    poi, null
        The parameter of interest, if there is one, and its value that means no signal.
    labels
        What messages and results call H1 and H0.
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
        """H1, and H0 with the parameter of interest and all that then has no effect fixed."""
        model = first.model
        poi = first.model.poi
        if self.null:
            self.labels = (f"a free {poi}", f"{poi} = {self.null:g}")
        priors = tuple(conditional_prior(prior, poi, self.null) for prior in model.spec.priors)
        without = model.with_parameters(fix={poi: self.null}).with_spec(priors=priors)
        absent = without_effect(without)
        without = without.with_parameters(fix={n: model.start[model.index(n)] for n in absent})
        # An undeclared mass has a peak for each bump too, so it is scanned like a declared one.
        bounded = [n for n in absent if np.isfinite((model.high - model.low)[model.index(n)])]
        if not model.spec.main_is_templates and not model.floating and 0 < len(bounded) <= 2:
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
                if len(self.posteriors) == 1:
                    raise
                raise type(error)(f"{error} This is under the hypothesis of {label}.") from None

    def factors(self) -> list[float]:
        """Those of `FACTORS` by which the signal prior can stretch within the parameter's range."""
        prior = self.signal_prior
        model = self._original
        if prior is None or self.poi is None or len(self.posteriors) == 1:
            return []
        parameter = model.parameters[model.index(self.poi)]
        if self.poi in model.spec.constrained:
            return []
        ends = np.array([prior.low, prior.high]) - self.null
        low = parameter.low - self.null
        high = parameter.high - self.null
        return [k for k in FACTORS if k == 1 or low <= k * ends[0] < k * ends[1] <= high]

    def stretched_prior(self, factor: float) -> StretchedPrior:
        """The signal prior, stretched about the value that means no signal.

        Parameters
        ----------
        factor
            One of `factors`.
        """
        assert self.signal_prior is not None and self.poi is not None
        return StretchedPrior((self.poi,), self.signal_prior, self.null, factor)

    def stretched(self, factor: float) -> Posterior:
        """H1 with `stretched_prior`.

        Parameters
        ----------
        factor
            One of `factors`.
        """
        model = self.posteriors[0].model
        stretched = self.stretched_prior(factor)
        own = prior_of(model, model.poi)
        ends = stretched.support
        # These two keep their kind, so that closed forms still apply.
        new: Prior = stretched
        if isinstance(own, Flat):
            new = Flat(own.names, *ends)
        elif type(own) is GaussianPrior:
            new = GaussianPrior(own.names, stretched.moved(own.mean), own.sigma * factor, *ends)
        others = tuple(prior for prior in model.spec.priors if prior is not own)
        model = model.with_parameters(range={model.poi: ends})
        return Posterior(model.with_spec(priors=(*others, new)))

    def widths(
        self, by_factor: Mapping[float, LogEstimate], second: LogEstimate
    ) -> PriorWidths | None:
        """The curve of ln B10 against the width of the signal prior, if there is one.

        Parameters
        ----------
        by_factor
            ln Z of H1 for some of the `factors`.
        second
            ln Z of H0.
        """
        prior = self.signal_prior
        if not by_factor or prior is None:
            return None
        width = prior.high - prior.low
        if width == math.inf:
            width = float(np.ptp(prior.quantile([0.025, 0.975])))
        factors = tuple(sorted(by_factor))
        values, errors = zip(*(by_factor[k].over(second) for k in factors), strict=True)
        widths = tuple(width * k for k in factors)
        return PriorWidths(factors=factors, widths=widths, log_bayes_factors=values, errors=errors)

    def exact_widths(
        self,
        log_evidence: Callable[[Posterior], tuple[float, float | None]],
        second: float,
        error: float | None = 0.0,
    ) -> PriorWidths | None:
        """`widths` by a method that is cheap enough to run for each factor.

        Parameters
        ----------
        log_evidence
            ln Z of a posterior, and its error. Where it raises `NoAnswerError`, the curve has no
            point.
        second, error
            ln Z of H0, and its error.
        """
        by_factor = {}
        for factor in self.factors():
            try:
                by_factor[factor] = LogEstimate(*log_evidence(self.stretched(factor)))
            except NoAnswerError:
                continue
        return self.widths(by_factor, LogEstimate(second, error))

    def result(
        self,
        log_evidences: Sequence[float],
        errors: Sequence[float | None],
        *,
        offset: LogEstimate | None = _NO_OFFSET,
        notes: Sequence[str] = (),
        **more: Any,
    ) -> Evidence:
        """The result, with the Bayes factor and what is to be said of the priors.

        Parameters
        ----------
        log_evidences, errors
            ln Z of each of `posteriors`, and their independent errors.
        offset
            What is still to be added to each ln Z, for a method that gives only their
            difference; ``None`` if that is unknown.
        notes
            The method's own.
        **more
            Further fields of `Evidence`.
        """
        estimates = [LogEstimate(*pair) for pair in zip(log_evidences, errors, strict=True)]
        value, error = estimates[0].over(*estimates[1:])
        if math.isnan(value):
            raise NoAnswerError("The data cannot occur under either hypothesis. Check the model.")
        notes = [*notes, *(note for posterior in self.posteriors for note in posterior.notes)]
        if shared := self.posteriors[0].unnormalised:
            listed = ", ".join(shared[:_NAMED])
            if len(shared) > _NAMED:
                listed += ", ..."
            notes.append(
                f"Both hypotheses have the same unnormalised priors of {listed}. They cancel in "
                "B10, but leave the two evidences undefined."
            )
        elif offset is not None:
            inverse = LogEstimate(-offset.value, offset.error)
            for key, estimate in zip(("log_evidence_1", "log_evidence_0"), estimates, strict=False):
                more[key], more[f"{key}_error"] = estimate.over(inverse)
        return Evidence(
            log_bayes_factor=value if len(estimates) > 1 else None,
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
        if isinstance(prior, Flat) and found and self.poi not in model.spec.constrained:
            return Flat(prior.names, found.low, found.high).label
        return prior.label


def _form(posterior: Posterior, name: str) -> tuple[object, ...]:
    """What must be equal for two unnormalised priors of a parameter to be the same."""
    model = posterior.model
    prior = prior_of(posterior.model, name)
    own = model.parameters[model.index(name)]
    kind: object = prior.label
    if isinstance(prior, FunctionPrior):
        kind = prior.function
    elif isinstance(prior, Flat):
        kind = Flat  # its ends are in the range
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
        parts = model.measurements.main_parts(model.observed)
        for term, part in zip(model.main_terms, parts, strict=True):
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
