"""Compares hepinfer's answers on awkward models with brute force, and measures their coverage.

Exits with 1 if an answer is wrong, if 2% are refused, or if a family undercovers. To repeat one
line of the output, give its family and seed: --families NAME --first-seed SEED --models 1.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from scipy.stats import binom
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from minima.families import FAMILIES
from minima.trial import LEVELS, LIMIT_LEVEL, Trial, run_trial

MOST_REFUSED = 0.02
# The binomial p-value below which a count undercovers. There are about 50 counts, so a product
# that covers exactly fails about one study in a hundred.
UNDERCOVERAGE_P = 2e-4
COVERAGES = (*(("interval", level) for level in LEVELS), ("limit", LIMIT_LEVEL))


def trials(options: argparse.Namespace) -> Iterator[Trial]:
    """The families in turn, with one seed after another."""
    count = len(options.families)
    names = [options.families[i % count] for i in range(options.models)]
    seeds = [options.first_seed + i // count for i in range(options.models)]
    run = partial(run_trial, precision=options.precision)
    if options.workers == 1:
        one_thread()
        yield from map(run, names, seeds)
        return
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context, one_thread) as pool:
        yield from pool.map(run, names, seeds)


def one_thread() -> None:
    threadpool_limits(1)


def coverage(group: list[Trial], key: tuple[str, float]) -> tuple[str, bool]:
    """The coverage in percent with its binomial error, and whether it is too low for chance."""
    outcomes = [trial.covered[key] for trial in group if key in trial.covered]
    if not outcomes:
        return "-", False
    level = key[1]
    error = math.sqrt(level * (1 - level) / len(outcomes))
    is_low = bool(binom.cdf(sum(outcomes), len(outcomes), level) < UNDERCOVERAGE_P)
    text = f"{100 * sum(outcomes) / len(outcomes):.1f} ± {100 * error:.1f}"
    return (f"{text} LOW" if is_low else text), is_low


def report(done: list[Trial]) -> list[str]:
    """Print a row for each family and one for all, and return the targets that were missed."""
    groups: dict[str, list[Trial]] = {}
    for trial in done:
        groups.setdefault(trial.family, []).append(trial)
    groups["all"] = done
    row = "{:<18}{:>7}{:>8}{:>6}{:>8}{:>17}{:>17}{:>17}{:>11}{:>9}".format
    titles = [f"{verb} {level:.0%}" for verb, level in COVERAGES]
    print(row("family", "models", "answers", "wrong", "refused", *titles, "hepinfer s", "oracle s"))
    misses = []
    for name, group in groups.items():
        answers = sum(trial.answers for trial in group)
        wrong = sum(len(trial.wrong) for trial in group)
        refused = sum(len(trial.refused) for trial in group)
        cells, are_low = zip(*(coverage(group, key) for key in COVERAGES), strict=True)
        product = round(sum(trial.product_seconds for trial in group), 1)
        oracle = round(sum(trial.oracle_seconds for trial in group), 1)
        print(row(name, len(group), answers, wrong, refused, *cells, product, oracle))
        if any(are_low):
            misses.append(f"undercoverage in {name}")
    # The last row was that of all the families.
    if wrong:
        misses.append(f"{wrong} of {answers} answers wrong")
    if refused >= MOST_REFUSED * answers:
        misses.append(f"{refused} of {answers} answers refused")
    return misses


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=positive, default=1008, help="in all; default %(default)s")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=positive, default=2, help="processes")
    parser.add_argument(
        "--precision", type=float, help="of intervals and limits; by default theirs"
    )
    done = []
    for trial in trials(parser.parse_args(arguments)):
        done.append(trial)
        for line in trial.wrong:
            print("WRONG", line, flush=True)
        for line in trial.refused:
            print("REFUSED", line, flush=True)
    misses = report(done)
    print(f"Missed: {'; '.join(misses)}." if misses else "Every target is met.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
