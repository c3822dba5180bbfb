"""The global p-value from toys, plain or importance-sampled.

Fitting every toy at every mass would be slow. So a quick approximation, the screen, gives each
toy's Z first, and only those that come within a margin of the data's Z get real fits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics import Array
from hepinfer.results import Tail
from hepinfer.toys import Batch, TailSum, Toys
from hepinfer_lee.experiments import Experiments, Statistics, brute_force
from hepinfer_lee.grid import SignalGrid
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.injection import Injection
from hepinfer_lee.options import ToyOptions

# The relative error of the global p-value, unless another is asked for: 0.01σ at 3σ.
DEFAULT_PRECISION = 0.03
# Enough toys for a usable error.
FIRST_ROUND = 1000
# A batch has at least so many toys, to outweigh the Python around it.
MIN_BATCH_SIZE = 16
# Each toy of these is fitted at every point of the grid, so batches and budget are small.
BRUTE_FORCE_BATCH_SIZE = 20
BRUTE_FORCE_BUDGET = 20_000  # gives p = 0.05 to 3%
# Plain toys get their full budget only if it would put enough of them in the tail.
PLAIN_BUDGET = 10_000_000
BOUND_BUDGET = 200_000  # otherwise, since the answer is then little more than a bound
MIN_TOYS_IN_TAIL = 25  # gives p to 20%
# The budget of injected toys is this over precision². At a fixed mass they are easier to aim.
INJECTED_BUDGET_FACTOR = 200
FIXED_MASS_BUDGET_FACTOR = 20  # for the local p-value
# A number of toys that is asked for the global p-value is cut to this for the local one.
MAX_LOCAL_TOYS = 6000

PILOT_BATCH_SIZES = (30, 270)  # a small first batch fails early
INITIAL_SCREEN_MARGIN = 1.0  # in σ
# The margin is this many σ, plus this multiple of the most that the screen was seen to read low.
MIN_SCREEN_MARGIN = 0.05
SCREEN_MARGIN_FACTOR = 1.5  # later toys may read lower than any so far
# Pilot toys lie near the data's Z, where a failed fit changes p, so fewer may fail than of others.
TOLERATED_PILOT_FAILURES = 2
MAX_FAILED_PILOT_SHARE = 0.03  # on top of that number
# Fits of the same counts differ by this much in q₀, and ties belong to the tail.
TIE = 2e-4
# A toy whose fit failed within this many σ of the data counts as beyond it.
FAILED_FIT_MARGIN = 1.0
# Toys beyond the data are fitted with a chance in proportion to their weight, up to this many p.
ALWAYS_FITTED_WEIGHT = 5.0
# No chance is smaller than this, or one toy would stand for too many.
MIN_FIT_CHANCE = 0.05
# The square of a weight must not overflow.
MAX_LOG_WEIGHT = 300


@dataclass(frozen=True)
class GlobalPValue:
    """A global p-value, and what there is to say about how it was found."""

    tail: Tail
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    local: Tail | None = None


def precision_of(options: ToyOptions) -> float:
    """The relative error that is wanted of a p-value.

    Parameters
    ----------
    options
        The options of the search.
    """
    return options.precision or DEFAULT_PRECISION


def round_sizes(options: ToyOptions, budget: int) -> dict[str, Any]:
    """``first`` and ``budget`` for `Toys.p_value`.

    Parameters
    ----------
    options
        If they give a number of toys, just so many are drawn.
    budget
        The most toys otherwise.
    """
    return {"first": options.toys or FIRST_ROUND, "budget": options.toys or budget}


def batch_size(most: int, entries: int, entries_per_toy: int) -> int:
    """The toys of a batch.

    Parameters
    ----------
    most
        The most that are wanted.
    entries, entries_per_toy
        The size to which a batch's largest array is held, and one toy's part of it.
    """
    return max(MIN_BATCH_SIZE, min(most, entries // entries_per_toy))


def toy_estimate(hunt: Hunt, z: float, options: ToyOptions, injected: bool) -> GlobalPValue:
    """P(√q₀ ≥ z) without signal, with the nuisance parameters at their fit to the data.

    Parameters
    ----------
    hunt
        The search of the data.
    z
        The local significance at which the tail begins.
    options
        The precision, or the number of toys.
    injected
        Whether to importance-sample toys with injected signals. That needs a spectrum.
    """
    if z == 0:
        return GlobalPValue(hunt.tail(0.0))
    if hunt.cells is None:
        return _by_brute_force(hunt, z, options)
    experiments = Experiments.of(hunt)
    shared = _Shared(experiments, Injection(experiments, z), z)
    pilot, pilot_shortfall = _pilot(shared, options)
    totals = _Totals(shortfall=pilot_shortfall)
    entries_per_toy = max(len(hunt.cells.mean), len(experiments.signals) // 2)
    if injected:
        work = _injected
        size = batch_size(1000, 200_000, entries_per_toy)
        factor = INJECTED_BUDGET_FACTOR if hunt.model.floating else FIXED_MASS_BUDGET_FACTOR
        budget = round(factor / min(precision_of(options), DEFAULT_PRECISION) ** 2)
    else:
        work = _plain
        size = batch_size(4000, 400_000, entries_per_toy)
        is_too_rare = math.exp(pilot.log_mean) * PLAIN_BUDGET < MIN_TOYS_IN_TAIL
        budget = BOUND_BUDGET if is_too_rare else PLAIN_BUDGET
    always_fitted = ALWAYS_FITTED_WEIGHT * math.exp(pilot.log_mean + z**2 / 2)

    def screening() -> _Screening:
        return _Screening(totals.margin, always_fitted)

    with Toys(options, shared, "toys", batch_size=size) as toys:
        tail = toys.p_value(
            work,
            screening(),
            precision_of(options),
            on_batch=totals.add,
            next_task=screening,
            **round_sizes(options, budget),
        )
    found = _reported(hunt, tail, totals, toys, options, injected=injected)
    found.diagnostics["margin"] = totals.margin
    return found


def local_estimate(hunt: Hunt, options: ToyOptions) -> Tail | None:
    """The p-value at the best position from toys, unless 1 − Φ(√q₀) is known to be as good.

    It is if nothing is constrained or chosen, and the score's skewness κ is small: that moves p by
    Zκ/6.

    Parameters
    ----------
    hunt
        The search of the data.
    options
        The precision, or the number of toys.
    """
    cells = hunt.cells
    if cells is None or hunt.z == 0:
        return None
    position = hunt.position(hunt.peaks.x[0])
    signal = cells.signal(np.where(cells.signal_only, hunt.peaks.x[:1], cells.null))
    skewness = (np.abs(cells.unit(signal)) ** 3 / np.sqrt(cells.mean)).sum()
    shift = max(hunt.z, 1) * skewness / 6
    if (
        len(cells.mean) == cells.bins
        and not hunt.model.discrete
        and shift < precision_of(options) / 2
    ):
        return None
    fixed = Hunt(hunt.model.with_parameters(fix=position), hunt.sides == 2)
    if options.toys:
        options = options.model_copy(update={"toys": min(options.toys, MAX_LOCAL_TOYS)})
    return toy_estimate(fixed, hunt.z, options, injected=True).tail


class _Shared(NamedTuple):
    experiments: Experiments
    injection: Injection
    z: float


class _Screening(NamedTuple):
    """Which toys get real fits.

    They are within ``margin`` of the data by the screen. Of those that it puts beyond the data,
    only a sample is fitted unless their weight is over ``always_fitted``.
    """

    margin: float
    always_fitted: float = 0.0


@dataclass
class _Totals:
    """What the batches report besides the tail's sums.

    Attributes
    ----------
    reached, fitted
        The numbers of toys in the tail, and with real fits.
    doubtful
        The summed weights of those that are in the tail with a failed fit.
    shortfall
        The most by which a fit came out above the screen.
    """

    reached: int = 0
    fitted: int = 0
    doubtful: float = 0.0
    shortfall: float = 0.0

    def add(self, batch: Batch) -> None:
        self.reached += int(batch["reached"])
        self.fitted += int(batch["fitted"])
        self.doubtful += float(batch["doubtful"])
        self.shortfall = max(self.shortfall, float(batch.get("shortfall", 0.0)))

    @property
    def margin(self) -> float:
        """The margin that the screen needs, in σ."""
        return MIN_SCREEN_MARGIN + SCREEN_MARGIN_FACTOR * self.shortfall


def _pilot(shared: _Shared, options: ToyOptions) -> tuple[TailSum, float]:
    """A rough p, and how far the screen can fall short of a real fit, from injected toys."""
    margin = INITIAL_SCREEN_MARGIN
    with Toys(options, shared, "pilot toys", batch_size=max(PILOT_BATCH_SIZES)) as toys:
        while True:
            tail = TailSum()
            totals = _Totals()
            for size in PILOT_BATCH_SIZES:
                tail += toys.p_value(
                    _injected,
                    _Screening(margin),
                    precision_of(options),
                    first=size,
                    budget=size,
                    on_batch=totals.add,
                )
                drawn = toys.counts["toys"]
                toys.refuse_failures(TOLERATED_PILOT_FAILURES + MAX_FAILED_PILOT_SHARE * drawn)
            if totals.margin <= margin or margin >= shared.z:
                return tail, totals.shortfall
            margin = SCREEN_MARGIN_FACTOR * totals.margin


def _by_brute_force(hunt: Hunt, z: float, options: ToyOptions) -> GlobalPValue:
    """For a likelihood that is no spectrum, and so has no screen."""
    totals = _Totals()
    sizes = round_sizes(options, BRUTE_FORCE_BUDGET)
    with Toys(options, (hunt.model, hunt.grid), "toys", batch_size=BRUTE_FORCE_BATCH_SIZE) as toys:
        tail = toys.p_value(_unscreened, z, precision_of(options), on_batch=totals.add, **sizes)
    return _reported(hunt, tail, totals, toys, options, injected=False)


def _unscreened(
    shared: tuple[Model, SignalGrid], z: float, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    model, grid = shared
    found = brute_force(model, grid, model.simulate(grid.inside[0, 0], rng, size))
    return _batch(found, _in_tail(found, z))


def _plain(
    shared: _Shared, screening: _Screening, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    experiments, _, z = shared
    found, screened = experiments.statistics(experiments.draw(rng, size), z, screening.margin)
    return {**_batch(found, _in_tail(found, z)), "shortfall": _shortfall(found, screened, z)}


def _injected(
    shared: _Shared, screening: _Screening, size: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Injected toys, with weights in units of exp(−z²/2), since that may underflow.

    Most that the screen puts in the tail weigh little, and only a random sample of those is
    fitted. One that the fit takes out again stands for its unfitted like, so there is no bias.
    """
    experiments, injection, z = shared
    counts = injection.draw(rng, size)
    weights = np.exp(np.minimum(injection.log_weights(counts) + z**2 / 2, MAX_LOG_WEIGHT))
    fit_chance = np.ones(size)
    if screening.always_fitted:
        fit_chance = np.clip(weights / screening.always_fitted, MIN_FIT_CHANCE, 1)
    spared = rng.random(size) > fit_chance
    found, screened = experiments.statistics(counts, z, screening.margin, spared)
    inside = _in_tail(found, z)
    taken_out = np.where(inside, 0.0, 1 / fit_chance)
    contributions = weights * np.where(screened > z, 1 - taken_out, inside)
    return {
        **_batch(found, contributions),
        "log_weight": -(z**2) / 2,
        "shortfall": _shortfall(found, screened, z),
    }


