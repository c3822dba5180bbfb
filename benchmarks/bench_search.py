"""Floating-mass toys, importance sampling, formula shapes and a large unbinned fit."""

import contextlib
import io
import math
import tempfile
from pathlib import Path

import numpy as np
import yaml
from iminuit import Minuit
from iminuit.cost import ExtendedUnbinnedNLL
from numba_stats import norm, truncexpon
from pyBumpHunter import BumpHunter1D
from scipy.special import ndtr

import hepinfer
from harness import HEPINFER, Row, best_time, main, process
from hepinfer_lee.experiments import Experiments
from hepinfer_lee.hunt import Hunt

EDGES = np.linspace(100, 200, 101)
T = (EDGES[1:] + EDGES[:-1] - 300) / 100
SIGMA, MASSES = 1.5, np.linspace(105, 195, 181)
POLYNOMIAL = {"shape": "exp_polynomial", "degree": 2}
FORMULA = {"shape": "formula", "formula": "exp(a*(x-150)/50 + b*((x-150)/50)^2)"}
ONE_CORE = {"workers": 1}


def rates(size, c1, c2, mu, mass):
    shape = np.exp(c1 * T + c2 * T**2)
    return size * shape / shape.sum() + mu * np.diff(ndtr((EDGES - mass) / SIGMA))


def spectrum(signal, background=POLYNOMIAL):
    """50,000 events in 100 bins, with a peak of that many events at 163."""
    peak = {"shape": "gaussian", "mean": "mass", "sigma": SIGMA, "yield": "mu"}
    channel = {
        "data": np.round(rates(50_000, -1.2, 0.1, signal, 163)).tolist(),
        "bins": EDGES.tolist(),
        "samples": {"background": background, "signal": peak},
    }
    parameters = {"mass": {"range": [105, 195]}}
    return {"channels": {"c": channel}, "parameters": parameters, "search_over": "mass"}


def iminuit_scan(counts):
    """q₀ of one toy: a fit without signal, a warm-started one at each mass, then the best freed."""

    def deviance(*values):
        expected = rates(*values)
        return 2 * (expected - counts - counts * np.log(expected / counts)).sum()

    minuit = Minuit(deviance, 50_000, -1.2, 0.1, 0, 150, name=("n", "c1", "c2", "mu", "mass"))
    minuit.errors, minuit.strategy = (200, 0.01, 0.02, 50, 1), 0
    minuit.fixed["mu", "mass"] = True
    null, fits = minuit.migrad().fval, []
    minuit.fixed["mu"] = False
    for mass in MASSES:
        minuit.values["mass"] = mass
        minuit.migrad(iterate=1)
        if minuit.values["mu"] > 0:
            fits.append((minuit.fval, tuple(minuit.values)))
    minuit.values, minuit.fixed["mass"] = min(fits)[1], False
    minuit.limits["mass"] = MASSES[0], MASSES[-1]
    return null - minuit.migrad().fval


def bump_hunter(background, toys):
    hunter = BumpHunter1D(width_min=2, width_max=6, npe=toys, bins=EDGES, nworker=1, seed=0)
    with contextlib.redirect_stdout(io.StringIO()):
        hunter.bump_scan(np.round(background), background, is_hist=True)


def toys_time(model, toys):
    """Seconds for each plain toy of a whole search, and the search."""
    seconds, found = best_time(
        lambda: hepinfer.search(model, method="toys", toys=toys, **ONE_CORE), 2
    )
    return seconds / toys, found


