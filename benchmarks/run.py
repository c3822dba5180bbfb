"""Runs the benchmarks beside the peers, and writes docs/performance.md.

With TOPICS only those run again; the others keep the rows of their last run on this machine.
The exit status is 1 if any answer differs from a peer's.
"""

import dataclasses
import datetime
import importlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from harness import REAL, ROOT
from hepinfer.files import write_text

HERE = Path(__file__).parent
ROWS = HERE / ".rows"
TOPICS = {
    "core": "Start-up, fits and asymptotic limits",
    "frequentist": "Toys and impacts",
    "bayes": "Bayesian limits",
    "search": "Bump hunts",
    "evidence": "Bayes factors",
    "ntuples": "Filling histograms",
    "regression": "Regression",
    "minima": "Floors and walls",
    "shapes": "A zoo of shapes",
    "shapes_2d": "Two variables",
    "structure": "Templates and shapes in one model",
}
PACKAGES = "numpy numba iminuit uproot pyhf jax cabinetry numpyro dynesty pyBumpHunter statsmodels"


def measure(topic):
    """Run one topic in this process, which is a fresh one."""
    rows = []
    for row in importlib.import_module(f"bench_{topic}").rows(quick=False):
        print(row, flush=True)
        rows.append(dataclasses.asdict(row))
    write_text(ROWS / f"{topic}.json", json.dumps(rows, default=lambda value: value.item()))


def duration(seconds):
    for limit, unit, size in ((1, "ms", 1e-3), (3600, "s", 1), (float("inf"), "h", 3600)):
        if seconds < limit:
            return f"{number(seconds / size)} {unit}"
    raise ValueError(seconds)


def number(value):
    return f"{float(f'{value:.3g}'):,.10g}"


def comparison(title, rows):
    methods = list(dict.fromkeys(row["method"] for row in rows))
    lines = [
        f"## {title}",
        "",
        "| Work | hepinfer | Peer | Its time | Ratio | Target | Agrees | MB | Method |",
    ]
    lines.append("|---" * 9 + "|")
    for row in rows:
        ratio, target = row["theirs"] / row["ours"], row["target"]
        cells = (
            row["work"],
            duration(row["ours"]),
            row["peer"],
            duration(row["theirs"]),
            f"{number(ratio)}×",
            ""
            if target is None
            else f"{number(target)}×" + ("" if ratio >= target else ", **missed**"),
            "yes" if row["agrees"] else "**no**",
            f"{row['peak_mb']:.0f}" if row["peak_mb"] else "",
            str(1 + methods.index(row["method"])),
        )
        lines.append("| " + " | ".join(cells) + " |")
    return [*lines, "", *(f"{i}. {method}" for i, method in enumerate(methods, 1)), ""]


def sizes(rows):
    verbs = list(dict.fromkeys(row["verb"] for row in rows))
    lines = [
        "## Every verb at usual size and ten times that",
        "",
        importlib.import_module("bench_sizes").METHOD,
        "",
    ]
    for model in dict.fromkeys(row["model"] for row in rows):
        own = [row for row in rows if row["model"] == model]
        columns = list(dict.fromkeys(row["size"] for row in own))
        lines += [f"| {model} | " + " | ".join(columns) + " |", "|---" * (1 + len(columns)) + "|"]
        for verb in verbs:
            cells = {row["size"]: size_cell(row) for row in own if row["verb"] == verb}
            if cells:
                lines.append(
                    f"| `{verb}` | " + " | ".join(cells.get(c, "") for c in columns) + " |"
                )
        lines.append("")
    return lines


def size_cell(row):
    if row["outcome"]:
        return row["outcome"]
    return f"{duration(row['process'])} ({duration(row['answer'])}), {row['peak_mb']:.0f} MB"


def machine():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = [f"{name} {metadata.version(name)}" for name in PACKAGES.split()]
    if shutil.which("root-config"):
        versions.append(
            "ROOT " + subprocess.check_output(["root-config", "--version"], text=True).strip()
        )
    return (
        f"Measured on {datetime.date.today()} on {os.cpu_count()} cores of an "
        f"{found[1] if found else platform.machine()} under {platform.system()}, with Python "
        f"{platform.python_version()}, {', '.join(versions)}."
    )


def page():
    stored = {path.stem: json.loads(path.read_text()) for path in ROWS.glob("*.json")}
    lines = [
        "# Performance",
        "",
        "`python3 bootstrap.py benchmark` writes this page. It needs the public data in",
        "`../shared`, and ROOT and Combine on the path for their rows. Each row is timed",
        "beside its peer in one run, with kernels already compiled. The ratio is the peer's time",
        "over hepinfer's, and MB is hepinfer's peak memory where it ran as a process of its own.",
        "",
        machine(),
        "",
    ]
    for topic, title in TOPICS.items():
        lines += comparison(title, stored[topic]) if topic in stored else []
    lines += sizes(stored["sizes"]) if "sizes" in stored else []
    write_text(ROOT / "docs" / "performance.md", "\n".join(lines))
    return all(row.get("agrees", True) for rows in stored.values() for row in rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        sys.exit(measure(sys.argv[2]))
    if not REAL.is_dir():
        sys.exit(f"The benchmark needs the public data in {REAL}.")
    for topic in sys.argv[1:] or [*TOPICS, "sizes"]:
        subprocess.run([sys.executable, __file__, "--measure", topic], check=True)
    sys.exit(not page())
