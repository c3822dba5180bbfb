"""What every benchmark uses. A module ``bench_TOPIC.py`` has ``rows(quick) -> Iterator[Row]``."""

import os
import subprocess
import sys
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


# A child's peak memory starts from its parent's, so a small process stands in between.
_STOPWATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(f"\\n{time.perf_counter() - began} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
sys.exit(status)
"""


def process(arguments, repeats=1, **environment):
    """Wall time, peak memory and output of the quickest of several whole processes."""
    runs, command = [], [sys.executable, "-S", "-c", _STOPWATCH, *map(str, arguments)]
    for _ in range(repeats):
        printed = subprocess.check_output(command, text=True, env=os.environ | environment)
        out, _, usage = printed.rstrip().rpartition("\n")
        seconds, kilobytes = map(float, usage.split())
        runs.append(Process(seconds, kilobytes / 1024, out))
    return min(runs, key=lambda run: run.seconds)


def main(rows):
    """Run one benchmark by itself; ``--quick`` only checks that it works."""
    for row in rows(quick="--quick" in sys.argv):
        print(f"{row.theirs / row.ours:10.3g}x", row, flush=True)
