"""Write the simulated mass and lifetime fit: ``python data/make_decay.py [DIRECTORY]``.

The ROOT file is seeded, so its contents are the same on every run.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import uproot

from hepinfer.numerics.arrays import Array

SEED = 8
LIFETIME = 1.52  # ps

ANALYSES = {
    "mass": """\
# The mass of simulated B candidates. The tail of the peak comes from weighted simulation.
version: 1
channels:
  mass:
    label: Candidate mass [GeV]
    variable: mass
    unbinned: true
    range: [5.0, 5.6]
    data: {file: decay.root, tree: candidates}
    samples:
      signal:
        shape: crystal_ball
        mean: peak
        sigma: width
        alpha: alpha
        n: n
        yield: signal_events
        yield_in_range: true
        simulation: {file: decay.root, tree: simulation, weight: weight}
        free_in_data: [peak, width]
      background: {shape: exponential, slope: slope, yield: background_events}
poi: signal_events
""",
    "lifetime": """\
# The decay time of the signal alone, with the sWeights of the mass fit. Its lifetime is 1.52 ps.
version: 1
channels:
  time:
    label: Decay time [ps]
    variable: time
    unbinned: true
    range: [0, 10]
    data:
      file: decay.root
      tree: candidates
      weight: {sweights: mass.yaml, sample: signal}
    samples:
      signal: {shape: exponential, slope: -1 / lifetime, yield: decays}
parameters:
  lifetime: {start: 1, range: [0.1, 10]}
poi: lifetime
""",
}


def peak(rng: np.random.Generator, size: int, mean: float, sigma: float) -> Array:
    """Masses from a Crystal Ball with alpha = 1.4 and n = 3."""
    t = np.linspace(-60, 8, 100_001)
    tail = np.exp(-(1.4**2) / 2) * (1 - 1.4 / 3 * (np.minimum(t, -1.4) + 1.4)) ** -3.0
    running = np.cumsum(np.where(t < -1.4, tail, np.exp(-(t**2) / 2)))
    return mean + sigma * np.interp(rng.random(size), running / running[-1], t)


def main(directory: Path) -> None:
    """Write the ntuples and the analysis files into ``directory``."""
    rng = np.random.default_rng(SEED)
    mass = np.append(peak(rng, 4000, 5.279, 0.022), 5.0 + rng.exponential(0.5, 12_000))
    time = np.append(rng.exponential(LIFETIME, 4000), rng.exponential(0.6, 12_000))
    order = rng.permutation(len(mass))
    trees = {
        "candidates": {"mass": mass[order], "time": time[order]},
        "simulation": {
            "mass": peak(rng, 10_000, 5.280, 0.020),
            "weight": rng.gamma(4, 0.25, 10_000),
        },
    }
    folder = directory / "decay"
    folder.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(folder / "decay.root") as file:
        for name, columns in trees.items():
            file.mktree(name, dict.fromkeys(columns, np.float32)).extend(columns)
    for name, text in ANALYSES.items():
        (folder / f"{name}.yaml").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
