"""Calibrates the choice between asymptotic formulae and toys.

On a grid of models, the asymptotic limit and Z are set against toys, and grouped by what the
default chose. It takes a few minutes of one core; give family names to run only those.
"""

import itertools
import math
import sys

import numpy as np

import hepinfer

BACKGROUNDS = (0.01, 3, 30, 60, 200, 1000)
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
    "three bins": (3, [], lambda b: []),
    "gaussian 10%": (1, [], lambda b: [histosys("x", 1.1 * b, 0.9 * b)]),
    "gaussian 30%": (1, [], lambda b: [histosys("x", 1.3 * b, 0.7 * b)]),
    "log-normal 30%": (1, [], lambda b: [normsys("x", 1.3, 1 / 1.3)]),
    "log-normal 100%": (1, [], lambda b: [normsys("x", 2, 0.5)]),
    # The negligible efficiency keeps the default from summing over the outcomes.
    "control region": (1, [normsys("e", 1.001, 0.999)], lambda b: [shapesys(np.sqrt(b))]),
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
            "modifiers": [{"name": "mu", "type": "normfactor", "data": None}, *on_signal],
        },
        {"name": "b", "data": [*b], "modifiers": on_background(b)},
    ]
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


def took_toys(default):
    """Whether the profiled answer came from toys, whichever answer was reported."""
    return "toys" in default.diagnostics


def limit_case(m):
    """The default, and the formula's departure from toys in percent."""
    default = hepinfer.limit(m, expected=False, precision=0.01)
    if took_toys(default):
        by_toys = default.diagnostics.get("profiled_limit", default.limit)
        return default, 100 * (default.diagnostics["asymptotic_limit"] / by_toys - 1)
    by_toys = hepinfer.limit(m, method="toys", expected=False, precision=0.005)
    formula = default.diagnostics.get("profiled_limit", default.limit)
    return default, 100 * (formula / by_toys.limit - 1)


def significance_case(m):
    """The same for Z, as a difference."""
    default = hepinfer.significance(m, precision=0.05)
    z = default.diagnostics.get("profiled_z", default.z)
    if took_toys(default):
        return default, default.diagnostics["asymptotic_z"] - z
    return default, z - hepinfer.significance(m, method="toys", precision=0.03).z


CASES = [(limit_case, z) for z in (-1.5, 0, 2)] + [(significance_case, z) for z in (2, 5)]


def main():
    groups = {}
    for family in sys.argv[1:] or FAMILIES:
        rng = np.random.default_rng(1)
        for total, (case, sigmas) in itertools.product(BACKGROUNDS, CASES):
            default, off = case(model(family, total, sigmas, rng))
            events = default.diagnostics.get("effective_events")
            if events is None:  # no excess, so no choice
                continue
            why = "passed" if not took_toys(default) else "few" if events < 50 else "nonlinear"
            print(
                f"{family:16} b={total:<5} {sigmas:+4}σ {default.kind:12} {why:9} {off:+.3f}",
                flush=True,
            )
            groups.setdefault((default.kind, why), []).append(abs(off))
    print("\nDeparture of the formula from toys (limits in %): cases, median, largest")
    for key, offs in sorted(groups.items()):
        print(*key, len(offs), f"{np.median(offs):.3f} {max(offs):.3f}")


if __name__ == "__main__":
    main()
