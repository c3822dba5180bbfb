"""The fit of bench_shapes_2d.py in a peer: python peer_shapes_2d.py RooFit|zfit EVENTS.npz"""

import json
import sys
import time

import numpy as np


def starts(count):
    """Each parameter's start and range."""
    return {
        "ns": (count / 4, 0, count),
        "nb": (3 * count / 4, 0, 2 * count),
        "mean": (124.5, 118, 132),
        "sigma": (2.3, 0.5, 6),
        "ks": (-0.5, -3, -0.1),
        "k": (-0.02, -0.2, 0.1),
        "kb": (-1.5, -5, -0.1),
    }


def roofit(columns):
    import ROOT

    w = ROOT.RooWorkspace()
    for name, (start, low, high) in starts(len(columns["m"])).items():
        w.factory(f"{name}[{start}, {low}, {high}]")
    w.factory("PROD::s(Gaussian::sm(m[100, 160], mean, sigma), Exponential::st(t[0, 8], ks))")
    w.factory("PROD::b(Exponential::bm(m, k), Exponential::bt(t, kb))")
    w.factory("SUM::model(ns * s, nb * b)")
    data = ROOT.RooDataSet.from_numpy(columns, [w["m"], w["t"]])
    began = time.process_time()
    w["model"].fitTo(data, EvalBackend="cpu", PrintLevel=-1, Offset=True)
    return time.process_time() - began, w["ns"].getVal()


def zfit_fit(columns):
    import zfit

    given = starts(len(columns["m"]))
    p = {name: zfit.Parameter(f"{name}_{len(columns['m'])}", *given[name]) for name in given}
    m = zfit.Space("m", 100, 160)
    t = zfit.Space("t", 0, 8)
    signal = [zfit.pdf.Gauss(p["mean"], p["sigma"], m), zfit.pdf.Exponential(p["ks"], t)]
    rest = [zfit.pdf.Exponential(p["k"], m), zfit.pdf.Exponential(p["kb"], t)]
    parts = [
        zfit.pdf.ProductPDF(signal, extended=p["ns"]),
        zfit.pdf.ProductPDF(rest, extended=p["nb"]),
    ]
    data = zfit.Data.from_numpy(m * t, np.column_stack([columns["m"], columns["t"]]))
    loss = zfit.loss.ExtendedUnbinnedNLL(zfit.pdf.SumPDF(parts), data)
    loss.value_gradient()  # builds the graphs
    loss.value()
    began = time.process_time()
    result = zfit.minimize.Minuit(gradient="zfit").minimize(loss)
    result.hesse(method="minuit_hesse")
    return time.process_time() - began, float(result.params[p["ns"]]["value"])


if __name__ == "__main__":
    columns = dict(np.load(sys.argv[2]))
    if sys.argv[1] == "RooFit":
        roofit({name: column[::10].copy() for name, column in columns.items()})  # warms it up
    seconds, signal = (roofit if sys.argv[1] == "RooFit" else zfit_fit)(columns)
    print("RESULT", json.dumps({"seconds": seconds, "ns": signal}))
