"""Runs estimators to the wanted precision, checks one against another, and builds the result."""

from __future__ import annotations

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepinfer import plugin
from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics import FRESH_RUNS
from hepinfer.posterior import Hypotheses, LogEstimate, Posterior
from hepinfer.results import Estimator, Evidence, PriorWidths
from hepinfer_evidence import chains, curves, importance, iterated, nested, ratio
from hepinfer_evidence.estimate import Attempt, EvidenceEstimate, UnreliableError, signal_names
from hepinfer_evidence.mixture import plateaus

# Of ln B10, unless one is asked for: 5% of B10 changes no verdict.
PRECISION = 0.05
_REVERSE = "reverse savage-dickey"
ESTIMATORS: dict[str, Callable[..., EvidenceEstimate]] = {
    "quadrature": iterated.quadrature,
    "importance": importance.importance,
    "laplace": importance.laplace,
    "bridge": chains.bridge,
    "harmonic": chains.harmonic,
    "tempering": chains.tempering,
    "savage-dickey": ratio.savage_dickey,
    _REVERSE: ratio.reverse,
    "nested": nested.nested,
}
_REMARKS = {
    chains.PLAIN: "for comparison only: its variance is usually infinite",
    chains.THERMODYNAMIC: "same draws; biased by the steps of the ladder",
}
# These estimate ln B10 itself, where the others estimate each ln Z.
_RATIOS = ("savage-dickey", _REVERSE)
# Beyond so many, independent draws seldom resemble the posterior, and chains are needed.
_FEW_PARAMETERS = 30
# Beyond so many data values, a first run makes fewer draws in proportion.
_MUCH_DATA = 3000
# Each run is sized from the last one's error, so more than a few mean that it does not fall.
_ATTEMPTS = 10
# Times the draws of a first run. That already cuts its error twentyfold.
_MAX_EFFORT = 400
# The errors are estimated themselves, so three of them would raise false alarms.
_SIGMAS = 4.0


def unsuitable(method: str, model: Model, options: Any) -> str | None:
    """Why a method cannot treat this model.

    Parameters
    ----------
    method
        The name of the backend.
    model, options
        As every backend gets them.
    """
    if method == "nested" and model.free.sum() > nested.MAX_PARAMETERS:
        return (
            f"nested sampling is too slow and unreliable for {model.free.sum()} parameters "
            f"(the limit is {nested.MAX_PARAMETERS}). Use --method bridge."
        )
    if method == "quadrature" and len(model.floating) > 2:
        return "it takes at most two floating parameters. Use --method importance."
    if method != "savage-dickey":
        return None
    hypotheses = Hypotheses(model, options)
    if not hypotheses.nested or hypotheses.signal_prior is None:
        return (
            "it compares a model with itself at one value of a parameter of interest, which must "
            "be free and have a prior of its own. Use --method auto."
        )
    if floating := hypotheses.posteriors[0].model.floating:
        return (
            f"without a signal {floating[0]!r} means nothing, and draws near a peak say nothing "
            "of the density there. Fix it (--mass), or use --method auto."
        )
    return None


def answer(method: str, model: Model, options: Any) -> Evidence:
    """The Bayes factor by one estimator, or for ``auto`` by two that agree.

    Parameters
    ----------
    method
        The name of the backend.
    model, options
        As every backend gets them.
    """
    if method == "auto" and _has_closed_form(model, options):
        return plugin.delegate("evidence", "exact", model, options, "it has a closed form")
    hypotheses = Hypotheses(model, options)
    hypotheses.check()
    task = _Task(hypotheses, options)
    if method == "auto":
        return task.checked(model)
    # Nested sampling is too slow to be held to a precision that nobody asked for.
    precision = options.precision or (math.inf if method == "nested" else PRECISION)
    return task.result(task.compare(method, precision))


def _has_closed_form(model: Model, options: Any) -> bool:
    offered = "exact" in plugin.backends("evidence")
    return offered and plugin.unsuitable("evidence", "exact", model, options) is None


@dataclass(frozen=True)
class _Comparison:
    """One estimator's ln Z of each hypothesis."""

    method: str
    estimates: Sequence[EvidenceEstimate]

    @property
    def point(self) -> LogEstimate:
        first, *others = (estimate.point for estimate in self.estimates)
        return first.over(*others)

    def agrees_with(self, other: _Comparison) -> bool:
        gap, error = self.point.over(other.point)
        return not abs(gap) > _SIGMAS * (error or 0) + 1e-6

    def rows(self, remark: str) -> Iterator[Estimator]:
        value, error = self.point
        yield Estimator(name=self.method, value=value, error=error, remark=remark)
        for name in dict.fromkeys(name for one in self.estimates for name in one.others):
            first, *others = (one.others.get(name, one.value) for one in self.estimates)
            yield Estimator(name=name, value=first - sum(others), error=None, remark=_REMARKS[name])

    def __str__(self) -> str:
        return f"{self.method} gives {self.point.value:.3f} ± {self.point.error:.2g}"


