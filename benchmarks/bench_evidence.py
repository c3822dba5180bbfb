"""ln B10 of a bump hunt, against dynesty on a likelihood written by hand for it."""

import math
import time

import numpy as np
from scipy.special import ndtr

import hepinfer
from harness import REAL, Row, best_time, main

SPECTRUM = REAL / "spectra" / "smooth.yaml"
MOST, MASSES, SIGMA = 1000.0, (105.0, 195.0), 1.5


def by_dynesty(counts, edges, live_points):
    """ln B10 and its error. The flat background priors are boxes of ±6 standard deviations."""
    import dynesty

    nodes, weights = np.polynomial.legendre.leggauss(2)
    scaled = np.interp(edges, edges[[0, -1]], [-1, 1])
    half = np.diff(scaled)[:, None] / 2
    t = scaled[:-1, None] + half * (1 + nodes)
    powers = np.stack([t, t**2], axis=-1)

    def log_likelihood(x):
        shape = np.exp(powers @ x[1:3]) * half @ weights
        rate = x[0] / shape.sum() * shape
        if len(x) > 3:
            rate = rate + x[3] * np.diff(ndtr((edges - x[4]) / SIGMA))
        return counts @ np.log(rate) - rate.sum()

    fit, covariance = np.polyfit(t.mean(axis=1), np.log(counts), 2, w=counts**0.5, cov="unscaled")
    centre = np.array([counts.sum(), fit[1], fit[0]])
    reach = 6 * np.sqrt([counts.sum(), covariance[1, 1], covariance[0, 0]])
    low, high = np.r_[centre - reach, 0, MASSES[0]], np.r_[centre + reach, MOST, MASSES[1]]
    found = []
    for size in (5, 3):
        sampler = dynesty.NestedSampler(
            log_likelihood,
            lambda cube: low[: len(cube)] + cube * (high - low)[: len(cube)],
            size,
            nlive=live_points,
            bootstrap=0,
            rstate=np.random.default_rng(size),
        )
        sampler.run_nested(print_progress=False)
        found.append((sampler.results.logz[-1], sampler.results.logzerr[-1]))
    return found[0][0] - found[1][0], math.hypot(found[0][1], found[1][1])


def rows(quick):
    if not SPECTRUM.exists():
        return
    model = hepinfer.load(SPECTRUM)
    ours, result = best_time(
        lambda: hepinfer.evidence(model, prior=f"uniform:0:{MOST}"), repeats=2 if quick else 4
    )
    live_points, term = 60 if quick else 500, model.terms[0]
    began = time.perf_counter()
    value, error = by_dynesty(term.observed, term.regions[0].edges, live_points)
    theirs = time.perf_counter() - began
    yield Row(
        work="ln B10 of a bump hunt with a floating mass",
        peer="dynesty",
        ours=ours,
        theirs=theirs,
        target=5,
        agrees=abs(value - result.log_bayes_factor) < 4 * error and result.error < error / 10,
        method=(
            f"Warm. The default method with its cross-check gave {result.log_bayes_factor:.3f} ± "
            f"{result.error:.3f}. dynesty, with {live_points} live points, bootstrap=0, a NumPy "
            f"likelihood and tight background priors, gave {value:.2f} ± {error:.2f}."
        ),
    )


if __name__ == "__main__":
    main(rows)
