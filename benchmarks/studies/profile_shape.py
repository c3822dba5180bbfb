"""Calibrates what the default asks of a user's likelihood that gives no toys.

Poisson, binomial and Gaussian likelihoods are written as functions, with and without expected
data. Whatever the default answers is set against the exact answer.
"""

import itertools
import math
from collections import defaultdict

import numpy as np
from scipy import optimize, special, stats

import hepinfer

COUNTS = (0, 1, 2, 3, 5, 7, 9, 12, 16, 21, 25, 35, 50, 100, 400)


def models(log_likelihood, mean, observed, high=None):
    start = 1.0 if high is None else high / 2
    for expected in (None, lambda s: np.array([mean(s)])):
        yield hepinfer.from_likelihood(
            lambda s, data: log_likelihood(data[0], mean(s)),
            {"s": start},
            data=np.array([float(observed)]),
            range={"s": (0, high)},
            expected=expected,
        )


def poisson(n, b):
    """The models of a count, and its exact limit, Z and 68% interval."""
    given = {"observed": n, "background": b}
    ends = hepinfer.interval(**given)
    exact = {
        "limit": hepinfer.limit(**given).limit,
        "significance": hepinfer.significance(**given).z,
        "interval": (ends.low, ends.high),
    }
    return models(lambda n, mean: special.xlogy(n, mean) - mean, lambda s: s + b, n), exact


def binomial(k, trials, chance):
    """The same for successes of probability ``chance`` + s. The interval is the mid-p one."""

    def root(function):
        ends = 0, 1 - chance
        return optimize.brentq(function, *ends) if np.prod([*map(function, ends)]) < 0 else 0.0

    def at_most(count, s):
        return stats.binom.cdf(count, trials, min(chance + s, 1))

    def mid_p(s):
        return (at_most(k, s) + at_most(k - 1, s)) / 2

    def log_likelihood(k, mean):
        return special.xlogy(k, mean) + special.xlogy(trials - k, trials - mean)

    exact = {
        "limit": root(lambda s: at_most(k, s) / at_most(k, 0) - 0.05),
        "significance": max(0, stats.norm.isf(stats.binom.sf(k - 1, trials, chance))),
    }
    ends = [root(lambda s, q=q: mid_p(s) - q) for q in stats.norm.cdf([1, -1])]
    if ends[0] > 0:
        exact["interval"] = ends
    return models(log_likelihood, lambda s: trials * (chance + s), k, 1 - chance), exact


def gaussian(x):
    """The same for a unit Gaussian. Near the bound the profile interval is not the unified one."""
    exact = {"limit": x + stats.norm.isf(0.05 * stats.norm.cdf(x)), "significance": max(x, 0)}
    if x >= 2:
        exact["interval"] = (x - 1, x + 1)
    return models(lambda x, mean: -((x - mean) ** 2) / 2, lambda s: s, x), exact


def distance(question, found, exact):
    """For a limit as a share of it, for Z as a difference, and for an end in half-widths.

    Only an end that falls short counts: beside a bound the profile interval is too wide.
    """
    if question == "limit":
        return abs(found.limit / exact - 1)
    if question == "significance":
        return abs(found.z - exact)
    return 2 * max(found.low - exact[0], exact[1] - found.high, 0) / (exact[1] - exact[0])


def cases():
    for n, sigmas in itertools.product(COUNTS, (-2, 0, 1, 3, 5)):
        yield "Poisson", poisson(n, max(n - sigmas * math.sqrt(n + 1), 0.01))
    for k, share, sigmas in itertools.product(COUNTS[1:], (0.1, 0.5), (0, 3)):
        chance = share * max(1 - sigmas * math.sqrt((1 - share) / k), 0.01)
        yield "binomial", binomial(k, round(k / share), chance)
    for x in (-5, -2, -0.5, 0, 0.5, 2, 5, 30):
        yield "Gaussian", gaussian(x)


def main():
    groups = defaultdict(list)
    for family, (both, exact) in cases():
        for (has_expected, model), question in itertools.product(enumerate(both), exact):
            if question == "limit" and not has_expected:
                continue
            ask = getattr(hepinfer, question)
            try:
                verdict, found = "answered", ask(model)
            except hepinfer.NoAnswerError:
                formula = "profile" if question == "interval" else "asymptotic"
                try:
                    verdict, found = "refused", ask(model, method=formula)
                except hepinfer.NoAnswerError:
                    continue
            groups[question, family, verdict].append(distance(question, found, exact[question]))
    print("Distance of the formula from the exact answer: cases, median, largest")
    for key, distances in sorted(groups.items()):
        print(*key, len(distances), f"{np.median(distances):.3f} {max(distances):.3f}")


if __name__ == "__main__":
    main()
