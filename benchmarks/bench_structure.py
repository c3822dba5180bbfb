"""What mixing kinds of channel costs: toy fits of templates with one small shape channel added."""

import numpy as np

import hepinfer
from harness import REAL, Row, best_time, main
from hepinfer.fitting.global_fit import minimise_globally
from hepinfer.fitting.minimise import minimise

# The mixed model may take twice as long.
TARGET = 0.5
# Dense fits are slow, so only so many toys are checked against them.
CHECKED_TOYS = 10


def shape_channel(poi):
    """Four bins with a peak of the same signal on a free exponential."""
    samples = {
        "continuum": {"shape": "exponential"},
        "peak": {"shape": "gaussian", "mean": 2.5, "sigma": 0.5, "yield": 3, "factor": poi},
    }
    channel = {"data": [40, 31, 30, 17], "bins": [0, 1, 2, 3, 4], "samples": samples}
    return hepinfer.load({"channels": {"spectrum": channel}, "poi": poi})


def toy_fits(fit, model, count):
    """The seconds for each toy, the toys, and their fits."""
    toys = model.simulate(model.start, np.random.default_rng(0), count)
    seconds, fits = best_time(lambda: fit(model, toys))
    return seconds / count, toys, fits


def rows(quick):
    templates = hepinfer.load(REAL / "workspaces" / "offshell.json.gz")
    mixed = templates * shape_channel(templates.poi)
    count = 50 if quick else 500
    method = (
        f"Time for each of {count} toys, fitted together. The first {CHECKED_TOYS} must be minima "
        "of a fit with dense matrices too, to 10⁻⁶ in −ln L."
    )
    for kind, fit in (("local", minimise), ("global", minimise_globally)):
        theirs, _, _ = toy_fits(fit, templates, count)
        ours, toys, fits = toy_fits(fit, mixed, count)
        first = slice(CHECKED_TOYS)
        dense = minimise(mixed, toys.take(first), start=fits.x[first], objective=mixed.curvature)
        agrees = fits.converged.all() and np.abs(dense.nll - fits.nll[first]).max() < 1e-6
        work = f"Toy fit, {kind}: offshell with a 4-bin shape channel"
        yield Row(work, "offshell alone", ours, theirs, TARGET, bool(agrees), method)


if __name__ == "__main__":
    main(rows)
