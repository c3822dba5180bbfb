"""The coverage of the default limits and intervals, and the size of the default significance.

For a count over a measured background it is summed over the count and the measurement, for every
true signal on a fine grid. For larger models it comes from toys. The whole takes about an hour
of one core. Give names to run only those: a family, or one count such as gaussian:0.01:0.1.
"""

import itertools
import math
import sys

import numpy as np
from frequentist_defaults import normsys
from scipy import stats

import hepinfer
from hepinfer.model.data import Data

BACKGROUNDS = (0.01, 0.5, 3, 30)
RELATIVE_ERRORS = (0.001, 0.1, 0.25, 0.5)
LEVELS = (0.6827, 0.9)
# The answers are computed at these σ of the measurement, and interpolated between them.
NODES = np.array([-3.5, -2, -1, 0, 1, 2, 3.5])
FEW_CONTROLS = 5  # a control count of a lower mean is answered at each of its values
BISECTIONS = 4  # where a lower end leaves 0, which interpolation would misplace
TOYS = 400


def count_model(kind, b, relative):
    if kind == "control":
        return hepinfer.load(observed=1, control=relative**-2, tau=relative**-2 / b)
    return hepinfer.load(observed=1, background=b, background_error=relative * b, constraint=kind)


def measurements(kind, b, relative):
    """The measurements to answer at, and all that are summed over with their probabilities."""
    if kind == "control":
        control = stats.poisson(relative**-2)
        values = np.arange(control.ppf(1e-6), control.isf(1e-6) + 1)
        nodes = np.unique(control.ppf(stats.norm.cdf(NODES)))
        if control.mean() < FEW_CONTROLS:
            nodes = np.arange(nodes[-1] + 1)
        return nodes, values, control.pmf(values)
    z = np.linspace(-4.5, 4.5, 451)
    centre, width = (b, relative * b) if kind == "gaussian" else (0, 1)
    weights = stats.norm.pdf(z)
    return centre + width * NODES, centre + width * z, weights / weights.sum()


def answers(model, seed=0, precision=0.03):
    """The ends of the 95% limit and of each interval, and Z."""
    options = {"precision": precision, "seed": seed, "workers": 1}
    ends = [0, hepinfer.limit(model, expected=False, **options).limit]
    for cl in LEVELS:
        found = hepinfer.interval(model, cl=cl, **options)
        ends += [found.low, found.high]
    return [*ends, hepinfer.significance(model, **{**options, "precision": 0.1}).z]


def tabulated(model, n, nodes, whole):
    """The measurements at which the count ``n`` was answered, and the answers."""
    found = {}
    for _ in range(BISECTIONS + 1):
        for node in set(nodes) - set(found):
            found[node] = answers(model.with_data(Data((np.array([[n]]),), np.array([[node]]))))
        places = np.array(sorted(found))
        table = np.array([found[place] for place in places])
        leaves_zero = np.diff(table[:, :-1:2] > 0, axis=0).any(axis=1)
        middles = (places[:-1] + places[1:])[leaves_zero] / 2
        nodes = np.round(middles) if whole else middles
    return places, table


def summed(kind, b, relative):
    """The least coverage of each question, and how often 2σ and 3σ occur over how often due."""
    model = count_model(kind, b, relative)
    signals = np.linspace(0, 6 + 1.5 * math.sqrt(b), 300)
    counts = np.arange(stats.poisson.ppf(1e-4, b), stats.poisson.isf(1e-4, b + signals[-1]) + 1)
    nodes, values, weights = measurements(kind, b, relative)
    covered = np.zeros((3, len(signals)))
    size = np.zeros(2)
    for n in counts:
        places, table = tabulated(model, n, nodes, whole=kind == "control")
        *ends, z = (np.interp(values, places, column) for column in table.T)
        for row, low, high in zip(covered, ends[::2], ends[1::2], strict=True):
            inside = (low[:, None] <= signals) & (signals <= high[:, None])
            row += stats.poisson.pmf(n, b + signals) * (weights @ inside)
        size += stats.poisson.pmf(n, b) * (weights @ (z[:, None] >= [2, 3]))
    return *covered.min(axis=1), *size / stats.norm.sf([2, 3])


def workspace(channels):
    """``channels`` holds, by name, the yields and modifiers of the signal and the background."""
    mu = {"name": "mu", "type": "normfactor", "data": None}
    return {
        "channels": [
            {
                "name": name,
                "samples": [
                    {"name": "s", "data": s, "modifiers": [mu, *on_signal]},
                    {"name": "b", "data": b, "modifiers": on_background},
                ],
            }
            for name, (s, on_signal, b, on_background) in channels.items()
        ],
        "observations": [{"name": name, "data": entry[2]} for name, entry in channels.items()],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


FREE = [{"name": "k", "type": "normfactor", "data": None}]
RATE = [normsys("rate", 1.1, 0.9)]
# Each true signal is just below a limit that breaking the ties would lower past it.
LARGER = {
    "efficiency": ({"a": ([1.0], [normsys("e", 1.1, 0.9)], [0.05], RATE)}, 4.5),
    "two-bins": ({"a": ([0.7, 0.3], [], [0.02, 0.2], RATE)}, 4.3),
    "control-channel": ({"a": ([1.0], [], [0.3], FREE), "b": ([0.0], [], [100.0], FREE)}, 4.3),
}


def sampled(channels, signal):
    """The coverage of each question at one true signal."""
    model = hepinfer.load(workspace(channels))
    toys = model.simulate(model.point({"mu": signal}), np.random.default_rng(1), TOYS)
    found = [answers(model.with_data(toys.take([k])), seed=k) for k in range(TOYS)]
    ends = np.array(found)[:, :-1]
    return np.mean((ends[:, ::2] <= signal) & (signal <= ends[:, 1::2]), axis=0)


def main():
    print("Coverage of the 95% limit and the 68% and 90% intervals; size at 2σ and 3σ over nominal")
    for name in sys.argv[1:] or ["gaussian", "lognormal", "control", *LARGER]:
        family, *given = name.split(":")
        if family in LARGER:
            print(family, *(f"{value:.3f}" for value in sampled(*LARGER[family])), flush=True)
            continue
        counts = [map(float, given)] if given else itertools.product(BACKGROUNDS, RELATIVE_ERRORS)
        for b, relative in counts:
            figures = (f"{value:.3f}" for value in summed(family, b, relative))
            print(f"{family:10} b={b:<5} ±{relative:<6.1%}", *figures, flush=True)


if __name__ == "__main__":
    main()
