"""What every family returns, and the pieces that they share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from minima.likelihood import Likelihood, Parameter

POSITIVE = (0.0, math.inf)


@dataclass(frozen=True)
class Card:
    """A Combine datacard, and the histograms of its ``shapes.root``."""

    text: str
    histograms: dict[str, np.ndarray] = field(default_factory=dict)

    def write(self, directory: Path) -> Path:
        if self.histograms:
            import uproot

            with uproot.recreate(directory / "shapes.root") as file:
                for name, contents in self.histograms.items():
                    file[name] = (contents.astype(float), np.arange(len(contents) + 1.0))
        path = directory / "card.txt"
        path.write_text(self.text)
        return path


@dataclass(frozen=True)
class Draw:
    """One model with its data, written once for hepinfer and once for the oracle.

    ``is_signal`` says that limits and significances are asked of it. ``is_counting`` says that
    its bins are few, so that one of them with few events makes the statistic discrete.
    """

    source: dict | Card
    likelihood: Likelihood
    is_signal: bool = True
    is_counting: bool = True


def log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None):
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


def zero_or_up_to(rng: np.random.Generator, most: float) -> float:
    """A true signal: none in a quarter of the models."""
    return 0.0 if rng.random() < 0.25 else rng.uniform(0, most)


def measured(
    rng: np.random.Generator,
    truth: float,
    sigma: float,
    nodes: int,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Parameter:
    """A nuisance parameter with a drawn auxiliary measurement."""
    mean = rng.normal(truth, sigma)
    span = (min(mean, truth) - 5 * sigma, max(mean, truth) + 5 * sigma)
    return Parameter(truth, span, nodes, bounds, mean, sigma)


def gaussian_setting(parameter: Parameter) -> dict:
    """An analysis file's entry for that auxiliary measurement."""
    return {"gaussian": {"mean": parameter.measured, "sigma": parameter.sigma}}


def observe(
    rng: np.random.Generator, means: Callable[..., np.ndarray], parameters: Sequence[Parameter]
) -> Likelihood:
    """The likelihood of counts drawn at the parameters' true values."""
    truth = np.array([p.truth for p in parameters], dtype=float)
    return Likelihood(means, parameters, rng.poisson(means(*truth[:, None, None])[0]))


def analysis(likelihood: Likelihood, samples: dict, poi: str, settings: dict | None = None) -> dict:
    """An analysis of one channel, from each sample's exact template and list of factors."""
    entries = {
        name: {"source": counts.tolist()} | ({"factor": factors} if factors else {})
        for name, (counts, factors) in samples.items()
    }
    channel = {"data": likelihood.counts.tolist(), "samples": entries}
    return {"channels": {"region": channel}, "parameters": settings or {}, "poi": poi}
