"""Random spectra with formulas as analysts write them, and their likelihood by SciPy alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

BINS = 60


class Family(NamedTuple):
    """A background's formula, its logarithm in NumPy, its true parameters and its range."""

    formula: str
    log_density: Callable
    truth: dict
    span: tuple


def _span(rng):
    low = float(rng.choice([0.5, 60, 100, 1000, 3100]))
    return low, low * (1 + rng.uniform(0.3, 1.5)) if low < 1000 else low + rng.uniform(60, 900)


def exp_quadratic(rng):
    low, high = _span(rng)
    b = rng.uniform(-1, 1) / (high - low) ** 2
    truth = {"a": -rng.uniform(1, 3) / (high - low) - b * (low + high), "b": b}
    return Family("exp(a*x + b*x^2)", lambda x, a, b: a * x + b * x**2, truth, (low, high))


def exp_cubic(rng):
    family = exp_quadratic(rng)
    return family._replace(
        formula="exp(p0 + a*x + b*x^2 + c*x^3)",
        log_density=lambda x, a, b, c: a * x + b * x**2 + c * x**3,
        truth=family.truth | {"c": 0.0},
    )


def lifetime(rng):
    low, high = _span(rng)
    truth = {"t": (high - low) / rng.uniform(1, 6) * rng.choice([1, -1])}
    return Family("exp(-x/t)", lambda x, t: -x / t, truth, (low, high))


def dijet(rng):
    def log_density(x, p1, p2, p3):
        y = x / 13000
        return p1 * np.log1p(-y) - (p2 + p3 * np.log(y)) * np.log(y)

    truth = {"p1": rng.uniform(5, 12), "p2": rng.uniform(4, 6), "p3": rng.uniform(-0.1, 0.1)}
    formula = "p0 * (1 - x/13000)^p1 / (x/13000)^(p2 + p3*log(x/13000))"
    return Family(formula, log_density, truth, (1100, rng.uniform(2500, 5000)))


def shifted_power(rng):
    truth = {"s": rng.uniform(20, 200), "n": rng.uniform(3, 6)}
    return Family("1/(1 + x/s)^n", lambda x, s, n: -n * np.log1p(x / s), truth, (10, 400))


def _turn_on(rng):
    low, high = _span(rng)
    length = high - low
    truth = {
        "k": rng.uniform(1, 4) / length,
        "t": low + length * rng.uniform(0.05, 0.3),
        "w": length * rng.uniform(0.03, 0.12),
    }
    return truth, (low, high)


def erf_turn_on(rng):
    def log_density(x, k, t, w):
        return -k * x + special.log_ndtr(np.sqrt(2) * (x - t) / w)

    return Family("exp(-k*x) * (1 + erf((x - t)/w))", log_density, *_turn_on(rng))


def sigmoid_turn_on(rng):
    def log_density(x, k, t, w):
        return -k * x + special.log_expit((x - t) / w)

    return Family("exp(-k*x) / (1 + exp(-(x - t)/w))", log_density, *_turn_on(rng))


def two_exponentials(rng):
    length = rng.uniform(50, 500)
    low = rng.choice([0, 0.5]) * length
    a = rng.uniform(8, 15) / length
    b = rng.uniform(1, 2) / length
    truth = {"a": a, "b": b, "f": rng.uniform(0.1, 0.5) * np.exp((b - a) * low)}

    def log_density(x, a, b, f):
        return np.log(np.exp(-a * x) + f * np.exp(-b * x))

    return Family("exp(-a*x) + f*exp(-b*x)", log_density, truth, (low, low + length))


def laurent(rng):
    def log_density(x, a, b):
        return np.log(x**-4 + a * x**-5 + b * x**-3)

    truth = {"a": rng.uniform(-30, 100), "b": rng.uniform(0, 0.01)}
    return Family("x^-4 + a*x^-5 + b*x^-3", log_density, truth, (100, 300))


