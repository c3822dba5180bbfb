"""Compares Bayesian answers on seeded models with several minima with posteriors summed on grids.

usage: posterior_modes.py [SEEDS] [FAMILY ...]
"""

import sys
from pathlib import Path

import numpy as np

import hepinfer

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from posterior_grids import FAMILIES, pulls

QUESTIONS = [("limit", "bayes"), ("interval", "hpd"), ("interval", "central"), ("evidence", "auto")]
WRONG = 4.0  # in reported errors


def main(seeds="20", *families):
    for family in families or FAMILIES:
        found = []
        refused = 0
        for seed in range(100, 100 + int(seeds)):
            problem = FAMILIES[family](np.random.default_rng(seed))
            for question, method in QUESTIONS:
                try:
                    found.append(abs(pulls(problem, question, method, seed)[1]))
                except hepinfer.NoAnswerError as error:
                    refused += 1
                    print(f"  seed {seed}, {method}: {error}")
                    continue
                if found[-1] > WRONG:
                    print(f"  seed {seed}, {method}: off by {found[-1]:.1f} errors")
        wrong = np.sum(np.array(found) > WRONG)
        print(f"{family}: {len(found)} answers, {wrong} wrong, {refused} refused", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
