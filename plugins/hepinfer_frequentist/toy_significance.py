"""The p-value of no signal from toys, which are aimed at the data by importance sampling."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.results import Significance
from hepinfer.toys import Proposal, TailSum, Toys, affordable, at_least
from hepinfer_frequentist.asymptotic import discovery_root, expected_significance
from hepinfer_frequentist.directions import adapted, with_other_directions
from hepinfer_frequentist.floating import floating_notes
from hepinfer_frequentist.hypothesis import significance_of, tested_range
from hepinfer_frequentist.options import ToySignificanceOptions
from hepinfer_frequentist.toys import RatioTask, pilot_size, point_at, weighted_ratios

# The relative error of p, unless another is asked for. Far out, a rougher p fixes Z.
PRECISION = 0.02
ROUGHEST_PRECISION = 0.2  # beyond it, the error of p is itself unreliable
ERROR_OF_Z = 0.005  # a relative error ε of p is about ε/Z in Z
# The budget is as many toys as take about so long.
BUDGET_SECONDS = 60
# In σ. Between these, plain toys fall on both sides of the data often enough.
AIMED_ABOVE = 0.5
AIMED_BELOW = -2.0  # a deficit, of which the lower tail is measured
# These fix the Z of a large deficit to about 0.02, and its p far better.
DEFICIT_TOYS = 1000


def significance(model: Model, options: ToySignificanceOptions) -> Significance:
    """P(q₀ ≥ observed) without a signal, the nuisance parameters at their conditional fit.

    Parameters
    ----------
    model
        The model, with the observed data.
    options
        The precision or the number of toys, and whether they are importance-sampled.
    """
    profile = Profile(tested_range(model, signed=options.signed))
    root = discovery_root(profile)
    q0 = math.copysign(root**2, root)
    precision = options.precision or min(ROUGHEST_PRECISION, max(PRECISION, ERROR_OF_Z * root))
    tail = TailSum()
    with Toys(options, profile.model, "Toys for the significance") as toys:
        test = _DiscoveryTest(
            toys=toys,
            profile=profile,
            q0=q0,
            precision=precision,
            first=options.toys or pilot_size(model, precision / 2),
            budget=options.toys or affordable(model, BUDGET_SECONDS, 5000, 100_000_000),
        )
        if options.importance and root > AIMED_ABOVE:
            tail = test.above_excess(adapts=not options.toys)
        elif options.importance and root < AIMED_BELOW:
            tail = test.below_deficit(options.toys or DEFICIT_TOYS)
        is_complement = root < 0 and not tail.empty
        if tail.empty:  # only plain toys give a bound
            tail = test.above([test.null])
    log_p = math.log1p(-tail.p) if is_complement else tail.log_p
    tail_over_p = math.exp(tail.log_p - log_p)
    notes = tail.notes(None if options.toys else precision / max(tail_over_p, 1e-9))
    return significance_of(
        model,
        log_p,
        tail.relative_error * tail_over_p,
        signed=options.signed,
        q0=max(q0, 0.0),
        bound=tail.empty,
        expected=expected_significance(model),
        expected_from=f"asymptotic, on post-fit Asimov at {model.poi} = 1",
        notes=(*floating_notes(profile, "p is global over its range"), *notes, *toys.notes),
        diagnostics={"best_fit": profile.estimate, **toys.counts},
    )


@dataclass(frozen=True)
class _DiscoveryTest:
    """The tails of q₀ without a signal, on either side of the data's signed ``q0``."""

    toys: Toys
    profile: Profile
    q0: float
    precision: float
    first: int
    budget: int

    @property
    def null(self) -> Array:
        """The parameters without a signal."""
        return self.profile.fit(0.0).x[0]

    def above(self, sources: list[Array], pilot: TailSum | None = None) -> TailSum:
        """The upper tail, from toys at these points."""
        task = (self._task(sources), self.q0, True)
        return self.toys.p_value(
            _tail, task, self.precision, first=self.first, budget=self.budget, pilot=pilot
        )

    def above_excess(self, *, adapts: bool) -> TailSum:
        """The upper tail, from toys that are aimed at the data."""
        profile = self.profile
        # Nonlinear systematics can move the tail to either side of the best fit, so toys also
        # come from half its signal and from 2σ more.
        sources = [self.null]
        for factor in (0.5, 1 + 2 / math.sqrt(self.q0)):
            sources.append(point_at(profile, min(profile.estimate * factor, profile.bounds[1])))
        sources.extend(profile.best.x[0] for _ in range(4))
        sources = with_other_directions(sources, profile, 0.0)
        if not adapts:
            return self.above(sources)
        sources, trial = adapted(self.toys, sources, self.null, self.q0, self.first)
        if trial is None:
            return self.above(sources)
        in_tail = at_least(-trial["t"][:, 0], self.q0)
        return self.above(sources, TailSum.of(in_tail, trial["log_weight"][:, 0]))

    def below_deficit(self, size: int) -> TailSum:
        """The lower tail, 1 − p, since hardly any plain toy falls below a large deficit."""
        best = self.profile.best.x[0]
        halfway = point_at(self.profile, self.profile.estimate / 2)
        task = (self._task([self.null, halfway, best, best]), self.q0, False)
        return self.toys.p_value(_tail, task, self.precision, first=size, budget=size)

    def _task(self, sources: list[Array]) -> RatioTask:
        return RatioTask(Proposal(np.array(sources)), (0.0,), self.null[None])


def _tail(
    model: Model, task: tuple[RatioTask, float, bool], size: int, rng: np.random.Generator
) -> dict[str, Any]:
    ratio_task, q0, is_upper = task
    batch = weighted_ratios(model, ratio_task, size, rng)
    is_above = at_least(-batch.pop("t")[:, 0], q0)
    batch["in_tail"] = is_above if is_upper else ~is_above
    batch["log_weight"] = batch["log_weight"][:, 0]
    return batch