def toy_rows(quick):
    toys, model = 10_000 if quick else 200_000, hepinfer.load(spectrum(170))
    ours, found = toys_time(model, toys)
    experiments = Experiments.of(Hunt(model, False))
    counts = experiments.draw(np.random.default_rng(0), 2000)
    fitted_time, fitted = best_time(lambda: experiments.statistics(counts, 0.0, 0.15)[0], 2)
    few = 2 if quick else 40
    seconds, q = best_time(lambda: [iminuit_scan(toy) for toy in counts[:few]], 1)
    agrees = bool(np.allclose(q, fitted.z[:few] ** 2, rtol=0, atol=0.01))
    screened = (
        f"A whole search of {toys:,} toys on one core: 100 bins, a local {found.local.z:.1f}σ. "
        "Every toy has its background refitted and all masses scanned in the screen; those that "
        f"may reach the data ({found.diagnostics['fitted']:,}) are then fitted in full."
    )
    loop = f" iminuit fits 181 masses for each of {few} toys, and is extrapolated."
    work = "100,000 floating-mass toys"
    yield Row(work, "iminuit loop", 1e5 * ours, 1e5 * seconds / few, 2000, agrees, screened + loop)
    yield Row(
        f"{work}, each fitted in full",
        "iminuit loop",
        1e5 * fitted_time / len(counts),
        1e5 * seconds / few,
        None,
        agrees,
        "The exact q₀ of every toy, which a p-value does not need. Both are extrapolated.",
    )
    background = rates(50_000, -1.2, 0.1, 0, 150)
    seconds = best_time(lambda: bump_hunter(background, toys // 10), 1)[0]
    method = " pyBumpHunter scans windows of 2 to 6 bins and fits nothing: only speed is compared."
    yield Row(work, "pyBumpHunter", 1e5 * ours, 1e6 * seconds / toys, 3, True, screened + method)
    written, same = toys_time(hepinfer.load(spectrum(170, FORMULA)), toys)
    agrees = math.isclose(same.global_.p, found.global_.p, abs_tol=3 * found.global_.error)
    method = "The same background as a formula in the analysis file."
    yield Row(
        f"{work}, formula", "built-in shape", 1e5 * written, 1e5 * ours, 1 / 3, agrees, method
    )


def discovery_rows(quick):
    models = [hepinfer.load(spectrum(241, each)) for each in (POLYNOMIAL, FORMULA)]
    (ours, found), (written, same) = (
        best_time(
            lambda m=m: hepinfer.search(m, method="importance", **ONE_CORE), 1 if quick else 3
        )
        for m in models
    )
    tail, rice = found.global_, found.cross_checks["Rice's formula"]
    needed = tail.p / tail.error**2
    plain = toys_time(models[0], 10_000 if quick else 200_000)[0]
    work = f"Global p of a {found.local.z:.1f}σ local excess to 3%"
    method = (
        f"p = {tail.p:.2g} from {found.diagnostics['toys']:,} weighted toys on one core. The "
        f"{needed:.2g} plain toys are extrapolated, and p is checked against Rice's formula."
    )
    agrees = abs(tail.p - rice.p) < 4 * tail.error
    yield Row(work, "plain toys", ours, needed * plain, 10_000, agrees, method)
    agrees = abs(same.global_.p - tail.p) < 4 * tail.error
    method = "The same background as a formula in the analysis file; most toys are fitted in full."
    yield Row(f"{work}, formula", "built-in shape", written, ours, 1 / 3, agrees, method)


def unbinned_row(quick):
    rng, count = np.random.default_rng(5), 50_000 if quick else 1_000_000
    falling = 100 - 40 * np.log1p(rng.random(count * 19 // 20) * np.expm1(-2.5))
    events = rng.permutation(np.append(falling, rng.normal(140, 3, count // 20)))
    samples = {
        "background": {"shape": "exponential"},
        "signal": {"shape": "gaussian", "mean": "mean", "sigma": "sigma", "yield": "mu"},
    }
    channel = {"variable": "m", "unbinned": True, "range": [100, 200], "samples": samples}
    analysis = {"channels": {"c": {"data": {"events": {"m": events}}, **channel}}}

    def density(x, b, scale, mu, mean, sigma):
        return b + mu, b * truncexpon.pdf(x, 100.0, 200.0, 100.0, scale) + mu * norm.pdf(
            x, mean, sigma
        )

    def theirs():
        minuit = Minuit(
            ExtendedUnbinnedNLL(events, density), 0.9 * count, 38, 0.06 * count, 139, 3.3
        )
        minuit.limits["b", "scale", "mu", "sigma"] = (0, None)
        return minuit.migrad().hesse()

    ours, fit = best_time(lambda: hepinfer.fit(analysis), 2)
    seconds, minuit = best_time(theirs, 1)
    # Rounding in a sum of a million terms spoils iminuit's numerical second derivatives.
    best, x = np.array(minuit.values), np.linspace(100.005, 199.995, 10_000)
    slopes = np.array(
        [
            density(x, *best * (1 + step))[1] - density(x, *best * (1 - step))[1]
            for step in 1e-5 * np.eye(5)
        ]
    ) / (2e-5 * best[:, None])
    information = 0.01 * (slopes / density(x, *best)[1]) @ slopes.T
    errors = dict(zip(minuit.parameters, np.diag(np.linalg.inv(information)) ** 0.5, strict=True))
    agrees = all(
        abs(fit.parameters[name].value - minuit.values[name]) < 0.05 * errors[name]
        and math.isclose(fit.parameters[name].error, errors[name], rel_tol=0.02)
        for name in ("mu", "mean", "sigma")
    )
    method = (
        "From an array to five estimates with HESSE errors. hepinfer finds its own start values "
        "and condenses the events to weighted nodes; iminuit starts near the truth. "
        "The values are compared with iminuit's, and the errors with the Fisher information."
    )
    return Row(
        f"Unbinned fit of {count:,} events",
        "iminuit, numba-stats",
        ours,
        seconds,
        2,
        agrees,
        method,
    )


def memory_row(quick):
    toys = 10_000 if quick else 100_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "search.yaml"
        path.write_text(yaml.safe_dump(spectrum(170)))
        few, many = (
            process([*HEPINFER, "search", path, "--method", "toys", "--toys", n, "--workers", 1])
            for n in (toys, 10 * toys)
        )
    method = f"Whole processes. Peak memory is {few.peak_mb:.0f} MB for a tenth of the toys."
    flat = many.peak_mb < 1.1 * few.peak_mb
    work, peer = f"{10 * toys:,} floating-mass toys", "ten runs of a tenth"
    return Row(work, peer, many.seconds, 10 * few.seconds, None, flat, method, many.peak_mb)


def rows(quick):
    yield from toy_rows(quick)
    yield from discovery_rows(quick)
    yield unbinned_row(quick)
    yield memory_row(quick)


if __name__ == "__main__":
    main(rows)
