"""Writes root_composed.json, RooFit's composed densities at random parameters, and efficiency.root.

Run it with a Python that has ROOT. Each density is given as a sample of an analysis file.
"""

import json
from pathlib import Path

import numpy as np
import ROOT

SPAN = (-4.0, 10.0)
PLACES = np.linspace(-1.7, 8.3, 11).round(2).tolist()
RANGES = {
    "m": (2, 4),
    "s": (0.4, 0.7),
    "w": (1.0, 1.6),
    "b": (-0.2, 0.2),
    "f": (0.3, 0.6),
    "g": (0.1, 0.3),
    "k": (-0.4, -0.1),
    "a": (0.8, 1.8),
    "n": (3, 6),
    "tau": (1, 2),
    "dg": (0.1, 0.5),
    "dm": (0.5, 4),
}
SHARED = [
    "Gaussian::core(x,m,s)",
    "Gaussian::wide(x,m,w)",
    "Exponential::fall(x,k)",
    "GaussModel::narrow(x,b,s)",
    "GaussModel::broad(x,0,w)",
    "AddModel::both({narrow,broad},{f})",
    "TruthModel::truth(x)",
]
CORE = {"shape": "gaussian", "mean": "m", "sigma": "s"}
WIDE = {"shape": "gaussian", "mean": "m", "sigma": "w"}
FALL = {"shape": "exponential", "slope": "k"}
THREE = {"a": {**CORE, "fraction": "f"}, "b": {**FALL, "fraction": "g"}, "c": WIDE}
NARROW = {"shape": "gaussian", "mean": "b", "sigma": "s"}
BOTH = {"a": {**NARROW, "fraction": "f"}, "b": {"shape": "gaussian", "sigma": "w"}}
RESOLUTIONS = {
    "truth": {},
    "narrow": {"parts": {"r": NARROW}},
    "both": {"parts": {"r": {"shape": "sum", "parts": BOTH}}},
}
SIDES = {"single": "SingleSided", "flipped": "Flipped", "double": "DoubleSided"}
MIXING = {"delta_gamma": "dg", "delta_m": "dm", "sinh": "g", "cos": "f", "sin": "k"}
BALL = {"shape": "crystal_ball", "mean": "b", "sigma": "s", "alpha": "a", "n": "n"}


def resonance(mass, width):
    """The real and imaginary parts of a relativistic amplitude, as formulas."""
    below = f"(({mass}^2-x^2)^2+({mass}*{width})^2)"
    return f"({mass}*{width}*({mass}^2-x^2)/{below})", f"(({mass}*{width})^2/{below})"


def interference():
    re1, im1 = resonance("m", "s")
    re2, im2 = resonance("n", "w")
    real = f"{re1}+f*(cos(dm)*{re2}-sin(dm)*{im2})+g*cos(a)"
    imaginary = f"{im1}+f*(sin(dm)*{re2}+cos(dm)*{im2})+g*sin(a)"
    relativistic = {"shape": "relativistic_breit_wigner"}
    parts = {
        "one": {**relativistic, "mean": "m", "width": "s"},
        "two": {**relativistic, "mean": "n", "width": "w", "magnitude": "f", "phase": "dm"},
        "flat": {"shape": "uniform", "magnitude": "g", "phase": "a"},
    }
    spelling = f"EXPR::p('({real})^2+({imaginary})^2',x,m,s,n,w,f,g,dm,a)"
    return spelling, {"shape": "interference", "parts": parts}


CASES = {
    "sum": ("SUM::p(f*core,g*fall,wide)", {"shape": "sum", "parts": THREE}),
    "recursive": (
        "RSUM::p(f*core,g*fall,wide)",
        {"shape": "sum", "parts": THREE, "recursive": True},
    ),
    "product": (
        "EffProd::p(SUM::q(f*core,g*fall,wide),expr::e('0.5+0.4*tanh(x-a)',x,a))",
        {
            "shape": "product",
            "parts": {
                "a": {"shape": "sum", "parts": THREE},
                "b": {"shape": "formula", "formula": "0.5+0.4*tanh(x-a)"},
            },
        },
    ),
    "amplitudes": (
        "ASUM::p(g*expr::u('x*x',x),expr::v('exp(k*x)',x,k))",
        {
            "shape": "amplitudes",
            "parts": {
                "a": {"shape": "formula", "formula": "x*x", "coefficient": "g"},
                "b": {"shape": "formula", "formula": "exp(k*x)"},
            },
        },
    ),
    "convolution": (
        "FCONV::p(x,BreitWigner::u(x,m,w),CBShape::v(x,b,s,a,n))",
        {
            "shape": "convolution",
            "parts": {"a": {"shape": "breit_wigner", "mean": "m", "width": "w"}, "b": BALL},
        },
    ),
    "interference": interference(),
}
for resolution, parts in RESOLUTIONS.items():
    for sides, theirs in SIDES.items():
        sample = {"shape": "decay", "lifetime": "tau", "sides": sides, **parts}
        CASES[f"decay {resolution} {sides}"] = (f"Decay::p(x,tau,{resolution},{theirs})", sample)
        spelling = f"BDecay::p(x,tau,dg,1,g,f,k,dm,{resolution},{theirs})"
        CASES[f"mixing {resolution} {sides}"] = (spelling, sample | MIXING)


def case(name, rng):
    spelling, sample = CASES[name]
    values = {key: round(rng.uniform(*ends), 3) for key, ends in RANGES.items()}
    space = ROOT.RooWorkspace()
    # The transform wraps around, so it gets a range in which the tails have died away.
    low, high = (-400, 400) if name == "convolution" else SPAN
    x = space.factory(f"x[{low},{high}]")
    x.setBins(2**18, "cache")
    for key, value in values.items():
        space.factory(f"{key}[{value}]")
    for each in SHARED:
        space.factory(each)
    pdf = space.factory(spelling)
    observables = ROOT.RooArgSet(x)
    found = []
    for place in PLACES:
        x.setVal(place)
        found.append(pdf.getVal(observables))
    return {"name": name, "sample": sample, "parameters": values, "values": found}


def write_efficiency(path, rng):
    efficiency = ROOT.TEfficiency("trigger", "", 5, 0.0, 10.0)
    for x in rng.uniform(0, 10, 2000):
        efficiency.Fill(bool(rng.random() < 0.2 + 0.07 * x), x)
    with ROOT.TFile(str(path), "RECREATE") as file:
        file.WriteObject(efficiency, "trigger")
        file.WriteObject(efficiency.GetCopyPassedHisto(), "passed")
        file.WriteObject(efficiency.GetCopyTotalHisto(), "total")
    return [efficiency.GetEfficiency(i + 1) for i in range(5)]


if __name__ == "__main__":
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    rng = np.random.default_rng(1)
    answers = {
        "root": ROOT.__version__,
        "range": SPAN,
        "x": PLACES,
        "cases": [case(name, rng) for name in CASES],
        "efficiencies": write_efficiency(Path(__file__).with_name("efficiency.root"), rng),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(answers) + "\n")
