"""Write the simulated example analyses: ``python data/make.py [DIRECTORY]``.

The ROOT files are seeded, so their contents are the same on every run.
"""

from __future__ import annotations

import sys
from pathlib import Path

import awkward as ak
import hist
import numpy as np
import uproot

from hepinfer.numerics.arrays import Array

SEED = 20

HISTOGRAMS = """\
# A simulated search for a resonance at 700 GeV. A control region fixes the top background.
version: 1
channels:
  signal_region:
    data: {file: data.root, histogram: sr/data}
    samples:
      signal: {source: {file: simulation.root, histogram: sr/signal}, factor: mu}
      top: {source: {file: simulation.root, histogram: sr/top}, factor: k_top}
      diboson: {source: {file: simulation.root, histogram: sr/diboson}}
  control_region:
    data: {file: data.root, histogram: cr/data}
    samples:
      top: {source: {file: simulation.root, histogram: cr/top}, factor: k_top}
      diboson: {source: {file: simulation.root, histogram: cr/diboson}}
systematics:
  luminosity: 2%
  jet_energy:
    up: {histogram: "{nominal}_jet_energy_up"}
    down: {histogram: "{nominal}_jet_energy_down"}
  top_generator:
    samples: top
    up: {histogram: "{nominal}_other_generator"}
    down: mirror
  diboson_rate: {samples: diboson, up: +15%, down: -10%}
groups:
  experiment: [luminosity, jet_energy]
  theory: [top_generator, diboson_rate]
poi: mu
"""

SELECTION = """\
    variable: mass
    cut: "Sum$(Muon_pt > 20 && abs(Muon_eta) < 2.4) >= 2 && Muon_charge[0] != Muon_charge[1]"
"""

NTUPLES = f"""\
# A simulated search for a dimuon resonance at 140 GeV, filled straight from ntuples.
version: 1
channels:
  dimuon:
{SELECTION}\
    label: Dimuon mass [GeV]
    bins: {{count: 20, range: [110, 190]}}
    data: {{file: "data_*.root", tree: Events}}
    samples:
      signal:
        factor: mu
        source: &simulation
          file: signal.root
          tree: Events
          weight: genWeight * muonWeight
          sum_of_weights: {{tree: Runs, branch: genEventSumw}}
          scale: 120  # cross section × luminosity
      drell_yan:
        factor: k_drell_yan
        source: {{<<: *simulation, file: drell_yan.root, scale: 5000}}
systematics:
  luminosity: {{size: 2%, samples: signal}}
  muon_efficiency:
    up: {{weight: genWeight * muonWeightUp}}
    down: {{weight: genWeight * muonWeightDown}}
  muon_scale:
    samples: signal
    up: {{replace: {{mass: mass * 1.005, Muon_pt: Muon_pt_up}}}}
    down: {{replace: {{mass: mass * 0.995, Muon_pt: Muon_pt_down}}}}
poi: mu
"""

SEARCH = f"""\
# A bump hunt in the same simulated events: the mass is unknown and the background is a shape.
version: 1
channels:
  dimuon:
{SELECTION}\
    label: Dimuon mass [GeV]
    bins: {{count: 80, range: [110, 190]}}
    data: {{file: "data_*.root", tree: Events}}
    samples:
      background: {{shape: exp_polynomial, degree: 2}}
      signal: {{shape: gaussian, mean: peak, sigma: 2, yield: mu}}
parameters:
  peak: {{range: [115, 185]}}
poi: mu
search_over: peak
"""

# Expected events by region and process, and the slopes of the backgrounds in GeV.
YIELDS = {"sr": {"signal": 60, "top": 1400, "diboson": 400}, "cr": {"top": 6000, "diboson": 300}}
SLOPES = {"top": 190.0, "diboson": 300.0}
EDGES = {
    "sr": [300, 360, 420, 480, 540, 600, 660, 720, 780, 860, 1000, 1200],
    "cr": [300, 400, 500, 650, 850, 1200],
}


def masses(rng: np.random.Generator, process: str, size: int) -> Array:
    """Reconstructed masses in GeV, reaching a little below the first bin."""
    if process == "signal":
        return rng.normal(700, 45, size)
    return 280 + rng.exponential(SLOPES[process], size)


def filled(region: str, values: Array, weights: Array | None = None) -> hist.Hist:
    """A histogram of the selected events, which are those inside the bins."""
    axis = hist.axis.Variable(EDGES[region], label="Mass [GeV]", flow=False)
    return hist.Hist(axis, storage=hist.storage.Weight()).fill(values, weight=weights)


