"""Writes ``root_weights.json`` with RooStats::SPlot and RooFit's AsymptoticError. It needs ROOT."""

import json
from pathlib import Path

import numpy as np


def events():
    """Masses and times. NumPy keeps the stream of this generator the same in every version."""
    rng = np.random.RandomState(1)
    m = np.append(rng.normal(0.5, 0.08, 1000), -np.log(1 - rng.rand(3000) * (1 - np.exp(-1))))
    t = np.append(rng.exponential(1.5, 1000), rng.exponential(0.7, 3000))
    return {"m": m[t < 10], "t": t[t < 10]}


def main():
    import ROOT

    space = ROOT.RooWorkspace()
    space.factory("Gaussian::peak(m[0,1], mean[0.5,0,1], sigma[0.08,0.01,1])")
    space.factory("SUM::mass(s[1000,0,1e4]*peak, b[3000,0,1e4]*Exponential(m, k[-1,-5,5]))")
    space.factory("Exponential::decay(t[0,10], expr('-1/lifetime', lifetime[1.5,0.1,10]))")
    space.factory("ExtendPdf::time(decay, n[1000,0,1e4])")
    data = ROOT.RooDataSet.from_numpy(events(), [space["m"], space["t"]])
    space["mass"].fitTo(data, PrintLevel=-1, Strategy=2)
    for name in ("mean", "sigma", "k"):
        space[name].setConstant()
    splot = ROOT.RooStats.SPlot("splot", "", data, space["mass"], [space["s"], space["b"]])
    weights = np.array([splot.GetSWeight(i, "s") for i in range(data.numEntries())])
    columns = {"t": events()["t"], "w": weights}
    weighted = ROOT.RooDataSet.from_numpy(columns, [space["t"]], weight_name="w")
    space["time"].fitTo(weighted, AsymptoticError=True, PrintLevel=-1, Strategy=2)
    found = {name: [space[name].getVal(), space[name].getError()] for name in ("lifetime", "n")}
    found |= {"sweights": weights[::100].round(6).tolist(), "version": ROOT.__version__}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
