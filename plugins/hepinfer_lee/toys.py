"""The global p-value from toys, plain or importance-sampled."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner
from hepinfer.results.search import Tail
from hepinfer_lee.experiments import Experiments, Statistics, brute_force
from hepinfer_lee.grid import Grid
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.injection import Injection
from hepinfer_lee.options import ToyOptions
from hepinfer_lee.tally import DEFAULT_PRECISION, Tally, run, summed

_PILOT = (30, 270)
_PILOT_MARGIN = 1.0
_MOST_FAILED = 0.03
_MOST_PLAIN = 10_000_000
_MOST_IN_VAIN = 200_000
_MOST_BY_BRUTE_FORCE = 20_000
_MOST_LOCAL = 6000
# Fits of the same counts differ by this much in q₀, and ties belong to the tail.
_TIE = 2e-4
_FAILED_REACH = 1.0
# Toys beyond the data are fitted with a chance in proportion to their weight, up to this many p.
_HEAVY = 5.0
_LEAST_CHANCE = 0.05


@dataclass(frozen=True)
class Estimate:
    """A global p-value, and what there is to say about how it was found."""

    tail: Tail
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    local: Tail | None = None


class _Shared(NamedTuple):
    experiments: Experiments
    injection: Injection
    z: float


def _outcome(found: Statistics, values: Array, **more: Any) -> dict[str, Any]:
    counts = {name: getattr(found, name).sum() for name in ("fitted", "retried", "failed")}
    return summed(
        values,
        **counts,
        in_tail=(values > 0).sum(),
        doubt=np.abs(values[found.failed]).sum(),
        **more,
    )


def _in_tail(found: Statistics, z: float) -> Array:
    # With few events, fits fail as the background shrinks to a spike, when ln L has all but
    # stopped rising. So only those that came near, or got nowhere, count against the discovery.
    doubtful = found.failed & ((found.z > z - _FAILED_REACH) | (found.z == 0))
    return (found.z**2 >= z**2 - _TIE) | doubtful


def _plain(shared: _Shared, task: Any, rng: np.random.Generator) -> dict[str, Any]:
    (count, margin) = task
    (experiments, _, z) = shared
    found, screened = experiments.statistics(experiments.draw(rng, count), z, margin)
    return _outcome(found, _in_tail(found, z) * 1.0, shortfall=_shortfall(found, screened, z))


def _weighted(shared: _Shared, task: Any, rng: np.random.Generator) -> dict[str, Any]:
    """Injected toys, with weights in units of exp(−z²/2), since that may underflow.

    Most that the screen puts in the tail weigh little, and only a random sample of those is
    fitted. One that the fit takes out again stands for its unfitted like, so there is no bias.
    """
    (count, (margin, heavy)) = task
    (experiments, injection, z) = shared
    counts = injection.draw(rng, count)
    weights = np.exp(np.minimum(injection.log_weights(counts) + z**2 / 2, 300))
    chance = np.clip(weights / heavy, _LEAST_CHANCE, 1) if heavy else np.ones(count)
    found, screened = experiments.statistics(counts, z, margin, rng.random(count) > chance)
    inside = _in_tail(found, z)
    values = weights * np.where(screened > z, 1 - ~inside / chance, inside)
    return _outcome(found, values, shortfall=_shortfall(found, screened, z))


def _shortfall(found: Statistics, screened: Array, z: float) -> float:
    """The most by which a fit near the threshold came out above the screen."""
    return (found.z - screened)[screened < z + 1].max(initial=0.0)


def _unscreened(shared: tuple[Model, Grid, float], task: Any, rng: np.random.Generator) -> Any:
    model, grid, z = shared
    found = brute_force(model, grid, model.simulate(grid.inside[0, 0], rng, task[0]))
    return _outcome(found, _in_tail(found, z) * 1.0)


def _margin(shortfall: float) -> float:
    return 0.05 + 1.5 * shortfall


def _pilot(runner: Runner, z: float) -> Tally:
    """Toys near the threshold, which measure how far the screen can fall short of a real fit."""
    margin = _PILOT_MARGIN
    while True:
        pilot = Tally()
        for count in _PILOT:
            pilot.add(runner.map(_weighted, [(count, (margin, 0.0))])[0])
            if pilot.sums["failed"] > 2 + _MOST_FAILED * pilot.count:
                raise NoAnswerError(
                    f"The fits of {pilot.sums['failed']} of {pilot.count} toys failed even when "
                    "retried. Look for parameters that the data cannot tell apart, and fix or "
                    "bound them (--fix, --range), or use a simpler background."
                )
        if _margin(pilot.shortfall) <= margin or margin >= z:
            return pilot
        margin = 1.5 * _margin(pilot.shortfall)


def toy_estimate(hunt: Hunt, z: float, options: ToyOptions, injected: bool) -> Estimate:
    """P(√q₀ ≥ z) without signal, with the nuisance parameters at their fit to the data."""
    if z == 0:
        return Estimate(hunt.tail(0.0))
    if hunt.cells is None:
        with Runner(options, (hunt.model, hunt.grid, z), "toys") as runner:
            tally = run(runner, _unscreened, options, batch=20, most=_MOST_BY_BRUTE_FORCE)
        return _estimate(hunt, tally, options, None)
    experiments = Experiments.of(hunt)
    with Runner(options, _Shared(experiments, Injection(experiments, z), z), "toys") as runner:
        pilot = _pilot(runner, z)

        def margin(tally: Tally) -> float:
            return _margin(max(pilot.shortfall, tally.shortfall))

        def setting(tally: Tally) -> Any:
            return (margin(tally), _HEAVY * pilot.mean) if injected else margin(tally)

        size = max(len(hunt.cells.mean), len(experiments.signals) // 2)
        if injected:
            work = _weighted
            batch = min(1000, 200_000 // size)
            effort = 200 if hunt.model.floating else 20
            most = round(effort / min(options.precision or 1, DEFAULT_PRECISION) ** 2)
        else:
            work = _plain
            batch = min(4000, 400_000 // size)
            hopeless = pilot.mean * math.exp(-(z**2) / 2) * _MOST_PLAIN < 25
            most = _MOST_IN_VAIN if hopeless else _MOST_PLAIN
        tally = run(runner, work, options, batch=max(16, batch), most=most, setting=setting)
    found = _estimate(hunt, tally, options, -(z**2) / 2 if injected else None)
    found.diagnostics["margin"] = margin(tally)
    return found


def local_estimate(hunt: Hunt, options: ToyOptions) -> Tail | None:
    """The p-value at the best position from toys, unless 1 − Φ(√q₀) is known to be as good.

    It is if nothing is constrained and the score's skewness κ is small: that moves p by Zκ/6.
    """
    cells = hunt.cells
    if cells is None or hunt.z == 0:
        return None
    position = hunt.position(hunt.peaks.x[0])
    signal = cells.signal(np.where(cells.silent, hunt.peaks.x[:1], cells.null))
    skewness = (np.abs(cells.unit(signal)) ** 3 / np.sqrt(cells.mean)).sum()
    shift = max(hunt.z, 1) * skewness / 6
    if len(cells.mean) == cells.bins and shift < (options.precision or DEFAULT_PRECISION) / 2:
        return None
    fixed = Hunt(hunt.model.with_parameters(fix=position), hunt.sides == 2)
    count = options.toys and min(options.toys, _MOST_LOCAL)
    return toy_estimate(fixed, hunt.z, options.model_copy(update={"toys": count}), True).tail


def _estimate(hunt: Hunt, tally: Tally, options: ToyOptions, log_unit: float | None) -> Estimate:
    """``log_unit`` is the logarithm of the unit of the weights, if there are any."""
    sums = tally.sums
    notes = []
    diagnostics = {name: sums[name] for name in ("toys", "in_tail", "fitted", "retried", "failed")}
    remedy = "--toys" + (" or --method importance" if log_unit is None and hunt.cells else "")
    if not sums["sum"] > 0:
        if log_unit is not None:
            raise NoAnswerError(
                f"None of {tally.count:,} injected toys reached the data. Use --method upcrossings."
            )
        note = f"None of {tally.count:,} toys reached the data: p is a 95% bound. Use {remedy}."
        bound = -math.expm1(math.log(0.05) / tally.count)
        return Estimate(hunt.tail(math.log(bound), 1 / 3, bound=True), diagnostics, (note,))
    # When every toy is in the tail, one more might not have been.
    error = math.hypot(tally.relative_error or 1 / tally.count, sums["doubt"] / sums["sum"])
    if sums["failed"]:
        notes.append(
            f"The fits of {sums['failed']:,} of {tally.count:,} toys failed even when retried. "
            "Those within 1σ of the data count as beyond it, and the error includes them."
        )
    if not options.toys and tally.relative_error > (options.precision or DEFAULT_PRECISION):
        notes.append(f"{tally.count:,} toys give p only to {error:.1%}. For more, use {remedy}.")
    tail = hunt.tail(math.log(tally.mean) + (log_unit or 0.0), error)
    return Estimate(tail, diagnostics, tuple(notes))
