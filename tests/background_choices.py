"""Spectra with a choice of backgrounds, and their likelihood written without hepinfer."""

import numpy as np
from scipy import optimize, special

import hepinfer

EDGES = np.linspace(100, 200, 26)
U = (EDGES - 100) / 100
PARTS = {
    "exponential": {"shape": "exponential"},
    "power": {"shape": "power_law"},
    "bernstein": {"shape": "bernstein", "degree": 2},
}
STARTS = {"exponential": [-0.015], "power": [-2.2], "bernstein": [0.4, 0.2]}


def peak(mean=140, sigma=5):
    return np.diff(special.ndtr((EDGES - mean) / sigma))


def shares(function, *c):
    """The share of each bin, from the integrals in closed form. Arguments may be arrays."""
    c = [np.asarray(each)[..., None] for each in c]
    if function == "exponential":
        running = np.exp(c[0] * (EDGES - 150))
    elif function == "power":
        running = (EDGES / 150) ** (c[0] + 1)
    else:
        running = -((1 - U) ** 3) / 3 + c[0] * (U**2 - 2 * U**3 / 3) + c[1] * U**3 / 3
    return np.diff(running) / (running[..., -1:] - running[..., :1])


def counts(function="exponential", events=3000, signal=40, seed=1):
    rates = events * shares(function, *STARTS[function]) + signal * peak()
    return np.random.default_rng(seed).poisson(rates)


def channel(data, mean=140, sigma=5, signal=None, **choice):
    samples = {
        "b": {"shape": "choice", "parts": PARTS, **choice},
        "s": {"shape": "gaussian", "mean": mean, "sigma": sigma, "yield": "mu", **(signal or {})},
    }
    return {"data": data, "bins": EDGES, "samples": samples}


def load(*channels, parameters=None, **more):
    named = {f"c{k}": each for k, each in enumerate(channels)}
    parameters = {"mu": {"range": [-1e4, 1e4]}, **(parameters or {})}
    return hepinfer.load({"channels": named, "parameters": parameters, "poi": "mu", **more})


def nll(data, rates):
    return (rates - special.xlogy(data, rates) + special.gammaln(data + 1)).sum(axis=-1)


def fitted(data, function, mu=None, penalty=0.5):
    """The penalised −ln L of one function, and its signal."""
    units = np.array([100.0, data.sum(), *STARTS[function]])

    def cost(y):
        signal, size, *c = y * units
        rates = size * shares(function, *c) + (signal if mu is None else mu) * peak()
        return nll(data, np.maximum(rates, 1e-9))

    found = optimize.minimize(cost, np.ones(len(units)), method="SLSQP", tol=1e-11)
    return found.fun + penalty * len(STARTS[function]), found.x[0] * units[0]


def envelope(data, mu=None):
    return min(fitted(data, function, mu)[0] for function in PARTS)
