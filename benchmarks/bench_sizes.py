"""Time and memory of every verb on every kind of model, at usual size and ten times that."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import uproot

import synthetic
from harness import HEPINFER, process

PATIENCE = 60
METHOD = (
    "Each cell is one run of the command with default options on a seeded synthetic model: "
    "the whole process, in brackets the answer alone (a first call from Python), "
    f"and peak memory. Runs are stopped after {PATIENCE} s."
)
BINNED = [
    "fit",
    "limit",
    "limit --method bayes",
    "significance",
    "interval",
    "scan",
    "yields",
    "gof",
]
BINNED += ["sample", "evidence --prior uniform:0:1000"]
SPECTRUM = """
channels:
  spectrum:
    %s
    samples:
      background: {shape: exp_polynomial, degree: 2}
      signal: {shape: gaussian, mean: mass, sigma: 1.5, yield: mu}
parameters: {mass: {range: [105, 195]}}
poi: mu
search_over: mass
"""
REGRESSION = """
regression:
  data: {file: rows.root, tree: rows}
  response: {column: passed, distribution: bernoulli}
  features: [x0, x1, x2, x3]
poi: x0
"""


@dataclass(frozen=True)
class Timing:
    model: str
    size: str
    verb: str
    process: float = 0.0
    answer: float = 0.0
    peak_mb: float = 0.0
    outcome: str = ""


def templates(folder, *size):
    (folder / "model.json").write_text(json.dumps(synthetic.workspace(*size)))
    return [folder / "model.json"]


def spectrum(folder, events, bins=None):
    rng = np.random.default_rng(1)
    masses = np.append(100 + rng.exponential(45, events), rng.normal(140, 1.5, int(events**0.5)))
    with uproot.recreate(folder / "spectrum.root") as file:
        if bins:
            file["mass"] = np.histogram(masses, bins, (100, 200))
        else:
            file.mktree("events", {"m": masses})
    binned = "data: {file: spectrum.root, histogram: mass}"
    unbinned = (
        "data: {file: spectrum.root}\n    variable: m\n    unbinned: true\n    range: [100, 200]"
    )
    (folder / "spectrum.yaml").write_text(SPECTRUM % (binned if bins else unbinned))
    return [folder / "spectrum.yaml"]


def regression(folder, count):
    rng = np.random.default_rng(2)
    columns = {f"x{i}": rng.normal(size=count) for i in range(4)}
    passed = rng.random(count) < 1 / (1 + np.exp(-0.3 * sum(columns.values())))
    with uproot.recreate(folder / "rows.root") as file:
        file.mktree("rows", columns | {"passed": passed})
    (folder / "regression.yaml").write_text(REGRESSION)
    return [folder / "regression.yaml"]


def counting(folder, n):
    return ["--observed", n, "--control", 3 * n - 4, "--tau", 3]


def cases():
    searches = ["fit", "search", "limit --mass 140", "significance --mass 140", "sample"]
    searches += ["evidence --prior uniform:0:1000", "yields", "gof"]
    for n in (10, 100):
        yield (
            "Counting with a control region",
            f"{n} events",
            counting,
            (n,),
            [*BINNED, "predict", "coverage", "compare"],
        )
    for size, label in (
        ((4, 10, 20, 20), "40 bins, 61 parameters"),
        ((10, 40, 200), "400 bins, 601 parameters"),
    ):
        yield "Templates", label, templates, size, [*BINNED, "impacts", "predict"]
    large = [
        "fit",
        "limit --method asymptotic",
        "significance --method asymptotic",
        "interval --method profile",
    ]
    yield (
        "Large templates",
        "100 channels, 2,800 bins, 3,001 parameters",
        templates,
        (100, 28, 200),
        large,
    )
    yield (
        "Large templates",
        "100 channels, 10,000 bins, 2,996 shared parameters",
        templates,
        (100, 100, 3000, 60, False),
        large,
    )
    for bins in (100, 1000):
        yield "Binned shapes", f"{bins:,} bins", spectrum, (100_000, bins), searches
    for events in (1000, 10_000):
        yield "Unbinned shapes", f"{events:,} events", spectrum, (events,), searches
    for count in (10_000, 100_000):
        yield (
            "Logistic regression",
            f"{count:,} rows",
            regression,
            (count,),
            [
                "fit",
                "interval",
                "scan",
                "sample",
                "predict --at x0=1 --at x1=0 --at x2=0 --at x3=0",
            ],
        )


def rows(quick):
    for model, size, make, arguments, verbs in cases():
        with tempfile.TemporaryDirectory() as scratch:
            source = make(Path(scratch), *arguments)
            for verb in verbs[:1] if quick else verbs:
                try:
                    # A cache of its own keeps a stopped run from being resumed by the next.
                    command = ["timeout", PATIENCE, *HEPINFER, *verb.split(), *source, "--json"]
                    ran = process(command, HEPINFER_CACHE=scratch)
                    yield Timing(
                        model, size, verb, ran.seconds, json.loads(ran.out)["seconds"], ran.peak_mb
                    )
                except subprocess.CalledProcessError as error:
                    stopped = error.returncode == 124
                    yield Timing(
                        model, size, verb, outcome=f"over {PATIENCE} s" if stopped else "refused"
                    )


if __name__ == "__main__":
    for row in rows(quick="--quick" in sys.argv):
        print(row, flush=True)
