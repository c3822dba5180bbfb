"""Filling 40 histograms from 5 million events, against uproot's bare read and RDataFrame."""

import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import uproot

from harness import Row, best_time, main, process
from hepinfer.inputs.filling import MOST_WORKERS, Request, fill
from hepinfer.inputs.ntuple import Ntuple

CORES = min(os.cpu_count(), MOST_WORKERS)
BINS, BASKET = 50, 100_000
# Each text is valid both for TTree::Draw and as C++.
CUTS = ["nJet >= 2 && met > 30 && abs(eta) < 2.4", "nJet < 2 && pt1 > 25 && trigger"]
VARIABLES = {"mass": (0, 400), "met": (0, 200), "pt1 + pt2": (0, 300), "abs(eta)": (0, 3)}
WEIGHTS = ["weight", *(f"weight * {factor}" for factor in ("puUp", "puDown", "sfUp", "sfDown"))]
HISTOGRAMS = list(itertools.product(CUTS, VARIABLES, WEIGHTS))

RDATAFRAME = """
void rdataframe() {{
  {threads}
  TStopwatch watch;
  ROOT::RDF::RNode events = ROOT::RDataFrame("Events", "{path}");
  {defines}
  std::vector<ROOT::RDF::RResultPtr<TH1D>> histograms;
  {bookings}
  histograms[0].GetValue();
  printf("[%g", watch.RealTime());
  for (auto& h : histograms)
    for (int i = 1; i <= {bins}; i++) printf(",%.17g", h->GetBinContent(i));
  printf("]\\n");
}}
"""


def write_events(path, events):
    rng = np.random.default_rng(1)
    with uproot.recreate(path, compression=uproot.ZLIB(1)) as file:
        for basket in range(events // BASKET):
            scales = {"mass": 100, "met": 50, "pt1": 50, "pt2": 30}
            floats = {name: rng.exponential(scale, BASKET) for name, scale in scales.items()}
            floats |= {"eta": rng.normal(0, 1.5, BASKET), "weight": rng.normal(1, 0.5, BASKET)}
            floats |= {text.split()[-1]: rng.normal(1, 0.05, BASKET) for text in WEIGHTS[1:]}
            columns = {name: values.astype("f4") for name, values in floats.items()}
            columns["nJet"] = rng.poisson(2, BASKET).astype("i4")
            columns["trigger"] = rng.random(BASKET) < 0.8
            if not basket:
                file.mktree("Events", {name: values.dtype for name, values in columns.items()})
            file["Events"].extend(columns)


def ours(files, workers):
    ntuple = Ntuple.of(files, "Events")
    requests = [
        Request(ntuple, variable, np.linspace(*VARIABLES[variable], BINS + 1), cut, weight)
        for cut, variable, weight in HISTOGRAMS
    ]
    return np.array([h.values for h in fill(requests, cache=False, workers=workers)])


def bare_read(path, workers):
    with ThreadPoolExecutor(workers) as pool, uproot.open(path, array_cache=None) as file:
        threads = {"decompression_executor": pool} if workers > 1 else {}
        return file["Events"].arrays(library="np", **threads)


def agrees_with_numpy(filled, events):
    """The first histogram, from the arrays of the bare read."""
    passed = (
        (events["nJet"] >= 2) & (events["met"] > 30) & (np.abs(events["eta"], dtype=float) < 2.4)
    )
    mass, weight = (events[name][passed].astype(float) for name in ("mass", "weight"))
    return np.allclose(filled[0], np.histogram(mass, BINS, (0, 400), weights=weight)[0], rtol=1e-4)


def rdataframe(path, workers):
    columns = {text: f"column{number}" for number, text in enumerate([*VARIABLES, *WEIGHTS])}
    bookings = [f'auto cut{number} = events.Filter("{cut}");' for number, cut in enumerate(CUTS)]
    bookings += [
        f'histograms.push_back(cut{CUTS.index(cut)}.Histo1D({{"", "", {BINS}, 0., '
        f'{VARIABLES[variable][1]}.}}, "{columns[variable]}", "{columns[weight]}"));'
        for cut, variable, weight in HISTOGRAMS
    ]
    macro = path.with_name("rdataframe.C")
    macro.write_text(
        RDATAFRAME.format(
            threads=f"ROOT::EnableImplicitMT({workers});" if workers > 1 else "",
            path=path,
            defines="\n".join(f'events = events.Define("{n}", "{t}");' for t, n in columns.items()),
            bookings="\n".join(bookings),
            bins=BINS,
        )
    )
    seconds, *values = json.loads(process(["root", "-l", "-b", "-q", macro]).out.splitlines()[-1])
    return seconds, np.reshape(values, (-1, BINS))


def in_own_process(files):
    """Seconds, the sum of all bins, and peak memory."""
    run = process([sys.executable, __file__, "--fill", *files])
    seconds, total, peak = json.loads(run.out)
    return seconds, total, peak or run.peak_mb


def own_peak_mb():
    # Linux starts a child's ru_maxrss at the peak of its parent, but not this figure.
    status = Path("/proc/self/status")
    return status.exists() and int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024


def rows(quick):
    events, repeats = (200_000, 1) if quick else (5_000_000, 3)
    work = f"40 histograms from {events / 1e6:g} million events"
    setting = (
        "12 zlib branches; 2 cuts × 4 variables × 5 weights; cache off; without start-up; "
        "hepinfer inflates with libdeflate, and the peers as they do by default"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.root")
        write_events(path, events)
        ours(path, 1)
        once, total, peak = in_own_process([path])
        for workers in sorted({1, CORES}):
            label = f"{work}, {workers} core{'s' * (workers > 1)}"
            seconds, filled = best_time(lambda n=workers: ours(path, n), repeats)
            read, arrays = best_time(lambda n=workers: bare_read(path, n), repeats)
            agrees = agrees_with_numpy(filled, arrays)
            yield Row(label, "uproot's bare read", seconds, read, 1 / 1.3, agrees, setting, peak)
            if shutil.which("root"):
                theirs, values = rdataframe(path, workers)
                # C++ adds and multiplies floats in single precision, and TTree::Draw in double.
                agrees = np.allclose(filled, values, rtol=1e-3, atol=5)
                method = f"{setting}; RDataFrame's time includes compiling the expressions"
                yield Row(label, "RDataFrame", seconds, theirs, 4, agrees, method, peak)
        copies = [path.with_name(f"copy{number}.root") for number in range(10)]
        for copy in copies:
            copy.hardlink_to(path)
        seconds, tenfold, large_peak = in_own_process(copies)
        yield Row(
            f"40 histograms from {events / 1e5:g} million events",
            "hepinfer on a tenth of them, times ten",
            seconds,
            10 * once,
            None,
            bool(np.isclose(tenfold, 10 * total)),
            f"ten such files; peak memory on one is {peak:.0f} MB",
            large_peak,
        )


if __name__ == "__main__":
    if "--fill" in sys.argv:
        began = time.perf_counter()
        filled = ours(sys.argv[2:], CORES)
        print(json.dumps([time.perf_counter() - began, filled.sum(), own_peak_mb()]))
    else:
        main(rows)
