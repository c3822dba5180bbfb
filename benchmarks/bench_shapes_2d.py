"""Unbinned fits in mass and decay time, beside RooFit's CPU back end and zfit.

A peer runs in the Python that ROOFIT_PYTHON or ZFIT_PYTHON names, by default this one, and has no
row if it is not installed there.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from harness import Row, main

PEER = Path(__file__).with_name("peer_shapes_2d.py")


def events(count):
    rng = np.random.default_rng(1)

    def falling(slope, low, high, size):
        return low + np.log1p(rng.random(size) * np.expm1(slope * (high - low))) / slope

    signal = count // 5
    rest = count - signal
    m = np.append(rng.normal(125, 2, signal), falling(-0.03, 100, 160, rest))
    return {"m": m, "t": np.append(falling(-0.65, 0, 8, signal), falling(-1.8, 0, 8, rest))}


def analysis(columns):
    def sample(mass, size):
        time = {"shape": "exponential", "variable": "t"}
        return {"shape": "product", "yield": size, "parts": {"mass": mass, "time": time}}

    samples = {
        "signal": sample({"shape": "gaussian"}, "ns"),
        "background": sample({"shape": "exponential"}, "nb"),
    }
    variables = {"m": {"range": [100, 160]}, "t": {"range": [0, 8]}}
    channel = {"unbinned": True, "variables": variables, "data": {"events": columns}}
    return {"channels": {"c": channel | {"samples": samples}}, "poi": "ns"}


def rows(quick):
    import hepinfer
    from hepinfer.fitting.minimise import minimise

    hepinfer.fit(analysis(events(1000)))  # loads the kernels
    for count in (3000,) if quick else (3000, 1_000_000):
        columns = events(count)
        began = time.process_time()
        model = hepinfer.load(analysis(columns))
        signal = hepinfer.fit(model).parameters["ns"]
        whole = time.process_time() - began
        began = time.process_time()
        # The peers' start values.
        start = {"ns": count / 4, "nb": 3 * count / 4, "c_signal_mass_mean": 124.5}
        start |= {"c_signal_mass_sigma": 2.3, "c_signal_time_slope": -0.5}
        start |= {"c_background_mass_slope": -0.02, "c_background_time_slope": -1.5}
        model.hessian(minimise(model, start=model.point(start)).x)
        local = time.process_time() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        for peer, found in peers(columns):
            agrees = abs(found["ns"] - signal.value) < 0.1 * signal.error
            target = 5 if count > 3000 else None
            method = (
                "CPU time of start values, the global search and errors, against one warm local "
                "fit with errors from given starts; the yields agree to 0.1σ."
            )
            work = f"Mass × time, {count:,} events"
            yield Row(
                f"{work}: load and fit", peer, whole, found["seconds"], target, agrees, method, peak
            )
            if count == 3000:
                method = "CPU time of one warm local fit with errors, from the same starts."
                yield Row(f"{work}: local fit", peer, local, found["seconds"], 1, agrees, method)


def peers(columns):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.npz"
        np.savez(path, **columns)
        for name in ("RooFit", "zfit"):
            python = os.environ.get(f"{name.upper()}_PYTHON", sys.executable)
            ran = subprocess.run([python, PEER, name, path], capture_output=True, text=True)
            if "RESULT" in ran.stdout:
                yield name, json.loads(ran.stdout.partition("RESULT")[2].splitlines()[0])


if __name__ == "__main__":
    main(rows)
