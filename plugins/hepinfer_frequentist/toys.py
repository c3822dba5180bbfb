"""Weighted toys, and their profile likelihood ratios.

Toys are drawn from a mixture of parameter points. Weighting each by its likelihood at another
point, over the mixture's, makes one sample serve every hypothesis. The mixture is chosen so that
many toys land near the observed data, however unlikely that is under the hypothesis tested.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.minimise import Minima
from hepinfer.fitting.profile import Profile
from hepinfer.model.data import Data
from hepinfer.model.densities import counts_batch
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array, doubles
from hepinfer.parallel import Runner, Work

FIT_TOLERANCE = 1e-6
_TIE = 2e-5
_MOST_FAILURES = 0.1
_TASKS_AT_ONCE = 64


def effort(model: Model) -> float:
    """The rough cost of one fit, in microseconds. It depends on no clock, so seeds repeat."""
    cells = sum(part.size for part in model.observed.parts)
    return 0.12 * (cells + 5) * (model.free.sum() + 2) + 20.0 * (not model.spec.only_templates)


def affordable(model: Model, seconds: float, least: int, most: int) -> int:
    """The number of fits that take about this long, within limits."""
    return int(np.clip(1e6 * seconds / effort(model), least, most))


def pilot_size(model: Model, precision: float) -> int:
    """The toys of a first round: more where they are cheap, unless little is asked."""
    return int(np.clip(0.5 / precision**2, 200, affordable(model, 0.02, 200, 6000)))


def tie_floor(statistic: Any) -> Array:
    """The least value that equals ``statistic`` to within the accuracy of the fits."""
    statistic = np.minimum(statistic, 1e300)
    return statistic - _TIE - 1e-10 * np.abs(statistic)


def at_least(statistic: Array, threshold: float) -> Array:
    """Which toys are in the tail. Ties are."""
    return statistic >= tie_floor(threshold)


def signed_t(profile: Profile, value: float) -> float:
    """The observed −2 ln λ, negative if the best fit is above ``value``."""
    return math.copysign(profile.t(value), value - profile.estimate)


def point_at(profile: Profile, value: float) -> Array:
    """The conditional fit; or, if ``value`` cannot give the data, the best nuisance parameters."""
    fit = profile.fit(value)
    x = (fit if np.isfinite(fit.nll[0]) else profile.best).x[0].copy()
    x[profile.index] = value
    return x


class Generator:
    """Runs toys in tasks of a fixed size, and counts the fits that gave trouble."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.model = runner.shared
        self.counts = {"toys": 0, "retried_toys": 0, "failed_toys": 0}

    def run(self, work: Work, task: Any, size: int) -> Iterator[dict[str, Any]]:
        """Batches that hold ``size`` toys in all; ``work`` gets ``(task, number of toys)``."""
        count = math.ceil(size / affordable(self.model, 0.012, 4, 4000))
        count += count % 2 if size > 1 else 0  # an even number suits two cores
        for first in range(0, count, _TASKS_AT_ONCE):
            positions = range(first, min(count, first + _TASKS_AT_ONCE))
            tasks = [(task, (size + i) // count) for i in positions]
            for output in self.runner.map(work, tasks):
                for name in self.counts:
                    self.counts[name] += int(output[name])
                yield dict(output)
        if self.counts["failed_toys"] > max(10, _MOST_FAILURES * self.counts["toys"]):
            raise NoAnswerError(
                f"The fits of {self.counts['failed_toys']} of {self.counts['toys']} toys did not "
                "converge. Fix or constrain the parameters that the data barely determine."
            )

    def gather(self, work: Work, task: Any, size: int) -> dict[str, Array]:
        """The arrays of `run`, joined."""
        batches = list(self.run(work, task, size))
        names = batches[0].keys() - self.counts.keys()
        return {name: np.concatenate([batch[name] for batch in batches]) for name in names}

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know about failed fits."""
        if not self.counts["failed_toys"]:
            return ()
        return (
            f"A fit failed even on retry in {self.counts['failed_toys']} of "
            f"{self.counts['toys']} toys. They are kept, with the best point found.",
        )


def tally(*fits: Minima) -> dict[str, Any]:
    """The counts that `Generator` wants from every task."""
    return {
        "toys": len(fits[0].nll),
        "retried_toys": np.any([fit.retried & np.isfinite(fit.nll) for fit in fits], axis=0).sum(),
        # A hypothesis that cannot give the toy at all is an answer, not a failure.
        "failed_toys": np.any([~f.converged & np.isfinite(f.nll) for f in fits], axis=0).sum(),
    }


@dataclass(frozen=True)
class Mixture:
    """Parameter points, each of which gives an equal share of the toys.

    With ``thinned``, one more share has those mean counts, which no point need predict, and the
    auxiliary data of the first point. The model must then be one `BinnedTerm`.
    """

    sources: Array
    thinned: Array | None = None

    def draw(self, model: Model, size: int, rng: np.random.Generator) -> tuple[Array, Data]:
        """Each toy's source, and the toys."""
        count = len(self.sources)
        chosen = rng.integers(count + (self.thinned is not None), size=size)
        origins = self.sources[chosen % count]
        data = model.simulate(origins, rng)
        extra = chosen == count
        if self.thinned is not None:
            data.parts[0][extra] = rng.poisson(self.thinned, (extra.sum(), len(self.thinned)))
        return origins, data

    def log_weights(self, model: Model, data: Data, points: Sequence[Array] | Array) -> Array:
        """ln of each point's likelihood over the mixture's, shape (points, toys)."""
        distinct, which = np.unique(np.vstack([self.sources, points]), axis=0, return_inverse=True)
        logs = np.array([model.log_likelihood(x, data) for x in distinct])[which.ravel()]
        shares, logs = np.split(logs, [len(self.sources)])
        if self.thinned is not None:
            counts = counts_batch(doubles(data.parts[0]), np.tile(self.thinned, (len(data), 1)))[0]
            first = np.tile(self.sources[0], (len(data), 1))
            shares = np.vstack(
                [shares, model.auxiliary.derivatives(first, data.auxiliary)[0] - counts]
            )
        mixed = np.logaddexp.reduce(shares, axis=0)
        # A source beyond a wall gives toys that no point can, and they have no weight.
        return logs - np.where(np.isfinite(mixed), mixed, np.inf) + math.log(len(shares))


@dataclass(frozen=True)
class Test:
    """Toys from ``mixture``, tested at ``values`` and weighted to each of ``points``."""

    mixture: Mixture
    values: tuple[float, ...]
    points: Array
    keeps_fits: bool = False


def ratios(model: Model, task: tuple[Test, int], rng: np.random.Generator) -> dict[str, Any]:
    """Per toy: `signed_t` at each value as ``t``, and the log weight of each point.

    If the test ``keeps_fits``, each toy's best fit is there as ``x``.
    """
    test, size = task
    origins, data = test.mixture.draw(model, size, rng)
    first, which = _distinct(model, data)
    data = data.take(first)
    t, fits = toy_ratios(model, data, origins[first], test.values)
    log_weight = test.mixture.log_weights(model, data, test.points)
    counts = tally(*(fit.take(which) for fit in fits))
    kept = {"x": fits[0].x[which]} if test.keeps_fits else {}
    return {"t": t.T[which], "log_weight": log_weight.T[which], **kept, **counts}


def _distinct(model: Model, data: Data) -> tuple[Array, Array]:
    """The toys that need a fit, and each toy's place among them. A few counts repeat often."""
    if (
        not model.spec.only_templates
        or not model.auxiliary.poisson.all()
        or data.parts[0].shape[1] > 8
    ):
        return np.arange(len(data)), np.arange(len(data))
    rows = np.hstack([*data.parts, data.auxiliary])
    keys = rows.view(np.dtype((np.void, rows[0].nbytes))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def toy_ratios(
    model: Model, data: Data, start: Array, values: Sequence[float]
) -> tuple[Array, list[Minima]]:
    """`signed_t` of each toy, shape (values, toys), and the fits behind it."""
    free = minimise_globally(model, data, start=start, tolerance=FIT_TOLERANCE)
    fits = [free]
    held = free
    for value in values:
        fix = {model.poi: value}
        held = minimise_globally(model, data, fix=fix, start=held.x, tolerance=FIT_TOLERANCE)
        fits.append(held)
    nll = np.array([fit.nll for fit in fits])
    places = np.array([fit.x[:, model.index(model.poi)] for fit in fits])
    # A conditional fit that beats the free one has found the deeper of two minima.
    deepest = np.argmin(nll - 1e-4 * (np.arange(len(fits)) == 0)[:, None], axis=0)[None]
    best, estimate = (np.take_along_axis(a, deepest, axis=0) for a in (nll, places))
    with np.errstate(invalid="ignore"):
        t = np.fmax(2 * (nll[1:] - best), 0)
    return np.where(places[1:] < estimate, -t, t), fits
