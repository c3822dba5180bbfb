"""Writes RooFit's ranged fit of a sample to roofit_sidebands.json. Run it with PyROOT."""

import json
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).with_suffix(".json")
SPAN = (100.0, 160.0)  # two decay lengths
WINDOW = (120.0, 130.0)  # it holds the whole peak


def sample():
    """A falling spectrum with a peak in the window, the same with every version of NumPy."""
    shares = (np.arange(1, 2001) * (np.sqrt(5) - 1) / 2) ** 2 % 1
    background = SPAN[0] - 30 * np.log1p(-shares * (1 - np.exp(-2)))
    return np.concatenate([background, np.linspace(123, 127, 200)])


def main():
    import ROOT

    x = ROOT.RooRealVar("x", "x", *SPAN)
    x.setRange("low", SPAN[0], WINDOW[0])
    x.setRange("high", WINDOW[1], SPAN[1])
    slope = ROOT.RooRealVar("slope", "slope", -0.03, -1, 1)
    size = ROOT.RooRealVar("size", "size", 2000, 0, 1e5)
    shape = ROOT.RooExponential("shape", "shape", x, slope)
    model = ROOT.RooAddPdf("model", "model", [shape], [size])
    data = ROOT.RooDataSet.from_numpy({"x": sample()}, [x])
    model.fitTo(data, Range="low,high", Strategy=2, PrintLevel=-1)
    found = {"B": [size.getVal(), size.getError()], "k": [slope.getVal(), slope.getError()]}
    REFERENCE.write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
