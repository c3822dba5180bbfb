"""Write the simulated bump hunts: ``python data/make_spectra.py [DIRECTORY]``.

The ROOT file is seeded, so its contents are the same on every run.
"""

from __future__ import annotations

import sys
from pathlib import Path

import hist
import numpy as np
import uproot

from hepinfer.numerics.arrays import Array

SEED = 4

ANALYSES = {
    "diphoton": """\
# A simulated narrow peak at 127 GeV on a falling background, with scale and resolution errors.
version: 1
channels:
  diphoton:
    label: Diphoton mass [GeV]
    data: {file: spectra.root, histogram: diphoton}
    samples:
      background: {shape: exp_polynomial, degree: 2}
      signal:
        shape: gaussian
        mean: mass * scale
        sigma: 0.013 * mass * resolution
        yield: mu
        systematics: {luminosity: 3%}
parameters:
  mass: {range: [110, 150]}
  scale: {gaussian: {mean: 1, sigma: 0.003}}
  resolution: {gaussian: {mean: 1, sigma: 0.08}, range: [0.5, 1.5]}
poi: mu
search_over: mass
""",
    "rare": """\
# A few dozen simulated events, fitted one by one, with a signal at 38 GeV.
version: 1
channels:
  rare:
    variable: mass
    label: Mass [GeV]
    unbinned: true
    range: [10, 60]
    data: {file: spectra.root, tree: rare}
    samples:
      background: {shape: exponential}
      signal: {shape: gaussian, mean: mass, sigma: 1.2, yield: mu}
parameters:
  mass: {range: [15, 55]}
poi: mu
search_over: mass
""",
    "widths": """\
# A simulated resonance at 2.4 TeV, of unknown mass and width.
version: 1
channels:
  dijet:
    label: Dijet mass [GeV]
    data: {file: spectra.root, histogram: dijet}
    samples:
      background: {shape: dijet, energy: 13000}
      signal: {shape: gaussian, mean: mass, sigma: width * mass, yield: mu}
parameters:
  mass: {range: [1500, 3500]}
  width: {range: [0.02, 0.08]}
poi: mu
search_over: [mass, width]
""",
    "templates": """\
# The diphoton spectrum again, with the signal interpolated between simulated masses.
version: 1
channels:
  diphoton:
    label: Diphoton mass [GeV]
    data: {file: spectra.root, histogram: diphoton}
    samples:
      background: {shape: exp_polynomial, degree: 2}
      signal:
        templates:
          110: spectra.root:signal_110
          130: spectra.root:signal_130
          150: spectra.root:signal_150
        factor: mu
poi: mu
search_over: mass
""",
}


def falling(rng: np.random.Generator, edges: Array, density: Array, events: int) -> Array:
    """Values from a density that is given at closely spaced ``edges``."""
    running = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return np.interp(rng.random(rng.poisson(events)), running / running[-1], edges)


def main(directory: Path) -> None:
    """Write the examples under ``directory``."""
    rng, folder = np.random.default_rng(SEED), directory / "spectra"
    folder.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(folder / "spectra.root") as file:
        x, bins = np.linspace(100, 160, 2001), np.linspace(100, 160, 61)
        background = falling(rng, x, np.exp(-0.03 * x + 5e-5 * (x - 130) ** 2), 30_000)
        file["diphoton"] = np.histogram(np.append(background, rng.normal(127, 1.65, 230)), bins)
        for mass in (110, 130, 150):
            template = hist.Hist.new.Variable(bins).Weight()
            template.fill(rng.normal(mass, 0.013 * mass, 200_000), weight=1 / 2000)
            file[f"signal_{mass}"] = template

        x = np.linspace(10, 60, 2001)
        rare = np.append(falling(rng, x, np.exp(-x / 14), 35), rng.normal(38, 1.2, 7))
        file.mktree("rare", {"mass": "float64"}).extend({"mass": rng.permutation(rare)})

        x = np.linspace(1200, 4200, 2001)
        background = falling(rng, x, (1 - x / 13000) ** 9 / x**4.5, 200_000)
        values = np.append(background, rng.normal(2400, 110, 380))
        file["dijet"] = np.histogram(values, np.geomspace(1200, 4200, 61))
    for name, text in ANALYSES.items():
        (folder / f"{name}.yaml").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
