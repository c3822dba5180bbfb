"""Writes root_densities.json, the values of RooFit's densities and of ROOT's functions.

Run it with a Python that has ROOT. Parameters are random, and listed in the order of our slots.
"""

import json
from pathlib import Path

import numpy as np
import ROOT

SPAN = (1.0, 11.0)
MEAN = (4, 7)
WIDTH = (0.5, 1.2)
TAIL = [(0.6, 2.2), (1.3, 8)]
HYPATIA = "Hypatia2(x,{2},{3},{4},{1},{0},{5},{6},{7},{8})"
# Each shape with RooFit's spelling of it, and the ranges of its arguments.
DENSITIES = [
    ("gaussian", "Gaussian(x,{0},{1})", [MEAN, WIDTH]),
    ("two_width_gaussian", "BifurGauss(x,{0},{1},{2})", [MEAN, WIDTH, WIDTH]),
    ("crystal_ball", "CBShape(x,{0},{1},{2},{3})", [MEAN, WIDTH, *TAIL]),
    ("crystal_ball", "CBShape(x,{0},{1},{2},{3})", [MEAN, WIDTH, (-2, -0.5), TAIL[1]]),
    ("double_crystal_ball", "CrystalBall(x,{0},{1},{2},{3},{4},{5})", [MEAN, WIDTH, *TAIL, *TAIL]),
    (
        "two_width_crystal_ball",
        "CrystalBall(x,{0},{1},{2},{3},{4},{5},{6})",
        [MEAN, WIDTH, WIDTH, *TAIL, *TAIL],
    ),
    ("breit_wigner", "BreitWigner(x,{0},{1})", [MEAN, WIDTH]),
    ("voigt", "Voigtian(x,{0},{2},{1})", [MEAN, WIDTH, WIDTH]),
    ("johnson", "Johnson(x,{0},{1},{2},{3})", [MEAN, WIDTH, (-1, 1), (0.7, 2)]),
    ("landau", "Landau(x,{0},{1})", [(3, 4), (0.3, 0.8)]),
    ("novosibirsk", "Novosibirsk(x,{0},{1},{2})", [MEAN, WIDTH, (0.05, 0.4)]),
    ("novosibirsk", "Novosibirsk(x,{0},{1},{2})", [MEAN, WIDTH, (-0.4, -0.05)]),
    ("bukin", "BukinPdf(x,{0},{1},{2},{3},{4})", [MEAN, WIDTH, (-0.4, 0.4), *[(-0.2, 0.02)] * 2]),
    ("hypatia", HYPATIA, [MEAN, WIDTH, (-4, 3), (0.01, 5), (-0.1, 0.1), *TAIL, *TAIL]),
    ("hypatia", HYPATIA, [MEAN, WIDTH, (-4, -1), (0, 0), (-0.1, 0.1), *TAIL, *TAIL]),
    ("exponential", "Exponential(x,{0})", [(-0.5, 0.2)]),
    ("argus", "ArgusBG(x,{0},{1},{2})", [(9, 12), (-12, 4), (0.4, 1.5)]),
    ("threshold", "DstD0BG(x,{0},{1},{2},{3})", [(0.8, 2), (0.5, 3), (-1, 1), (-0.2, 0.3)]),
    ("chebyshev", "Chebychev(x,{{{0},{1},{2}}})", [(-0.3, 0.3)] * 3),
    ("polynomial", "Polynomial(x,{{{0},{1},{2}}})", [(-0.05, 0.3), (0, 0.05), (0, 0.01)]),
    ("uniform", "Uniform(x)", []),
    ("log_normal", "Lognormal(x,{0},expr('exp(@0)',{1}))", [MEAN, (0.2, 0.8)]),
    ("gamma", "Gamma(x,{0},{1},{2})", [(1.2, 5), (0.5, 2), (-1, 1)]),
]
FAMILIES = {
    "normal": "a,b,c",
    "gaussian": "a",
    "cauchy": "a,b,c",
    "breitwigner": "a,b,c",
    "tdistribution": "a,b,c",
    "exponential": "a,b,c",
    "landau": "a,b,c",
    "gamma": "a,b,d,c",
    "chisquared": "a,b,c",
    "beta": "c,b,d",
    "lognormal": "a,d,b,c",
}
FORMULAS = [
    *(
        f"ROOT::Math::{name}_{kind}({arguments})"
        for name, arguments in FAMILIES.items()
        for kind in ("pdf", "cdf", "cdf_c")
    ),
    *(
        f"ROOT::Math::crystalball_{k}({s}a,{t}d,b,c,c)"
        for k in ("function", "pdf")
        for s in "+-"
        for t in "+-"
    ),
    *(f"ROOT::Math::{name}(b,a)" for name in ("inc_gamma", "inc_gamma_c", "cyl_neumann")),
    *(f"ROOT::Math::cyl_bessel_{kind}(b,a)" for kind in "ijk"),
    *(f"TMath::Bessel{kind}{order}(a)" for kind in "IJKY" for order in (0, 1)),
    *(f"TMath::Bessel{kind}(3,a)" for kind in "IK"),
    *(f"TMath::{name}(a,b,c)" for name in ("Landau", "CauchyDist", "BreitWignerRelativistic")),
    *(f"TMath::{name}(a,b,c,d)" for name in ("GammaDist", "LogNormal")),
    *("TMath::Landau(100*a,b,c,1)", "TMath::LandauI(a)", "TMath::Voigt(a,b,c,5)"),
    *("TMath::Student(a,b)", "TMath::StudentI(a,4)"),
]


