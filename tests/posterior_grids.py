"""Seeded models with several minima, and their posteriors summed on grids by NumPy alone."""

from typing import NamedTuple

import numpy as np
from scipy import special

import hepinfer


class Problem(NamedTuple):
    """A model, and on cells of its parameter of interest ln of the marginal likelihood ratio."""

    model: object
    edges: np.ndarray
    log_ratio: np.ndarray

    @property
    def prior(self):
        return f"uniform:{self.edges[0]}:{self.edges[-1]}"

    @property
    def shares(self):
        return special.softmax(self.log_ratio)

    @property
    def mean(self):
        return self.shares @ _centres(self.edges)

    @property
    def log_bayes_factor(self):
        return special.logsumexp(self.log_ratio) - np.log(len(self.log_ratio))

    def quantile(self, p):
        return np.interp(p, np.append(0, np.cumsum(self.shares)), self.edges)

    def highest(self, cl):
        """The ends of the pieces, from the densest cells of a ten times finer grid."""
        edges = np.linspace(self.edges[0], self.edges[-1], 10 * len(self.log_ratio) + 1)
        shares = np.interp(_centres(edges), _centres(self.edges), self.shares) / 10
        order = np.argsort(-shares)
        inside = np.zeros(len(shares) + 2, dtype=bool)
        inside[1 + order[: np.cumsum(shares[order]).searchsorted(cl) + 1]] = True
        return edges[np.flatnonzero(np.diff(inside))]


def _centres(edges):
    return (edges[1:] + edges[:-1]) / 2


def _problem(analysis, data, span, rates, nuisance=(0.0,), log_weights=0.0, cells=4000):
    """``rates(poi, nuisance)`` gives the expected counts, shape (nuisance values, bins)."""
    edges = np.linspace(*span, cells + 1)
    nuisance = np.asarray(nuisance)[:, None]

    def marginal(value):
        expected = np.atleast_2d(rates(value, nuisance))
        return special.logsumexp(np.log(expected) @ data - expected.sum(axis=1) + log_weights)

    log_ratio = np.array([marginal(value) for value in _centres(edges)]) - marginal(0.0)
    return Problem(hepinfer.load(analysis), edges, log_ratio)


def _templates(data, samples, poi, **parameters):
    channel = {"data": data.tolist(), "samples": samples, "mc_statistics": False}
    return {"channels": {"sr": channel}, "poi": poi, "parameters": parameters}


def _sample(counts, *factors, **more):
    return {"source": counts.tolist(), **({"factor": list(factors)} if factors else {}), **more}


def _polynomial(rng):
    """Terms of degree 0, 1 and 2 whose sum is positive, and nearly symmetric about its minimum."""
    sm = 10 ** rng.uniform(1.5, 3.3) * np.array([1, 0.4, 0.1])
    quadratic = sm * rng.uniform(0.02, 0.08, 3)
    linear = -2 * quadratic * (rng.uniform(1, 2.5) + rng.normal(0, 2, 3) / np.sqrt(sm))
    return sm, np.maximum(linear, -1.8 * np.sqrt(sm * quadratic)), quadratic


def quadratic(rng):
    """A Wilson coefficient, with a Gaussian uncertainty on the standard model."""
    sm, linear, square = _polynomial(rng)
    truth, error = rng.uniform(-2, 1), rng.uniform(0.005, 0.02)
    data = rng.poisson(sm + truth * linear + truth**2 * square)
    samples = {"sm": _sample(sm, "k"), "int": _sample(linear, "c"), "bsm": _sample(square, "c^2")}
    k = {"gaussian": {"mean": 1, "sigma": error}}
    pulls = np.linspace(-25, 25, 126)
    return _problem(
        _templates(data, samples, "c", c={"range": [-10, 10]}, k=k),
        data,
        (-10, 10),
        lambda c, z: sm * (1 + error * z) + c * linear + c**2 * square,
        pulls,
        -(pulls**2) / 2,
    )