def peak_on_slope(rng):
    def log_density(x, k, f, m, s):
        return np.log(np.exp(-k * (x - low)) + f * np.exp(-0.5 * ((x - m) / s) ** 2))

    low, high = _span(rng)
    truth = {
        "k": rng.uniform(1, 3) / (high - low),
        "f": rng.uniform(0.5, 3),
        "m": low + (high - low) * rng.uniform(0.1, 0.35),
        "s": (high - low) * rng.uniform(0.01, 0.04),
    }
    formula = f"exp(-k*(x - {low})) + f*exp(-(x - m)^2/(2*s^2))"
    return Family(formula, log_density, truth, (low, high))


def threshold(rng):
    def log_density(x, t, p, k):
        return np.where(x > t, p * np.log(np.abs(x - t)) - k * x, -np.inf)

    truth = {"t": rng.uniform(138, 139.8), "p": rng.uniform(0.4, 1.5), "k": rng.uniform(0.03, 0.2)}
    return Family("(x - t)^p * exp(-k*x)", log_density, truth, (140, 170))


FAMILIES = (
    exp_quadratic,
    exp_cubic,
    lifetime,
    dijet,
    shifted_power,
    erf_turn_on,
    sigmoid_turn_on,
    two_exponentials,
    laurent,
    peak_on_slope,
    threshold,
)


class Spectrum:
    """A family's background under a Gaussian peak, which may be ``written`` with free arguments."""

    def __init__(self, draw, seed, written=False):
        rng = np.random.default_rng(seed)
        self.family = draw(rng)
        self.written = written
        low, high = self.family.span
        self.edges = np.linspace(low, high, BINS + 1)
        self.mean = low + (high - low) * rng.uniform(0.5, 0.85)
        self.sigma = (high - low) * rng.uniform(0.015, 0.03)
        self.truth = self.family.truth | {"B": 10 ** rng.uniform(4, 5.3), "mu": 0.0}
        if written:
            self.truth |= {"mean": self.mean, "sigma": self.sigma}
        under = np.interp(self.mean, self.edges[1:], self.rates(self.truth))
        self.truth["mu"] = (25 if written else 4) * np.sqrt(5 * under + 5)
        self.counts = rng.poisson(self.rates(self.truth))

    def analysis(self):
        signal = {"shape": "gaussian", "mean": self.mean, "sigma": self.sigma}
        if self.written:
            signal = {"shape": "formula", "formula": "exp(-(x - mean)^2 / (2*sigma^2))"}
        samples = {
            "background": {"shape": "formula", "formula": self.family.formula, "yield": "B"},
            "signal": signal | {"yield": "mu"},
        }
        channel = {"data": self.counts, "bins": self.edges, "samples": samples}
        return {"channels": {"c": channel}, "poi": "mu"}

    @np.errstate(all="ignore")
    def rates(self, values):
        nodes, weights = special.roots_legendre(40)
        x = self.edges[:-1, None] + np.diff(self.edges)[:, None] * (1 + nodes) / 2
        logs = self.family.log_density(x, *(values[name] for name in self.family.truth))
        background = np.exp(logs - logs.max()) @ weights
        pulls = (self.edges - values.get("mean", self.mean)) / values.get("sigma", self.sigma)
        peak = np.diff(special.ndtr(pulls))
        peak /= peak.sum() if self.written else 1.0
        return values["B"] * background / background.sum() + values["mu"] * peak

    def twice_nll(self, values):
        return -2 * stats.poisson.logpmf(self.counts, self.rates(values)).sum()

    def fit_from_the_truth(self):
        """−2 ln L at the minimum of the deviance, by a trust region."""

        @np.errstate(all="ignore")
        def residuals(point):
            rates = self.rates(dict(zip(self.truth, point, strict=True)))
            deviance = 2 * special.kl_div(self.counts, rates)
            return np.nan_to_num(np.sign(rates - self.counts) * np.sqrt(deviance), nan=1e3)

        start = np.array(list(self.truth.values()))
        sizes = np.where(start == 0, self.edges[-1] ** -3.0, np.abs(start))
        low = [0 if name == "mu" else -np.inf for name in self.truth]
        found = optimize.least_squares(
            lambda y: residuals(y * sizes), start / sizes, "3-point", (low, np.inf), x_scale="jac"
        )
        return self.twice_nll(dict(zip(self.truth, found.x * sizes, strict=True)))
