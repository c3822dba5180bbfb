"""Checks that global p-values are uniform when there is no signal.

Each pseudo-experiment gets a search with toys of its own. It takes a few minutes of one core;
give the number of pseudo-experiments to change that.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import hepinfer

SPECTRA = Path(__file__).resolve().parents[2] / "data" / "spectra"
TOYS = 200


def template_model():
    """A template with MC statistical errors, a normalisation and a shape systematic."""
    edges = np.linspace(100, 160, 21)
    nominal = 60 * np.exp(-np.arange(20) / 10)
    tilt = {"up": {"counts": nominal * np.linspace(0.9, 1.1, 20)}, "down": "mirror"}
    source = {"counts": nominal, "errors": np.sqrt(nominal / 5)}
    samples = {
        "background": {"source": source, "systematics": {"rate": "10%", "tilt": tilt}},
        "signal": {"shape": "gaussian", "mean": "mass", "sigma": 3, "yield": "mu"},
    }
    channel = {"data": np.round(nominal), "bins": edges, "samples": samples}
    parameters = {"mass": {"range": [105, 155]}}
    return hepinfer.load(
        {"channels": {"c": channel}, "parameters": parameters, "search_over": "mass"}
    )


def main(count):
    models = {name: hepinfer.load(SPECTRA / f"{name}.yaml") for name in ("diphoton", "rare")}
    for name, model in (models | {"template": template_model()}).items():
        data = model.simulate(model.point({"mu": 0}), np.random.default_rng(0), count)
        searches = (
            hepinfer.search(model.with_data(data.take([k])), method="toys", toys=TOYS, seed=k)
            for k in range(count)
        )
        p = np.array([found.global_.p for found in searches])
        shares = ", ".join(f"{(p <= level).mean():.3f} below {level}" for level in (0.05, 0.2, 0.5))
        print(
            f"{name}: Kolmogorov p = {stats.kstest(p, 'uniform').pvalue:.2f}; {shares}", flush=True
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
