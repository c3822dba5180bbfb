"""Calibrates the choice between asymptotic formulae and toys.

On a grid of models, the default limit and Z and the asymptotic ones are set against toys of high
precision. It takes about four minutes of one core; give family names to run only those.
"""

import math
import sys

import numpy as np

import hepinfer

BACKGROUNDS = (0.01, 3, 10, 30, 60, 100, 1000)
SHAPES = {"signal": np.array([0.1, 0.3, 0.6]), "background": np.array([0.6, 0.3, 0.1])}


def normsys(name, hi, lo):
    return {"name": name, "type": "normsys", "data": {"hi": hi, "lo": lo}}


def histosys(name, hi, lo):
    return {"name": name, "type": "histosys", "data": {"hi_data": [*hi], "lo_data": [*lo]}}


def shapesys(errors):
    return {"name": "control", "type": "shapesys", "data": [*errors]}


def one_sided(b):
    size = 1 + 0.4 / math.sqrt(b.sum() + 10)
    return [normsys(f"x{i}", size, size) for i in range(6)]


def shape_and_rate(b):
    tilt = np.array([-0.05, 0.05, 0.15])
    statistics = {"name": "mc", "type": "staterror", "data": [*(0.05 * b)]}
    return [normsys("rate", 1.1, 0.9), histosys("tilt", b * (1 + tilt), b * (1 - tilt)), statistics]


# Number of bins, the signal's modifiers, and the background's as a function of its counts.
FAMILIES = {
    "one bin": (1, [], lambda b: []),
    "three bins": (3, [], lambda b: []),
    "gaussian 10%": (1, [], lambda b: [histosys("x", 1.1 * b, 0.9 * b)]),
    "gaussian 30%": (1, [], lambda b: [histosys("x", 1.3 * b, 0.7 * b)]),
    "log-normal 30%": (1, [], lambda b: [normsys("x", 1.3, 1 / 1.3)]),
    "log-normal 100%": (1, [], lambda b: [normsys("x", 2, 0.5)]),
    "control region": (1, [], lambda b: [shapesys(np.sqrt(b))]),
    "efficiency 10%": (1, [normsys("e", 1.1, 0.9)], lambda b: [normsys("x", 1.05, 0.95)]),
    "efficiency 30%": (1, [normsys("e", 1.3, 0.7)], lambda b: []),
    "shape, rate, MC": (3, [normsys("e", 1.05, 0.95)], shape_and_rate),
    "six one-sided": (3, [], one_sided),
}


def model(family, total, sigmas, rng):
    """Data with a signal, or a deficit, of about ``sigmas`` standard deviations."""
    bins, on_signal, on_background = FAMILIES[family]
    s, b = (SHAPES[name] if bins == 3 else np.ones(1) for name in SHAPES)
    b = total * b
    samples = [
        {
            "name": "s",
            "data": [*s],
            "modifiers": [{"name": "mu", "type": "normfactor"}, *on_signal],
        },
        {"name": "b", "data": [*b], "modifiers": on_background(b)},
    ]
    samples[0]["modifiers"][0]["data"] = None
    workspace = {
        "channels": [{"name": "c", "samples": samples}],
        "observations": [{"name": "c", "data": [*b]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    width = hepinfer.limit(workspace, method="asymptotic", expected=False).limit / 2
    mean = np.maximum(b + sigmas * width * s, 0)
    workspace["observations"][0]["data"] = np.floor(mean + rng.random(bins)).tolist()
    return hepinfer.load(workspace)


def cases(families):
    """Per case: the question, the default's method and events, and two departures from toys."""
    for family in families:
        rng = np.random.default_rng(1)
        for total in BACKGROUNDS:
            for sigmas in (-1.5, 0, 2):
                m = model(family, total, sigmas, rng)
                default, formula, truth = (
                    hepinfer.limit(m, expected=False, **options)
                    for options in (
                        {},
                        {"method": "asymptotic"},
                        {"method": "toys", "precision": 0.005, "seed": 1},
                    )
                )
                off = [100 * (found.limit / truth.limit - 1) for found in (default, formula)]
                yield family, total, sigmas, "limit", default, off
            for sigmas in (2, 5):
                m = model(family, total, sigmas, rng)
                default, formula = (
                    hepinfer.significance(m, method=k) for k in (None, "asymptotic")
                )
                if formula.z > 0.1:
                    truth = hepinfer.significance(m, method="toys", precision=0.02, seed=1)
                    off = [found.z - truth.z for found in (default, formula)]
                    yield family, total, sigmas, "Z", default, off


def main():
    groups = {}
    for family, total, sigmas, question, default, off in cases(sys.argv[1:] or FAMILIES):
        events = default.diagnostics.get("effective_events", math.nan)
        print(
            f"{family:16} b={total:<5} {sigmas:+4}σ {question:5} {default.method:10} "
            f"events {events:8.3g}  default {off[0]:+7.3f}  asymptotic {off[1]:+7.3f}",
            flush=True,
        )
        why = "few events" if events < 50 else "nonlinear" if default.method == "toys" else ""
        groups.setdefault((question, default.method, why), []).append(off)
    print("\nLargest departure from toys (limits in %): default, and the asymptotic formula")
    for key, offs in sorted(groups.items()):
        print(*key, f"({len(offs)} cases):", np.round(np.abs(offs).max(axis=0), 3))


if __name__ == "__main__":
    main()
