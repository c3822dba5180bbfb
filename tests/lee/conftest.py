import numpy as np
import pytest
from scipy.special import ndtr


class Spectra:
    """Small analyses on 50 bins from 100 to 200."""

    edges = np.linspace(100, 200, 51)
    centres = (edges[1:] + edges[:-1]) / 2
    background = np.exp(-centres / 40) / np.exp(-centres / 40).sum()
    signal = np.diff(ndtr((edges - 150) / 3))

    def counts(self, background, signal, seed=1):
        return np.random.default_rng(seed).poisson(
            background * self.background + signal * self.signal
        )

    def analysis(self, counts, background=None, signal=None, parameters=None, **channel):
        peak = {"shape": "gaussian", "mean": "mass", "sigma": 3, "yield": "mu"}
        samples = {"b": background or {"shape": "exponential"}, "s": signal or peak}
        channel = {"data": counts, "bins": self.edges, "samples": samples, **channel}
        return {
            "channels": {"c": channel},
            "parameters": {"mass": {"range": [110, 190]}, **(parameters or {})},
            "search_over": "mass",
        }

    def unbinned(self, events, samples, span=(100, 200), **more):
        channel = {"variable": "m", "unbinned": True, "range": span, "samples": samples}
        return {"channels": {"c": {"data": {"events": {"m": events}}, **channel}}, **more}


@pytest.fixture(scope="session")
def spectra():
    return Spectra()
