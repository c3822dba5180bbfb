"""Checks discrete profiling: its coverage, its global p-values, and its search of combinations.

Name the parts to run: coverage, default, uniformity or combinations. Each takes a minute or two
of one core, and a number after them scales the pseudo-experiments.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
from scipy import stats

import hepinfer
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import best_fit

EXAMPLE = Path(__file__).resolve().parents[2] / "data" / "spectra" / "envelope.yaml"
EDGES = np.linspace(100, 200, 41)
PARTS = {
    "exponential": {"shape": "exponential"},
    "power": {"shape": "power_law"},
    "bernstein": {"shape": "bernstein", "degree": 2},
    "quadratic": {"shape": "exp_polynomial", "degree": 2},
}


def spectra(channels=1, mean=140, sigma=5, parts=PARTS):
    """Channels of 5000 events, which are too few to tell the functions apart."""
    rates = np.diff(-np.exp(-EDGES / 120) * (EDGES / 150) ** -0.4)
    rng = np.random.default_rng(0)
    signal = {"shape": "gaussian", "mean": mean, "sigma": sigma, "yield": "mu"}
    if channels > 1:
        signal["systematics"] = {"rate": "10%"}
    samples = {"b": {"shape": "choice", "parts": parts}, "s": signal}
    given = {
        f"c{k}": {
            "data": rng.poisson(5000 * rates / rates.sum()),
            "bins": EDGES,
            "samples": samples,
        }
        for k in range(channels)
    }
    analysis = {"channels": given, "parameters": {"mu": {"range": [-1e4, 1e4]}}, "poi": "mu"}
    if mean == "mass":
        analysis["parameters"]["mass"] = {"range": [110, 190]}
        analysis["search_over"] = "mass"
    return hepinfer.load(analysis)


def truths(model, mu):
    """Each function's name and its fit to the data, with this signal."""
    (index,) = model.discrete
    for name in model.parameters[model.index(index)].choices:
        x = best_fit(model.with_parameters(fix={index: name, "mu": 0})).x[0].copy()
        x[model.index("mu")] = mu
        yield name, x


def coverage(scale):
    """The profile interval of the envelope, and of the worst single function."""
    for model in (spectra(), hepinfer.load(EXAMPLE, mass=127)):
        for cl in (0.6827, 0.9545):
            found = hepinfer.bias(model, cl=cl, toys=round(2000 * scale), workers=1)
            for row in (row for row in found.pulls if row.fitted == "envelope"):
                worst = min(other.coverage for other in found.pulls if other.truth == row.truth)
                print(
                    f"{cl} {row.truth}: covers {row.coverage:.3f} ± {row.coverage_error:.3f}, "
                    f"pull {row.mean:.2f}, width {row.width:.2f}; worst function {worst:.3f}"
                )


def default(scale):
    """The default's test of the true signal: toys from the best function at that signal."""
    from hepinfer.toys import likelihood_ratios

    model = spectra()
    rng = np.random.default_rng(1)
    count = round(300 * scale)
    for name, x in truths(model, 60.0):
        data = model.simulate(x, rng, count)
        (seen,), (_, held) = likelihood_ratios(model, data, x, [60.0])
        points = held.x.repeat(99, axis=0)
        (toys,), _ = likelihood_ratios(model, model.simulate(points, rng), points, [60.0])
        p = (1 + (np.abs(toys).reshape(count, 99) >= np.abs(seen)[:, None]).sum(axis=1)) / 100
        print(f"{name}: covers {np.mean(p > 0.32):.3f} at 68%, {np.mean(p > 0.05):.3f} at 95%")


def uniformity(scale):
    """Each pseudo-experiment without a signal gets a search with toys of its own."""
    model = spectra(mean="mass")
    count = round(50 * scale)
    everything = []
    for number, (name, x) in enumerate(truths(model, 0.0)):
        data = model.simulate(x, np.random.default_rng(number), count)
        toys = (model.with_data(data.take([k])) for k in range(count))
        p = [
            hepinfer.search(toy, method="toys", toys=100, seed=k, workers=1).global_.p
            for k, toy in enumerate(toys)
        ]
        everything += p
        print(f"{name}: Kolmogorov p = {stats.kstest(p, 'uniform').pvalue:.2f}", flush=True)
    shares = [
        f"{np.mean(np.array(everything) <= level):.3f} below {level}" for level in (0.05, 0.2, 0.5)
    ]
    print(
        f"all: Kolmogorov p = {stats.kstest(everything, 'uniform').pvalue:.2f}; {', '.join(shares)}"
    )


def combinations(scale):
    """The search against enumeration, and its time for ten channels."""
    parts = dict(list(PARTS.items())[:3])
    for sigma in (5, 15):
        model = spectra(5, sigma=sigma, parts=parts)
        toys = model.simulate(model.start, np.random.default_rng(2), round(100 * scale))
        every = itertools.product([0.0, 1.0, 2.0], repeat=5)
        fixes = (dict(zip(model.discrete, values, strict=True)) for values in every)
        exact = np.min([minimise(model, toys, fix=fix).nll for fix in fixes], axis=0)
        excess = minimise(model, toys).nll - exact
        print(
            f"sigma {sigma}: {np.sum(excess > 1e-4)} of {len(exact)} missed, by {excess.max():.2g}"
        )
    model = spectra(10)
    began = time.process_time()
    hepinfer.fit(model)
    print(f"`fit` of {len(PARTS) ** 10} combinations: {time.process_time() - began:.1f} s")
    toys = model.simulate(model.start, np.random.default_rng(3), 20)
    began = time.process_time()
    minimise(model, toys)
    print(f"a toy: {(time.process_time() - began) / len(toys):.3f} s")


if __name__ == "__main__":
    studies = {each.__name__: each for each in (coverage, default, uniformity, combinations)}
    numbers = [float(word) for word in sys.argv[1:] if word not in studies]
    for name in [word for word in sys.argv[1:] if word in studies] or studies:
        studies[name](numbers[0] if numbers else 1.0)