def write_histograms(directory: Path, rng: np.random.Generator) -> None:
    """A signal and a control region, with data drawn at μ = 1 and 10% more top than simulated."""
    truth = {"signal": 1.0, "top": 1.1, "diboson": 1.0}
    with (
        uproot.recreate(directory / "simulation.root") as simulation,
        uproot.recreate(directory / "data.root") as data,
    ):
        for region, processes in YIELDS.items():
            observed = []
            for process, expected in processes.items():
                size = max(20 * expected, 10_000)
                mass = masses(rng, process, size)
                weight = rng.normal(1, 0.2, size) * expected / size
                name = f"{region}/{process}"
                simulation[name] = filled(region, mass, weight)
                simulation[f"{name}_jet_energy_up"] = filled(region, mass * 1.015, weight)
                simulation[f"{name}_jet_energy_down"] = filled(region, mass * 0.985, weight)
                if process == "top":
                    harder = weight * (mass / 450) ** (0.15 if region == "sr" else 0.1)
                    simulation[f"{name}_other_generator"] = filled(region, mass, harder)
                observed.append(masses(rng, process, rng.poisson(truth[process] * expected)))
            data[f"{region}/data"] = filled(region, np.concatenate(observed))
    (directory / "analysis.yaml").write_text(HISTOGRAMS, encoding="utf-8")


def coarse(values: Array) -> Array:
    """Single precision with the low bits cleared, which keeps the files small."""
    return values.astype(np.float16).astype(np.float32)


def dimuons(rng: np.random.Generator, signal: int, background: int) -> dict[str, ak.Array]:
    """Events with one to four muons, hardest first, and the mass of the leading pair."""
    mass = np.concatenate([rng.normal(140, 2, signal), 105 + rng.exponential(35, background)])
    rng.shuffle(mass)
    counts = rng.choice([1, 2, 3, 4], len(mass), p=[0.05, 0.75, 0.15, 0.05])
    rank = np.concatenate([np.arange(count) for count in counts])
    pt = np.repeat(mass, counts) * rng.uniform(0.35, 0.6, len(rank)) * 0.7**rank
    charge = np.repeat(rng.choice([-1, 1], len(mass)), counts) * (-1) ** rank
    charge[rng.random(len(rank)) < 0.02] *= -1
    muons = {
        "pt": ak.sort(ak.unflatten(coarse(pt), counts), ascending=False),
        "eta": ak.unflatten(coarse(rng.normal(0, 1.2, len(rank))), counts),
        "charge": ak.unflatten(charge.astype(np.int8), counts),
    }
    return {"Muon": ak.zip(muons), "mass": ak.Array(mass.astype(np.float32))}


def write_trees(path: Path, **trees: dict[str, ak.Array]) -> None:
    """TTrees laid out as in NanoAOD: ``nMuon``, ``Muon_pt`` and so on."""
    with uproot.recreate(path, compression=uproot.ZLIB(9)) as file:
        for name, branches in trees.items():
            file.mktree(name, {key: array.type.content for key, array in branches.items()})
            file[name].extend(branches)


def write_simulation(path: Path, events: dict[str, ak.Array], rng: np.random.Generator) -> None:
    """Add generator weights, some negative, and a muon efficiency that is less known at high pT."""
    generator = np.where(rng.random(len(events["mass"])) < 0.05, -1, 1).astype(np.float32)
    error = 0.01 + 0.0002 * ak.to_numpy(events["Muon"].pt[:, 0])
    weights = {
        "genWeight": generator,
        "muonWeight": coarse(np.ones_like(error)),
        "muonWeightUp": coarse(1 + error),
        "muonWeightDown": coarse(1 - error),
    }
    runs = {"genEventSumw": ak.Array([float(generator.sum())])}
    write_trees(path, Events=events | {k: ak.Array(v) for k, v in weights.items()}, Runs=runs)


def write_ntuples(directory: Path, rng: np.random.Generator) -> None:
    """Two data-taking periods with a signal at μ = 1, and the simulation of both processes."""
    for period, share in (("A", 0.4), ("B", 0.6)):
        events = dimuons(rng, rng.poisson(120 * share), rng.poisson(5200 * share))
        write_trees(directory / f"data_{period}.root", Events=events)
    signal = dimuons(rng, 3000, 0)
    for name, shift in (("pt_up", 1.005), ("pt_down", 0.995)):
        signal["Muon"] = ak.with_field(signal["Muon"], signal["Muon"].pt * np.float32(shift), name)
    write_simulation(directory / "signal.root", signal, rng)
    write_simulation(directory / "drell_yan.root", dimuons(rng, 0, 20_000), rng)
    (directory / "analysis.yaml").write_text(NTUPLES, encoding="utf-8")
    (directory / "search.yaml").write_text(SEARCH, encoding="utf-8")


def main(directory: Path) -> None:
    """Write every example under ``directory``."""
    writers = {"histograms": write_histograms, "ntuples": write_ntuples}
    for (name, write), rng in zip(
        writers.items(), np.random.default_rng(SEED).spawn(2), strict=True
    ):
        (directory / name).mkdir(parents=True, exist_ok=True)
        write(directory / name, rng)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
