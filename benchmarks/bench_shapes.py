"""Warm fits of a zoo of shapes, beside RooFit. It needs ROOT on the path."""

import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import hepinfer
import zoo
from harness import REAL, Row, main
from hepinfer.fitting.minimise import minimise

WORKSPACES = REAL / "roofit" / "zoo.root"
ANSWERS = REAL.parent / "answers" / "roofit.json"
QUICK = ("gaussian", "formula", "categories_3", "binned")
# MIGRAD's default in RooFit, as an estimated distance to the minimum in −ln L.
TOLERANCE = 1e-3
# In σ. The stored best fits are only as close as that tolerance of MIGRAD's leaves them.
SAME_FIT = 0.01
# In −2 ln L, as the answers state.
SAME_RISE = 0.01
SAME_RISE_OF_FFT = 0.05  # RooFit only samples a convolution
METHOD = (
    "A model of RooFit's `zoo.root`, written as an analysis file (`benchmarks/zoo.py`). Least CPU "
    "time of one minimisation from the workspace's start values to 10⁻³ in −ln L, with the "
    "likelihood built beforehand and no errors; RooFit has MIGRAD at strategy 0 and the faster of "
    "its `cpu` and `legacy` back ends. Agreement: differences of −2 ln L, and the best fit of "
    "`fit` both with and without start values."
)
METHOD_IN_BINS = (
    "As above, but RooFit takes the density at the centre of each bin, and hepinfer integrates it, "
    "which moves the best fit by 0.02σ. Agreement is checked with the counts as events at "
    "the centres."
)


def roofit_seconds(folder, repeats):
    """RooFit's time for each model. It also writes their data into ``folder``."""
    macro = f'{Path(__file__).with_name("peer_zoo.C")}("{WORKSPACES}", "{folder}", {repeats})'
    printed = subprocess.check_output(["root", "-l", "-b", "-q", macro], text=True, timeout=110)
    found = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    return {each["model"]: min(each["cpu"], each["legacy"]) for each in found}


def our_seconds(model, start, repeats):
    times = []
    for _ in range(1 + repeats):  # the first run plans what it needs
        began = time.process_time()
        minimise(model, start=start, tolerance=TOLERANCE).checked("the fit")
        times.append(time.process_time() - began)
    return min(times)


def at_centres(model):
    """A binned model with its counts as events at the centres of their bins."""
    (channel,) = model.spec.channels
    (observable,) = channel.observables
    centres = (observable.edges[1:] + observable.edges[:-1]) / 2
    events = replace(
        channel,
        observables=(replace(observable, edges=None),),
        observed=centres[:, None],
        multiplicities=channel.observed,
    )
    return hepinfer.Model(replace(model.spec, channels=(events,)))


def agrees(model, answer, same_rise):
    fitted = {name: each.value for name, each in hepinfer.fit(model).parameters.items()}
    pulls = [(fitted[name] - best) / answer["hesse"][name] for name, best in answer["best"].items()]
    points = np.array([model.point(point["at"]) for point in answer["points"]])
    rises = [point["twice_nll_above_best"] for point in answer["points"]]
    offsets = -2 * model.log_likelihood(points) - rises
    return bool(np.abs(pulls).max() < SAME_FIT and np.ptp(offsets) < same_rise)


def target(name, theirs):
    if name in ("categories_24", "fft"):
        return 20
    return 5 if theirs > 3e-3 else 1


def row(name, folder, theirs, answer, repeats):
    file = zoo.analysis(name, folder)
    model = hepinfer.load(file)
    starts = {key: entry.get("start", 0.0) for key, entry in file["parameters"].items()}
    ours = our_seconds(model, model.point(starts), repeats)
    checked = [model, hepinfer.load(zoo.without_starts(file))]
    is_binned = name == "binned"
    if is_binned:
        checked = [at_centres(each) for each in checked]
    same_rise = SAME_RISE_OF_FFT if name == "fft" else SAME_RISE
    same = all(agrees(each, answer, same_rise) for each in checked)
    method = METHOD_IN_BINS if is_binned else METHOD
    return Row(f"`{name}`", "RooFit", ours, theirs, target(name, theirs), same, method)


def rows(quick):
    if not (shutil.which("root") and WORKSPACES.exists()):
        return
    repeats = 1 if quick else 5
    answers = {case["file"]: case for case in json.loads(ANSWERS.read_text())["cases"]}
    with tempfile.TemporaryDirectory() as folder:
        for name, theirs in roofit_seconds(folder, repeats).items():
            if name in QUICK or not quick:
                yield row(name, Path(folder), theirs, answers[f"zoo.root:{name}"], repeats)


if __name__ == "__main__":
    main(rows)
