"""Profile fits, whole-process asymptotic limits, and start-up."""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import hepinfer
from harness import HEPINFER, REAL, ROOT, Row, best_time, main, process
from hepinfer.fitting.minimise import minimise

HERE = Path(__file__).parent
FITS = ("sbottom_A", "sbottom_C", "1Lbb", "ttZ_4l", "ttbar", "compressed", "offshell")
LIMITS = ("1Lbb", "compressed", "offshell")


def workspace(name):
    return REAL / "workspaces" / f"{name}.json.gz"


def start_up():
    bare = process([sys.executable, "-c", "import uproot, iminuit"], repeats=7)
    peer = 'python -c "import uproot, iminuit"'
    counting = ["limit", "--observed", 3, "--background", 1.5]
    for work, arguments, target in (
        ("--help", ["--help"], 1),
        ("a counting limit", counting, 1 / 3),
        ("the same with an uncertain background", [*counting, "--background-error", 0.5], 1 / 3),
    ):
        ours = process([*HEPINFER, *arguments], repeats=7)
        method = "Whole process, best of 7."
        yield Row(
            f"Start-up: {work}",
            peer,
            ours.seconds,
            bare.seconds,
            target,
            True,
            method,
            ours.peak_mb,
        )


def first_run():
    """All that the main job and a search compile, in a cache of their own."""
    with tempfile.TemporaryDirectory() as cache:
        jobs = [
            ["run", ROOT / "data" / name, "-o", cache, "--no-report"]
            for name in ("histograms/analysis.yaml", "ntuples/search.yaml")
        ]
        cold, warm = (
            sum(process([*HEPINFER, *job], NUMBA_CACHE_DIR=cache).seconds for job in jobs)
            for _ in range(2)
        )
    method = (
        "`run` on the bundled histograms and on the bundled search of ntuples: "
        "the first runs less the second."
    )
    return Row("Compiling the kernels", "a budget of 30 s", cold - warm, 30, 1, True, method)


def roofit_fit(name, poi):
    """Seconds and test statistic of RooFit's fit, or None if ROOT cannot do it."""
    import pyhf.writexml

    with tempfile.TemporaryDirectory() as scratch, gzip.open(workspace(name)) as stream:
        folder = Path(scratch)
        (folder / "xml").mkdir()
        spec = json.load(stream)
        used = {m["name"] for c in spec["channels"] for s in c["samples"] for m in s["modifiers"]}
        for config in (measurement["config"] for measurement in spec["measurements"]):
            config["parameters"] = [p for p in config["parameters"] if p["name"] in used]
        top = pyhf.writexml.writexml(spec, folder / "xml", folder, "model")
        (folder / "top.xml").write_bytes(top)
        try:
            subprocess.run(
                ["hist2workspace", "top.xml"], cwd=folder, capture_output=True, timeout=100
            )
            for built in folder.rglob("*_combined_*_model.root"):
                macro = f'{HERE / "peer_roofit.C"}("{built}", "{poi}", 1.0)'
                ran = subprocess.run(
                    ["root", "-l", "-b", "-q", macro], capture_output=True, text=True, timeout=100
                )
                if "RESULT" in ran.stdout:
                    return tuple(map(float, ran.stdout.partition("RESULT")[2].split()[:2]))
        except subprocess.TimeoutExpired:
            pass
    return None


def profile_fit(name, with_root):
    import pyhf

    import peer_pyhf

    model = hepinfer.load(workspace(name))
    ours, fit = best_time(lambda: minimise(model, fix={model.poi: 1.0}), repeats=200)
    theirs, data, bounds = peer_pyhf.load(workspace(name))

    def by_pyhf():
        found = pyhf.infer.mle.fixed_poi_fit(
            1.0, data, theirs, par_bounds=bounds, return_fitted_val=True
        )
        return float(found[1])

    seconds, twice_nll = best_time(by_pyhf, repeats=4)
    work = f"Profile fit: {name} ({len(model.names)} parameters)"
    method = (
        "One warm conditional fit from the nominal start, best of several; −2 ln L agrees to 0.01."
    )
    yield Row(work, "pyhf + JAX", ours, seconds, 50, abs(2 * fit.nll[0] - twice_nll) < 0.01, method)
    if with_root and (found := roofit_fit(name, model.poi)):
        t = 2 * (fit.nll[0] - minimise(model).nll[0])
        method = (
            "The same fit of the workspace as pyhf writes it for ROOT, with MIGRAD at strategy 0; "
            "the test statistic agrees to 5%, ROOT's model being slightly different. A model "
            "that ROOT does not compile and fit in 100 s has no row."
        )
        yield Row(
            work, "RooFit codegen", ours, found[0], 50, abs(t - found[1]) < 0.05 * max(t, 1), method
        )


def whole_limit(name):
    ours = process(
        [*HEPINFER, "limit", workspace(name), "--method", "asymptotic", "--json"], repeats=3
    )
    found = json.loads(ours.out)
    bracket = (0.5 * found["expected"][0], 1.5 * max(found["limit"], found["expected"][-1]))
    theirs = process([sys.executable, HERE / "peer_pyhf.py", workspace(name), *bracket])
    limits = [[answer["limit"], *answer["expected"]] for answer in (found, json.loads(theirs.out))]
    agrees = np.allclose(*limits, rtol=5e-3)
    method = (
        "Whole process; pyhf under Brent's method to 0.1%, given a bracket; "
        "the six limits agree to 0.5%."
    )
    return Row(
        f"Asymptotic limit with bands: {name}",
        "pyhf + JAX",
        ours.seconds,
        theirs.seconds,
        10,
        agrees,
        method,
        ours.peak_mb,
    )


def rows(quick):
    yield from start_up()
    yield first_run()
    for name in FITS[:1] if quick else FITS:
        yield from profile_fit(name, with_root=shutil.which("hist2workspace") is not None)
    yield from map(whole_limit, FITS[:1] if quick else LIMITS)


if __name__ == "__main__":
    main(rows)