class _Task:
    """One question. Every run of an estimator gets a seed that no other has."""

    def __init__(self, hypotheses: Hypotheses, options: Any) -> None:
        self.hypotheses = hypotheses
        self.options = options
        self._runs = 0
        self._chains: dict[Posterior, Any] = {}
        # Much data makes each draw costly, and the posterior so Gaussian that few are needed.
        size = sum(part.size for part in hypotheses.posteriors[0].model.observed.parts)
        self._draws_share = min(max(_MUCH_DATA / (size or 1), 0.2), 1.0)

    def run(self, method: str, posterior: Posterior, effort: float = 1.0) -> EvidenceEstimate:
        """ln Z from one run."""
        if not posterior.names:
            return EvidenceEstimate(float(posterior.log_density(posterior.model.start)[0]), 0.0)
        self._runs += 1
        entropy = (self.options.seed, zlib.crc32(method.encode()), self._runs)
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        effort *= 1 if method == "nested" else self._draws_share
        # The chains are the cost, so they are shared, but not with the check of the bridge.
        kept = {} if method == "harmonic" else self._chains
        attempt = Attempt(self.options.model_copy(update={"seed": seed}), effort, kept)
        more = (self.hypotheses,) if method in _RATIOS else ()
        return ESTIMATORS[method](posterior, attempt, *more)

    def converge(
        self, method: str, posterior: Posterior, target: float, effort: float
    ) -> EvidenceEstimate:
        """ln Z from ever longer runs, until its error is below ``target``."""
        failures = 0
        before = math.inf
        for _ in range(_ATTEMPTS):
            try:
                estimate = self.run(method, posterior, effort)
            except UnreliableError:
                failures = failures + 1
                effort = 3 * effort
                if failures == (1 if method in _RATIOS else 3):
                    raise
                continue
            if estimate.error is None or estimate.error <= target:
                return estimate
            effort *= FRESH_RUNS.factor(estimate.error / target)
            stuck = estimate.error > 0.95 * before
            before = estimate.error
            if (stuck and method == "quadrature") or not effort < _MAX_EFFORT:
                break
        raise NoAnswerError(
            f"The error of ln Z by {method} is {before:.2g}, and bringing it to {target:.2g} would "
            "take too many draws. Raise --precision, or use another --method."
        )

    def compare(self, method: str, precision: float, effort: float = 1.0) -> _Comparison:
        """ln Z of each hypothesis, with ln B10 to ``precision``."""
        first, *others = self.hypotheses.posteriors
        if method in _RATIOS:
            found = self.converge(method, first, precision, effort)
            return _Comparison(method, [found, EvidenceEstimate(0.0, 0.0)])
        second = [self.converge(method, one, precision / math.sqrt(2), effort) for one in others]
        left = math.sqrt(precision**2 - sum((one.error or 0) ** 2 for one in second))
        return _Comparison(method, [self.converge(method, first, left, effort), *second])

    def checked(self, model: Model) -> Evidence:
        """The first estimator of the plan that works, confirmed by the next that does."""
        plan, reason = self._plan()
        precision = self.options.precision or PRECISION
        targets = (precision, 2 * max(precision, PRECISION))
        found, failures = self._first_two(
            [m for m in plan if not unsuitable(m, model, self.options)], targets
        )
        if not found[0].agrees_with(found[1]):
            self._chains.clear()
            found = [
                self.compare(c.method, t, effort=6.0) for c, t in zip(found, targets, strict=True)
            ]
        best, check = found
        if not best.agrees_with(check):
            raise NoAnswerError(
                f"Two estimators of ln B10 disagree, even with six times the draws: {best} and "
                f"{check}. The posterior may have modes or tails that one of them misses. Look at "
                "it with `hepinfer sample --method tempering`, and narrow the priors if so."
            )
        if check.estimates[0].cloud and (check.point.error or 0) < (best.point.error or 0) / 2:
            check, best = found
        reason += f"; {check.method} confirms it"
        notes = [f"Passed over {failure}" for failure in failures]
        return replace(self.result(best, check, notes), method=best.method, reason=reason)

    def _first_two(
        self, plan: list[str], targets: tuple[float, float]
    ) -> tuple[list[_Comparison], list[str]]:
        """The first two estimators that work, and why any before them did not."""
        found: list[_Comparison] = []
        failures = []
        for method in plan:
            if method == _REVERSE and not found:
                continue
            # A check need not be as precise, and quadrature's nodes are costly.
            effort = 0.3 if found and method == "quadrature" else 1.0
            try:
                new = self.compare(method, targets[len(found)], effort)
            except NoAnswerError as error:
                failures.append(f"{method}: {str(error).split('. ')[0].rstrip('.')}.")
                continue
            # Its weights have the longer tail, so a third estimator decides.
            if method == _REVERSE and not new.agrees_with(found[0]):
                failures.append(f"{new}, which disagrees.")
                continue
            found.append(new)
            if len(found) == 2:
                return found, failures
        outcome = "No estimator gives a trustworthy Bayes factor."
        if found:
            outcome = f"Only {found[0]}, and no second estimator confirms it."
        raise NoAnswerError(
            f"{outcome} {' '.join(failures)} "
            "Raise --precision or --max-draws, or fix or constrain ill-determined parameters."
        )

    def _plan(self) -> tuple[list[str], str]:
        """The estimators to try, in order, and the reason for that order."""
        posteriors = self.hypotheses.posteriors
        size = max(len(posterior.names) for posterior in posteriors)
        count = "1 parameter floats" if size == 1 else f"{size} parameters float"
        # Chains are slow on the plateau of a log-uniform prior, and on much data.
        slow = any(plateaus(one.space) for one in posteriors if one.names) or self._draws_share < 1
        if size <= iterated.EXACT_UP_TO:
            return ["quadrature", "importance", "bridge", "tempering"], f"only {count}"
        if size > _FEW_PARAMETERS:
            # The reverse ratio needs draws of every other parameter from H0.
            if len(posteriors[-1].names) == size - 1:
                return ["savage-dickey", _REVERSE, "bridge", "harmonic", "tempering"], count
            return ["savage-dickey", "bridge", "harmonic", "tempering"], count
        floating = max(len(one.model.floating) for one in posteriors)
        if floating == 1 or (not floating and slow):
            return ["importance", "quadrature", "bridge", "tempering", "harmonic"], count
        return ["importance", "bridge", "tempering", "harmonic"], count

    def result(
        self, best: _Comparison, check: _Comparison | None = None, notes: Sequence[str] = ()
    ) -> Evidence:
        """The result, with the curves that come with it."""
        hypotheses = self.hypotheses
        estimates = best.estimates
        first = estimates[0]
        posterior = hypotheses.posteriors[0]
        exact = len(posterior.names) <= iterated.EXACT_UP_TO and best.method == "quadrature"
        wants_draws = posterior.model.floating or not (exact or best.method == "laplace")
        if first.cloud is None and signal_names(posterior) and wants_draws:
            with contextlib.suppress(NoAnswerError):  # the draws are only for plots
                drawn = self.converge("importance", posterior, math.inf, 1.0)
                first = replace(first, cloud=drawn.cloud)
        return hypotheses.result(
            [estimate.value for estimate in estimates],
            [estimate.error for estimate in estimates],
            offset=self._log_evidence_0() if best.method in _RATIOS else LogEstimate(0.0, 0.0),
            notes=notes,
            estimators=(*best.rows("the answer"), *(check.rows("the check") if check else ())),
            prior_widths=self._widths(best, first, exact or best.method == "laplace"),
            posteriors=curves.posteriors(posterior, first.cloud) if first.cloud else {},
            diagnostics={
                key: one.diagnostics for key, one in zip(("h1", "h0"), estimates, strict=False)
            },
        )

    def _log_evidence_0(self) -> LogEstimate | None:
        """ln Z of H0, which a ratio does not give, if its chains are there already."""
        null = self.hypotheses.posteriors[1]
        if null in self._chains and not null.unnormalised:
            with contextlib.suppress(NoAnswerError):
                return self.run("bridge", null, effort=0.01).point  # asks for no new draws
        return None

    def _widths(
        self, best: _Comparison, first: EvidenceEstimate, cheap: bool
    ) -> PriorWidths | None:
        hypotheses = self.hypotheses
        second = best.estimates[-1]
        if cheap:
            return hypotheses.exact_widths(
                lambda one: self.run(best.method, one).point, *second.point
            )
        method = "importance" if best.method == "quadrature" else best.method
        points = curves.by_width(hypotheses, first, functools.partial(self.run, method))
        return hypotheses.widths(points, second.point)