def interference(rng):
    """A signal that interferes destructively with the background."""
    sm, linear, square = _polynomial(rng)
    truth = rng.choice([0.0, rng.uniform(0, 25)])
    data = rng.poisson(sm + np.sqrt(truth) * linear + truth * square)
    samples = {"b": _sample(sm), "int": _sample(linear, "sqrt(mu)"), "s": _sample(square, "mu")}
    return _problem(
        _templates(data, samples, "mu"),
        data,
        (0, 60),
        lambda mu, _: sm + np.sqrt(mu) * linear + mu * square,
        cells=30_000,
    )


def quadratic_nuisance(rng):
    """A signal beside an unknown Wilson coefficient, which has two solutions for a small signal."""
    sm, linear, square = _polynomial(rng)
    signal = np.sqrt(sm) * rng.uniform(0.5, 1.5, 3)
    truth = rng.uniform(-2, 1)
    data = rng.poisson(sm + truth * linear + truth**2 * square + rng.uniform(0, 3) * signal)
    samples = {"sm": _sample(sm), "int": _sample(linear, "c"), "bsm": _sample(square, "c^2")}
    return _problem(
        _templates(data, samples | {"s": _sample(signal, "mu")}, "mu", c={"range": [-10, 10]}),
        data,
        (0, 30),
        lambda mu, c: sm + c * linear + c**2 * square + mu * signal,
        _centres(np.linspace(-10, 10, 1501)),
        cells=1500,
    )


def two_coefficients(rng):
    """Two Wilson coefficients, whose posterior is a ring or several arcs of one."""
    sm, linear, square = _polynomial(rng)
    other = square * rng.uniform(0.7, 1.3, 3)
    c, d = rng.uniform(-2, 2, 2)
    data = rng.poisson(sm + c * linear + c**2 * square + d**2 * other)
    samples = {"sm": _sample(sm), "int": _sample(linear, "c"), "bsm": _sample(square, "c^2")}
    ranges = {"c": {"range": [-10, 10]}, "d": {"range": [-6, 8]}}
    return _problem(
        _templates(data, samples | {"other": _sample(other, "d^2")}, "c", **ranges),
        data,
        (-10, 10),
        lambda c, d: sm + c * linear + c**2 * square + d**2 * other,
        _centres(np.linspace(-6, 8, 801)),
        cells=2500,
    )


def one_sided(rng):
    """An excess that a systematic can explain, whichever way it is pulled."""
    background = 10 ** rng.uniform(2, 4) * np.array([1, 0.5])
    up, down = 1 + rng.uniform(0.03, 0.2, 2)
    signal = 0.02 * background * rng.uniform(0.95, 1.05, 2)
    data = rng.poisson(background * rng.uniform(1.05, 1.3))
    systematics = {"systematics": {"generator": {"up": up, "down": down}}}
    samples = {"s": _sample(signal, "mu"), "b": _sample(background, **systematics)}

    # Exponentials beyond ±1, joined by the sextic that matches two derivatives at both ends.
    powers = np.arange(1, 7)
    rows, targets = [], []
    for side, factor in ((1.0, up), (-1.0, down)):
        rows += [side**powers, powers * side ** (powers - 1), powers * (powers - 1) * side**powers]
        targets += [factor - 1, side * factor * np.log(factor), factor * np.log(factor) ** 2]
    pulls = _centres(np.linspace(-5, 5, 2001))
    inner = 1 + pulls[:, None] ** powers @ np.linalg.solve(rows, targets)
    factors = np.where(np.abs(pulls) < 1, inner, np.where(pulls > 0, up, down) ** np.abs(pulls))
    return _problem(
        _templates(data, samples, "mu"),
        data,
        (0, 40),
        lambda mu, factor: factor * background + mu * signal,
        factors,
        -(pulls**2) / 2,
        cells=2000,
    )


_BINS = np.linspace(100, 160, 41)
_BACKGROUND = 200 * np.exp(-(_centres(_BINS) - 100) / 30)


def _peak(mean, width):
    shares = np.diff(special.ndtr((_BINS - mean) / width))
    return shares / shares.sum(axis=-1, keepdims=True)


def _spectrum(data, mean, width, size, poi, **parameters):
    peak = {"shape": "gaussian", "mean": mean, "sigma": width, "yield": size}
    analysis = _templates(data, {"b": _sample(_BACKGROUND), "s": peak}, poi, **parameters)
    analysis["channels"]["sr"]["bins"] = _BINS.tolist()
    return analysis


