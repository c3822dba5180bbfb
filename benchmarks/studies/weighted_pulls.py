"""Pulls of fits to weighted events: ``python benchmarks/studies/weighted_pulls.py STUDY [SEEDS]``.

``weighted`` has efficiency weights with 15% negative ones, and also tests intervals and `gof`.
``sweights`` fits a lifetime with the weights of a mass fit, named as such and as a plain column.
``signal`` tests `significance` and `limit` without a signal, and ``limit`` with one.
``simulation`` takes a width from simulated events.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from scipy import stats

import hepinfer

SLOPE = -0.5
LIFETIME = 1.5
EVENTS = 2000
SIGNAL = 150


def channel(variable: str, span: tuple[float, float], data: Any, **samples: Any) -> dict[str, Any]:
    """An analysis with one unbinned channel."""
    section = {"variable": variable, "unbinned": True, "range": span, "data": data}
    return {"channels": {variable: {**section, "samples": samples}}}


def falling(rng: np.random.Generator, mean: float, length: float, end: float) -> Any:
    """A Poisson number of exponentially distributed values below ``end``."""
    return stats.truncexpon.rvs(
        end / length, scale=length, size=rng.poisson(mean), random_state=rng
    )


def weighted_events(rng: np.random.Generator) -> dict[str, Any]:
    """Events whose weights add up to an exponential of `SLOPE` with `EVENTS` events."""
    x = falling(rng, EVENTS, -1 / SLOPE, 6)
    efficiency = 0.9 - 0.1 * x
    kept = rng.random(len(x)) < efficiency
    signs = np.where(rng.random(len(x)) < 0.15, -1, 1) / 0.7
    return {"events": {"x": x[kept], "w": (signs / efficiency)[kept]}, "weight": "w"}


def weighted(rng: np.random.Generator) -> dict[str, float]:
    """The pulls of one weighted fit, whether its interval covers, and its goodness of fit."""
    shape = {"shape": "exponential", "slope": "k", "yield": "n"}
    model = hepinfer.load(channel("x", (0, 6), weighted_events(rng), all=shape), poi="k")
    found = hepinfer.fit(model).parameters
    interval = hepinfer.interval(model)
    return {
        "slope": (found["k"].value - SLOPE) / found["k"].error,
        "yield": (found["n"].value - EVENTS) / found["n"].error,
        "68% interval covers": interval.low < SLOPE < interval.high,
        "gof p < 0.1": hepinfer.gof(model).p < 0.1,
    }


def candidates(rng: np.random.Generator) -> dict[str, Any]:
    """A wide peak over a background with another lifetime."""
    signal = falling(rng, EVENTS / 2, LIFETIME, 10)
    background = falling(rng, 1.5 * EVENTS, 0.7, 10)
    masses = stats.truncexpon.rvs(1.0, size=len(background), random_state=rng)
    masses = np.append(rng.normal(0.5, 0.08, len(signal)), masses)
    return {"m": masses, "t": np.append(signal, background)}


def mass_fit(events: dict[str, Any]) -> dict[str, Any]:
    """The analysis of the masses of `candidates`."""
    signal = {"shape": "gaussian", "yield": "signal_events"}
    return channel("m", (0, 1), {"events": events}, signal=signal, rest={"shape": "exponential"})


def lifetime_fit(events: dict[str, Any], weight: Any) -> dict[str, Any]:
    """The analysis of their times, with this ``weight``."""
    shape = {"shape": "exponential", "slope": "-1 / lifetime", "yield": "n"}
    analysis = channel("t", (0, 10), {"events": events, "weight": weight}, signal=shape)
    return analysis | {"parameters": {"lifetime": {"start": 1, "range": [0.1, 10]}}}


def sweights(rng: np.random.Generator) -> dict[str, float]:
    """The pulls of one lifetime fit, with and without the errors of the weights."""
    events = candidates(rng)
    first = hepinfer.load(mass_fit(events))
    with_column = events | {"w": hepinfer.sweights(first).weights["signal"]}
    pulls = {}
    for name, weight in (("named fit", {"sweights": first, "sample": "signal"}), ("column", "w")):
        fit = hepinfer.fit(lifetime_fit(with_column, weight))
        found = fit.parameters
        pulls[f"lifetime, {name}"] = (found["lifetime"].value - LIFETIME) / found["lifetime"].error
        pulls[f"yield, {name}"] = (found["n"].value - EVENTS / 2) / found["n"].error
    return pulls


def signal(rng: np.random.Generator) -> dict[str, float]:
    """The signed Z of an absent peak, and whether the limit is below its expected median."""
    peak = {"shape": "gaussian", "mean": 2, "sigma": 0.3, "yield": "mu"}
    analysis = channel("x", (0, 6), weighted_events(rng), rest={"shape": "exponential"}, peak=peak)
    model = hepinfer.load(analysis)
    limit = hepinfer.limit(model)
    return {
        "signed Z": hepinfer.significance(model, signed=True).z,
        "limit within the 1σ band": limit.expected[1] < limit.limit < limit.expected[3],
    }


def limit(rng: np.random.Generator) -> dict[str, float]:
    """Whether the limit covers a signal of several standard errors."""
    x = np.append(falling(rng, 1500, -1 / SLOPE, 6), rng.normal(2, 0.3, rng.poisson(SIGNAL)))
    data = {"events": {"x": x, "w": rng.exponential(1, len(x))}, "weight": "w"}
    peak = {"shape": "gaussian", "mean": 2, "sigma": 0.3, "yield": "mu"}
    analysis = channel("x", (0, 6), data, rest={"shape": "exponential"}, peak=peak)
    return {"95% limit covers": hepinfer.limit(analysis, expected=False).limit > SIGNAL}


def simulation(rng: np.random.Generator) -> dict[str, float]:
    """The pulls of a peak whose width is mostly known from a small weighted simulation."""
    simulated = {"m": rng.normal(0.45, 0.08, 600), "w": rng.gamma(2, 1e-3, 600)}
    analysis = mass_fit(candidates(rng))
    analysis["channels"]["m"]["samples"]["signal"] |= {
        "mean": "mean",
        "sigma": "width",
        "simulation": {"events": simulated, "weight": "w"},
        "free_in_data": "mean",
    }
    found = hepinfer.fit(analysis).parameters
    truths = {"width": 0.08, "mean": 0.5, "signal_events": EVENTS / 2}
    return {name: (found[name].value - true) / found[name].error for name, true in truths.items()}


STUDIES = {study.__name__: study for study in (weighted, sweights, signal, limit, simulation)}


def run(study: str, seeds: int) -> dict[str, Any]:
    """Each quantity of a ``study`` for so many ``seeds``. Refusals are printed and left out."""
    rows = []
    for seed in range(seeds):
        try:
            rows.append(STUDIES[study](np.random.default_rng(seed)))
        except hepinfer.HepinferError as error:
            print(f"seed {seed}: {error}")
    return {name: np.array([row[name] for row in rows], dtype=float) for name in rows[0]}


if __name__ == "__main__":
    for name, values in run(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 200).items():
        print(f"{name:28} mean {values.mean():6.3f}  width {values.std():.3f}  of {len(values)}")
