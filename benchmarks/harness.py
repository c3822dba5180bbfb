"""What every benchmark uses. A module ``bench_TOPIC.py`` has ``rows(quick) -> Iterator[Row]``."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REAL = ROOT.parent / "shared" / "data"
HEPINFER = [sys.executable, "-m", "hepinfer"]


@dataclass(frozen=True)
class Row:
    """One piece of work done by hepinfer and by a peer, in seconds.

    ``target`` is the least wanted ratio of the peer's time to ours. ``agrees`` says whether the
    two answers matched. ``method`` says how it was measured, and names any extrapolation.
    """

    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None
    agrees: bool
    method: str
    peak_mb: float | None = None


@dataclass(frozen=True)
class Process:
    seconds: float
    peak_mb: float
    out: str


def best_time(function, repeats=3):
    """The shortest of several runs, and the last value."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - began)
    return min(times), value


def process(arguments, repeats=1, **environment):
    """Wall time, peak memory and output of the quickest of several whole processes."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as out:
            began = time.perf_counter()
            child = subprocess.Popen(
                list(map(str, arguments)), stdout=out, env=os.environ | environment
            )
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - began
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                raise subprocess.CalledProcessError(child.returncode, child.args)
            out.seek(0)
            runs.append(Process(seconds, usage.ru_maxrss / 1024, out.read()))
    return min(runs, key=lambda run: run.seconds)


def main(rows):
    """Run one benchmark by itself; ``--quick`` only checks that it works."""
    for row in rows(quick="--quick" in sys.argv):
        print(f"{row.theirs / row.ours:10.3g}x", row, flush=True)