def mass_scale(rng):
    """A narrow peak, which an uncertain mass scale may have moved by several widths."""
    width = rng.uniform(0.8, 1.5)
    peak = _peak(130 * (1 + 0.03 * rng.normal(0, 1.5)), width)
    data = rng.poisson(_BACKGROUND + rng.uniform(0, 90) * peak)
    scale = {"gaussian": {"mean": 1, "sigma": 0.03}}
    pulls = np.linspace(-6, 6, 601)
    return _problem(
        _spectrum(data, "130*scale", width, "mu", "mu", scale=scale),
        data,
        (0, 250),
        lambda mu, shapes: _BACKGROUND + mu * shapes[:, 0],
        _peak(130 * (1 + 0.03 * pulls[:, None]), width),
        -(pulls**2) / 2,
        cells=1000,
    )


def free_peak(rng):
    """The yield of a peak whose position is free, but not declared as searched over."""
    width = rng.uniform(1, 2)
    data = rng.poisson(_BACKGROUND + rng.uniform(0, 90) * _peak(rng.uniform(110, 150), width))
    return _problem(
        _spectrum(data, "m", width, "mu", "mu", m={"range": [105, 155]}),
        data,
        (0, 250),
        lambda mu, shapes: _BACKGROUND + mu * shapes[:, 0],
        _peak(_centres(np.linspace(105, 155, 601))[:, None], width),
        cells=1000,
    )


def peak_position(rng):
    """The position of a weak peak, as its shift from 130, with the yield integrated out."""
    width = rng.uniform(1, 2)
    data = rng.poisson(_BACKGROUND + rng.uniform(20, 60) * _peak(rng.uniform(110, 150), width))
    ranges = {"shift": {"range": [-25, 25]}, "n": {"range": [0, 200]}}
    return _problem(
        _spectrum(data, "130+shift", width, "n", "shift", **ranges),
        data,
        (-25, 25),
        lambda shift, n: _BACKGROUND + n * _peak(130 + shift, width),
        _centres(np.linspace(0, 200, 401)),
        cells=2000,
    )


FAMILIES = {
    family.__name__: family
    for family in (
        quadratic,
        interference,
        quadratic_nuisance,
        two_coefficients,
        one_sided,
        mass_scale,
        free_peak,
        peak_position,
    )
}


def with_bystanders(problem, count):
    """The same posterior of the parameter of interest, beside ``count`` more parameters."""
    channels = {
        f"control_{k}": {
            "data": [50],
            "samples": {"other": {"source": [48.0], "systematics": {f"bystander_{k}": "10%"}}},
            "mc_statistics": False,
        }
        for k in range(count)
    }
    return problem._replace(model=problem.model * hepinfer.load({"channels": channels}))


def pulls(problem, question, method, seed=0, **options):
    """The result, and how many of its errors it is from the grid's; the grid's own error counts."""
    step = problem.edges[1] - problem.edges[0]
    given = {"method": method, "prior": problem.prior, "seed": seed, **options}
    if question == "evidence":
        found = hepinfer.evidence(problem.model, **given)
        gap = found.log_bayes_factor - problem.log_bayes_factor
        return found, gap / np.hypot(found.error or 0.1, 0.003)
    if question == "sample":
        found = hepinfer.sample(problem.model, **given)
        return found, (found.parameters[found.poi].mean - problem.mean) / found.error
    if question == "limit":
        found = hepinfer.limit(problem.model, expected=False, **given)
        return found, (found.limit - problem.quantile(0.95)) / np.hypot(found.error, step / 10)
    found = hepinfer.interval(problem.model, cl=0.9, **given)
    right = problem.highest(0.9) if method == "hpd" else problem.quantile([0.05, 0.95])
    # Each end is compared with the nearest of the other's, so a lost or spurious piece shows.
    gaps = np.abs(np.ravel(found.intervals)[:, None] - right)
    worst = max(gaps.min(axis=0).max(), gaps.min(axis=1).max())
    return found, worst / np.hypot(found.error, step / 3)
