"""Write the simulated trigger turn-on: ``python data/make_regression.py [DIRECTORY]``."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import uproot
from scipy.special import ndtr

SEED = 8
PROBES = 8000
PLATEAU, THRESHOLD, RESOLUTION = 0.94, 24.0, 3.0

ANALYSIS = """\
# The efficiency of a simulated muon trigger against transverse momentum.
version: 1
regression:
  data: {file: probes.root, tree: Probes, cut: "abs(eta) < 2.4"}
  response: {column: fired, distribution: bernoulli}
  mean: plateau / 2 * erfc((threshold - pt) / (sqrt(2) * resolution))
parameters:
  plateau: {start: 0.9, range: [0, 1]}
  threshold: {start: 20, range: [10, 40]}
  resolution: {start: 5, range: [0.5, 15]}
poi: threshold
questions:
  - fit
  - interval: {method: profile}
  - predict: {at: {pt: "12:60"}, cl: 0.95}
"""


def write(directory: Path) -> None:
    """The ntuple of probe muons, and its analysis file."""
    rng = np.random.default_rng(SEED)
    pt = (10 + rng.gamma(1.5, 12.0, PROBES)).astype(np.float32)
    branches = {
        "pt": pt,
        "eta": rng.uniform(-2.6, 2.6, PROBES).astype(np.float32),
        "fired": rng.random(PROBES) < PLATEAU * ndtr((pt - THRESHOLD) / RESOLUTION),
    }
    directory.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(directory / "probes.root") as file:
        file.mktree("Probes", {name: values.dtype for name, values in branches.items()})
        file["Probes"].extend(branches)
    (directory / "analysis.yaml").write_text(ANALYSIS)


if __name__ == "__main__":
    write(Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent) / "turn_on")
