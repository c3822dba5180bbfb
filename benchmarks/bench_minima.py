"""Fits that end on the floors of templates: part 4 of Combine's long exercise."""

import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HEPINFER, REAL, ROOT, Row, main, process

RELEASE = "d3012bd"  # version 0.2.0
CARD = REAL / "datacards/tutorials/longexercise/part4/200/combined.txt"
MASS = 200
# Combine stops its searches at about this distance from the answer.
COMBINE_TOLERANCE = 0.01

LIMIT = "Asymptotic limit, long exercise part 4"
INTERVAL = "Profile interval, long exercise part 4"


def ask(question, repeats, **environment):
    """The quickest of several whole processes, and its answer."""
    command = [*HEPINFER, *question, CARD, "--mass", MASS, "--json"]
    ran = process(command, repeats, **environment)
    return ran, json.loads(ran.out)


def unpack_release(folder):
    """Write the release's sources into ``folder``, and return the environment that runs them."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "src", "plugins"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    environment = {"PYTHONPATH": f"{folder}/src:{folder}/plugins"}
    where = process(
        [sys.executable, "-c", "import hepinfer; print(hepinfer.__file__)"], **environment
    )
    if not where.out.startswith(folder):
        sys.exit(f"Version 0.2.0 in {folder} is hidden by {where.out}.")
    return environment


def run_combine(folder, options):
    """Seconds of text2workspace.py and combine together, and what combine printed."""
    workspace = Path(folder) / "workspace.root"
    building = process(["text2workspace.py", CARD, "-m", MASS, "-o", workspace])
    command = ["combine", workspace, "-m", MASS, *options]
    fitting = process(["sh", "-c", 'cd "$0" && exec "$@"', folder, *command])
    return building.seconds + fitting.seconds, fitting.out


def combine_limit(folder):
    seconds, out = run_combine(folder, ["-M", "AsymptoticLimits"])
    return seconds, [float(re.search(r"Observed Limit: r < (\S+)", out)[1])]


def combine_interval(folder):
    seconds, out = run_combine(folder, ["-M", "MultiDimFit", "--algo", "singles"])
    best, down, up = map(float, re.search(r"r\s*:\s*(\S+)\s+(\S+)/(\S+) \(68%\)", out).groups())
    return seconds, [best + down, best + up]


QUESTIONS = (
    (LIMIT, ["limit", "--method", "asymptotic"], ["limit"], 5, combine_limit, 10),
    (INTERVAL, ["interval", "--method", "profile"], ["low", "high"], 10, combine_interval, 5),
)


def close(ours, theirs, tolerance):
    return all(math.isclose(a, b, abs_tol=tolerance) for a, b in zip(ours, theirs, strict=True))


def rows(quick):
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release(folder)
        for work, question, keys, target, by_combine, combine_target in QUESTIONS:
            # The first run of each may compile kernels.
            ours, answer = ask(question, 2 if quick else 5)
            theirs, old = ask(question, 2, **release)
            found = [answer[key] for key in keys]
            agrees = close(found, [old[key] for key in keys], 2e-3)
            method = "Whole processes, on 171 parameters. Most fits end on a template's floor."
            peer = "hepinfer 0.2.0"
            yield Row(
                work, peer, ours.seconds, theirs.seconds, target, agrees, method, ours.peak_mb
            )
            if shutil.which("combine") and shutil.which("text2workspace.py"):
                seconds, expected = by_combine(folder)
                agrees = close(found, expected, COMBINE_TOLERANCE)
                method = "Whole processes. Combine's time is text2workspace.py's plus its own."
                yield Row(work, "Combine", ours.seconds, seconds, combine_target, agrees, method)


if __name__ == "__main__":
    main(rows)
