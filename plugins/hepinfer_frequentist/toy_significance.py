"""p-values from toys: of no signal, and the running sums that other tests share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from hepinfer.fitting.profile import Profile
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.results.significance import Significance
from hepinfer_frequentist import toys
from hepinfer_frequentist.asymptotic import discovery_root, expected_significance
from hepinfer_frequentist.directions import adapted, with_other_directions
from hepinfer_frequentist.floating import floating_notes
from hepinfer_frequentist.hypothesis import significance_of, tested_range
from hepinfer_frequentist.inversion import Sample
from hepinfer_frequentist.options import ToySignificanceOptions

PRECISION = 0.02
_BOUND_LEVEL = 0.95
# These fix the Z of a large deficit to about 0.02, and its p far better.
_DEFICIT_TOYS = 1000


@dataclass
class Tail:
    """The mean weight of toys in a tail, kept in logarithms."""

    toys: int = 0
    log_sum: float = -math.inf
    log_squares: float = -math.inf

    def add(self, log_weight: Array, inside: Array) -> None:
        """Count more toys."""
        self.toys += len(inside)
        self.log_sum = float(np.logaddexp.reduce(log_weight[inside], initial=self.log_sum))
        squares = np.logaddexp.reduce(2 * log_weight[inside], initial=self.log_squares)
        self.log_squares = float(squares)

    @property
    def empty(self) -> bool:
        """Whether no toy has reached the tail."""
        return self.log_sum == -math.inf

    @property
    def log_p(self) -> float:
        """ln p; for an empty tail of unweighted toys, its upper bound at 95%."""
        if self.empty:
            return math.log(-math.expm1(math.log1p(-_BOUND_LEVEL) / self.toys))
        return min(0.0, self.log_sum - math.log(self.toys))

    @property
    def relative_error(self) -> float:
        """The standard error of p over p; never less than one toy's share."""
        if self.empty:
            return 1.0
        variance = math.exp(self.log_squares - 2 * self.log_sum) - 1 / self.toys
        return math.sqrt(max(variance, self.toys**-2))

    def fill(
        self,
        draw: Callable[[int], Iterable[tuple[Array, Array]]],
        first: int,
        most: int,
        precision: float,
    ) -> None:
        """`add` the batches of ``draw(size)`` until the ``precision`` or ``most`` toys."""
        size = min(first, most)
        while size > 0:
            for batch in draw(size):
                self.add(*batch)
            if not self.empty and self.relative_error <= precision:
                return
            wanted = self.toys * min(8.0, 1.1 * (self.relative_error / precision) ** 2)
            size = min(max(math.ceil(wanted) - self.toys, first // 4), most - self.toys)

    def notes(self, precision: float | None) -> tuple[str, ...]:
        """What a reader should know if the toys fell short."""
        if self.empty:
            return (f"None of {self.toys} toys reached the data, so p is a bound at 95% CL.",)
        if precision is not None and self.relative_error > precision:
            return (f"The toys stopped at {self.toys} before reaching the precision.",)
        return ()


def significance(model: Model, options: ToySignificanceOptions) -> Significance:
    """P(q₀ ≥ observed) without a signal, the nuisance parameters at their conditional fit."""
    profile = Profile(tested_range(model, signed=options.signed))
    root = discovery_root(profile)
    statistic = math.copysign(root**2, root)
    null = profile.fit(0.0).x[0]
    # Far out, a rough p still fixes Z to 0.005.
    precision = options.precision or min(0.2, max(PRECISION, 0.005 * root))
    tail = Tail()
    first = options.toys or toys.pilot_size(model, precision / 2)
    most = options.toys or toys.affordable(model, 60, 5000, 100_000_000)
    with Runner(options, profile.model, "Toys for the significance") as runner:
        generator = toys.Generator(runner)

        def measure(
            sources: list[Array], *, below: bool = False, pilot: Sample | None = None
        ) -> Tail:
            test = toys.Test(toys.Mixture(np.array(sources)), (0.0,), null[None])
            drawn = [] if pilot is None else [pilot]

            def draw(size: int) -> Iterable[tuple[Array, Array]]:
                for batch in [drawn.pop()] if drawn else generator.run(toys.ratios, test, size):
                    reached = toys.at_least(-batch["t"][:, 0], statistic)
                    yield batch["log_weight"][:, 0], reached != below

            found = Tail()
            few = options.toys or _DEFICIT_TOYS
            found.fill(draw, few if below else first, few if below else most, precision)
            return found

        if options.importance and root > 0.5:
            # Nonlinear systematics can move the tail to either side of the best fit.
            sides = [
                toys.point_at(profile, min(profile.estimate * k, profile.bounds[1]))
                for k in (0.5, 1 + 2 / root)
            ]
            sources = [null, *sides, *[profile.best.x[0]] * 4]
            sources = with_other_directions(sources, profile, 0.0)
            pilot = None
            if not options.toys:
                sources, pilot = adapted(generator, sources, null, statistic, first)
            tail = measure(sources, pilot=pilot)
        elif options.importance and root < -2:
            # Hardly any plain toy falls below a large deficit, so 1 − p is measured.
            halfway = toys.point_at(profile, profile.estimate / 2)
            tail = measure([null, halfway, *[profile.best.x[0]] * 2], below=True)
        opposite = root < 0 and not tail.empty
        if tail.empty:  # only plain toys give a bound
            tail = measure([null])
    log_p = math.log1p(-math.exp(tail.log_p)) if opposite else tail.log_p
    share = math.exp(tail.log_p - log_p)  # the measured tail over p
    notes = tail.notes(None if options.toys else precision / max(share, 1e-9))
    return significance_of(
        model,
        log_p,
        tail.relative_error * share,
        signed=options.signed,
        q0=max(statistic, 0.0),
        bound=tail.empty,
        expected=expected_significance(model),
        expected_from=f"asymptotic, on post-fit Asimov at {model.poi} = 1",
        notes=(*floating_notes(profile, "p is global over its range"), *notes, *generator.notes),
        diagnostics={"best_fit": profile.estimate, **generator.counts},
    )
