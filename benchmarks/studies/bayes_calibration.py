"""Are the samplers' errors honest? Pulls against exact values, and simulation-based calibration.

Usage: python benchmarks/studies/bayes_calibration.py [SEEDS [METHOD [TARGET ...]]]
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import hepinfer

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from bayes_targets import TARGETS, calibration_ranks


def report(what, pulls):
    width = np.sqrt(np.mean(np.square(pulls)))
    print(f"{what:32} mean pull {np.mean(pulls):+.2f}, width {width:.2f}", flush=True)
    return 0.8 <= width <= 1.25


def study(seeds, method, name):
    if name == "calibration":
        ranks = calibration_ranks(method, seeds, seed=0)
        p = min(stats.kstest(column, "uniform").pvalue for column in ranks.T)
        print(f"{method + ' calibration':32} least Kolmogorov-Smirnov p = {p:.2g}", flush=True)
        return p > 0.005
    if name == "hpd":
        given = {"observed": 10, "control": 6, "tau": 2, "method": "hpd", "precision": 0.02}
        exact = hepinfer.interval(**given)
        runs = [hepinfer.interval(**given, sampler=method, seed=seed) for seed in range(seeds)]
        return report(f"{method} hpd", [(run.high - exact.high) / run.error for run in runs])
    target = TARGETS[name]()
    given = {"method": method, "expected": False}
    runs = [hepinfer.limit(target.model, seed=seed, **given) for seed in range(seeds)]
    return report(f"{method} {name}", [(run.limit - target.quantile) / run.error for run in runs])


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 100
    methods = sys.argv[2:3] or ["hmc", "metropolis", "tempering"]
    names = sys.argv[3:] or [*TARGETS, "hpd", "calibration"]
    passed = [study(seeds, method, name) for method in methods for name in names]
    sys.exit(not all(passed))