def _batch(found: Statistics, contributions: Array) -> dict[str, Any]:
    return {
        "in_tail": contributions,
        "reached": (contributions > 0).sum(),
        "fitted": found.fitted.sum(),
        "doubtful": np.abs(contributions[found.failed]).sum(),
        "retried_toys": found.retried.sum(),
        "failed_toys": found.failed.sum(),
    }


def _in_tail(found: Statistics, z: float) -> Array:
    # With few events, fits fail as the background shrinks to a spike, when ln L has all but
    # stopped rising. So only those that came near, or got nowhere, count against the discovery.
    doubtful = found.failed & ((found.z > z - FAILED_FIT_MARGIN) | (found.z == 0))
    return (found.z**2 >= z**2 - TIE) | doubtful


def _shortfall(found: Statistics, screened: Array, z: float) -> float:
    """The most by which a fit came out above the screen, up to 1σ beyond the data."""
    return (found.z - screened)[screened < z + 1].max(initial=0.0)


def _reported(
    hunt: Hunt, tail: TailSum, totals: _Totals, toys: Toys, options: ToyOptions, *, injected: bool
) -> GlobalPValue:
    """The p-value, with an error that includes the failed fits, and its notes."""
    failed = toys.counts["failed_toys"]
    diagnostics = {
        "toys": tail.toys,
        "in_tail": totals.reached,
        "fitted": totals.fitted,
        "retried": toys.counts["retried_toys"],
        "failed": failed,
    }
    remedy = "--toys"
    if hunt.cells and not injected:
        remedy += " or --method importance"
    if tail.empty:
        if injected:
            raise NoAnswerError(
                f"None of {tail.toys:,} injected toys reached the data. Use --method upcrossings."
            )
        note = f"None of {tail.toys:,} toys reached the data: p is a 95% bound. Use {remedy}."
        # The bound is about 3 toys' worth, and its error is that of one.
        return GlobalPValue(hunt.tail(tail.log_p, 1 / 3, bound=True), diagnostics, (note,))
    error = math.hypot(tail.relative_error, totals.doubtful / tail.total)
    notes = []
    if failed:
        notes.append(
            f"The fits of {failed:,} of {tail.toys:,} toys failed even when retried. "
            "Those within 1σ of the data count as beyond it, and the error includes them."
        )
    if not options.toys and tail.relative_error > precision_of(options):
        notes.append(f"{tail.toys:,} toys give p only to {error:.1%}. For more, use {remedy}.")
    return GlobalPValue(hunt.tail(tail.log_p, error), diagnostics, tuple(notes))
