"""Small models whose answers are known in closed form."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtr

from hepinfer.api.loading import load
from hepinfer.model.model import Model
from hepinfer.model.parameters import GaussianConstraint, Parameter
from hepinfer.model.specification import Specification
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

# The uncertainty of the offset: large enough beside the unit noise that leaving it out shows.
OFFSET = 0.75
SIGMA = math.hypot(1, OFFSET)

# Off the middle of the spectrum, where a search might start.
PEAK = 52.0
# Two bins, so that binning hardly blurs the peak.
PEAK_WIDTH = 2.0
# Five widths from the ends of the spectrum, so that no signal is cut off.
MASSES = (10.0, 90.0)

# Points whose slope is between two and three standard errors from 0.
LINE_X = np.arange(6.0)
LINE_Y = np.array([0.8, 1.9, 1.4, 3.3, 2.6, 3.9])
# So wide that the posterior is within 1% of a standard error of the best fit.
LINE_PRIOR = 10.0


class _Measurement(Term):
    """One reading of mu + offset, with unit Gaussian noise."""

    names: tuple[str, ...] = ("mu", "offset")

    def __init__(self, reading: float) -> None:
        self.observed = np.array([reading])

    def log_likelihood(self, x: Array, data: Array) -> Array:
        return -((data - self.expected(x))[:, 0] ** 2 + math.log(2 * math.pi)) / 2

    def expected(self, x: Array) -> Array:
        return x.sum(axis=1, keepdims=True)

    def simulate(self, x: Array, rng: np.random.Generator) -> Array:
        return rng.normal(self.expected(x))


class _Control(_Measurement):
    """One reading of the offset alone."""

    names = ("offset",)


def gaussian(reading: float, control: float | None = None) -> Model:
    """mu ≥ 0, measured with a constrained offset. Asymptotic formulae are exact for it.

    Parameters
    ----------
    reading
        The reading of mu + offset, with unit noise. Alone it measures mu within `SIGMA`.
    control
        A reading of the offset, with unit noise, if there is one.
    """
    offset = Parameter("offset", constraint=GaussianConstraint(0.0, OFFSET))
    parameters = (Parameter("mu", 1.0, low=0.0), offset)
    terms = [_Measurement(reading)]
    if control is not None:
        terms.append(_Control(control))
    return Model(Specification(parameters, terms=tuple(terms), pois=("mu",)))


def counts(observed: list[float], signal: list[float], background: list[float]) -> Model:
    """Poisson counts over a known background.

    Parameters
    ----------
    observed, signal, background
        For each bin: the count, the signal at mu = 1, and the background.
    """
    samples = {"signal": {"source": signal, "factor": "mu"}, "background": {"source": background}}
    channel = {"data": observed, "samples": samples, "mc_statistics": False}
    return load({"channels": {"counts": channel}})


def mirrored() -> Model:
    """A count of 1000 + 100 c², which cannot tell c = 3 from −3."""
    samples = {"signal": {"source": [100.0], "factor": "c^2"}, "background": {"source": [1000.0]}}
    channel = {"data": [1900], "samples": samples, "mc_statistics": False}
    parameters = {"c": {"range": [-10, 10]}}
    return load({"channels": {"counts": channel}, "parameters": parameters, "poi": "c"})


def spectrum_counts(peak: float = PEAK) -> tuple[Array, Array, Array]:
    """Observed counts, unit signal and background of `spectrum`, in bins of width 1.

    Parameters
    ----------
    peak
        The mass of the signal.
    """
    signal = np.diff(ndtr((np.arange(101) - peak) / PEAK_WIDTH))
    background = np.full(100, 1e4)
    return np.round(background + 880 * signal), signal, background


def spectrum(peak: float = PEAK) -> Model:
    """A peak of unknown mass, of about 3.3σ, on a known flat background.

    Parameters
    ----------
    peak
        Where the data has its excess.
    """
    observed, _, background = spectrum_counts(peak)
    samples = {
        "signal": {"shape": "gaussian", "mean": "mass", "sigma": PEAK_WIDTH, "yield": "mu"},
        "background": {"source": background.tolist()},
    }
    bins = {"count": 100, "range": [0, 100]}
    channel = {"bins": bins, "data": observed.tolist(), "samples": samples, "mc_statistics": False}
    parameters = {"mass": {"range": list(MASSES)}}
    return load(
        {
            "channels": {"spectrum": channel},
            "parameters": parameters,
            "poi": "mu",
            "search_over": "mass",
        }
    )


def line() -> Model:
    """A straight line through points with unit errors, with priors N(0, `LINE_PRIOR`)."""
    events = {"x": LINE_X, "y": LINE_Y, "error": np.ones(len(LINE_X))}
    response = {"column": "y", "distribution": "gaussian", "error": "error"}
    regression = {"data": {"events": events}, "response": response, "features": ["x"]}
    prior = {"prior": f"gaussian:0:{LINE_PRIOR}"}
    return load(
        {"regression": regression, "parameters": {"intercept": prior, "x": prior}, "poi": "x"}
    )