def values(pdf, x, places):
    found = []
    for place in places:
        x.setVal(place)
        found.append(pdf.getVal())
    return found


def density(name, spelling, ranges, rng):
    arguments = [round(rng.uniform(*each), 3) for each in ranges]
    space = ROOT.RooWorkspace()
    x = space.factory(f"x[{SPAN[0]},{SPAN[1]}]")
    for i, value in enumerate(arguments):
        space.factory(f"p{i}[{value}]")
    names = [f"p{i}" for i in range(len(arguments))]
    pdf = space.factory(spelling.format(*names).replace("(", "::f(", 1))
    places = np.linspace(1.3, 10.6, 9).round(2).tolist()
    return {"shape": name, "arguments": arguments, "x": places, "values": values(pdf, x, places)}


def tabulated(rng):
    x = ROOT.RooRealVar("x", "", *SPAN)
    places = np.linspace(1.1, 10.9, 15).round(2).tolist()
    events = (1 + 10 * rng.beta(1.2, 2.5, 120)).round(2)
    data = ROOT.RooDataSet.from_numpy({"x": events}, [x])
    found = {"x": places, "events": events.tolist(), "edges": [1.0, 2.0, 3.5, 4.0, 7.0, 11.0]}
    mirrors = {"none": "NoMirror", "low": "MirrorLeft", "high": "MirrorRight", "both": "MirrorBoth"}
    for ours, theirs in mirrors.items():
        pdf = ROOT.RooKeysPdf("k", "", x, data, getattr(ROOT.RooKeysPdf, theirs), 1.3)
        found[ours] = values(pdf, x, places)
    x.setBinning(ROOT.RooBinning(5, np.array(found["edges"])))
    histogram = ROOT.RooDataHist("h", "", [x])
    for i, count in enumerate(np.histogram(events, found["edges"])[0]):
        histogram.set(i, float(count), 0.0)
    for order, name in enumerate(("step", "interpolated")):
        found[name] = values(ROOT.RooHistPdf("p", "", [x], histogram, order), x, places)
    return found


def formulas():
    ROOT.gSystem.Load("libMathMore")
    point = {"a": 2.3, "b": 1.7, "c": 0.4, "d": 1.2}
    declared = "".join(f"double {name} = {value};" for name, value in point.items())
    body = f"{declared} return {{{','.join(FORMULAS)}}};"
    ROOT.gInterpreter.Declare(
        '#include "Math/DistFunc.h"\n#include "Math/SpecFunc.h"\n'
        f"std::vector<double> formulas() {{ {body} }}"
    )
    return {"point": point, "values": dict(zip(FORMULAS, ROOT.formulas(), strict=True))}


if __name__ == "__main__":
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    rng = np.random.default_rng(1)
    answers = {
        "root": ROOT.__version__,
        "densities": [density(*each, rng) for each in DENSITIES for _ in range(3)],
        "tabulated": tabulated(rng),
        "formulas": formulas(),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(answers) + "\n")
