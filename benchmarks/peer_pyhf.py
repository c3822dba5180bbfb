"""The asymptotic limit with bands by pyhf with JAX, as a process of its own."""

import gzip
import json
import math
import sys

import pyhf
from scipy.optimize import brentq

pyhf.set_backend("jax", precision="64b")


def load(path):
    """A workspace's model, data and bounds, with the signal strength at least 0."""
    with gzip.open(path) as stream:
        workspace = pyhf.Workspace(json.load(stream))
    model = workspace.model()
    bounds = model.config.suggested_bounds()
    bounds[model.config.poi_index] = (0.0, bounds[model.config.poi_index][1])
    return model, workspace.data(model), bounds


def limits(path, low, high):
    """The observed and five expected limits. Each root starts from the tests already done."""
    model, data, bounds = load(path)
    done = {}

    def excess(mu, curve):
        if mu not in done:
            observed, expected = pyhf.infer.hypotest(
                mu, data, model, par_bounds=bounds, return_expected_set=True
            )
            done[mu] = [math.log(max(float(cls), 1e-300) / 0.05) for cls in (observed, *expected)]
        return done[mu][curve]

    for curve in range(6):
        below = max([low, *(mu for mu in done if done[mu][curve] > 0)])
        above = min([high, *(mu for mu in done if done[mu][curve] < 0)])
        yield brentq(excess, below, above, args=(curve,), rtol=1e-3)


if __name__ == "__main__":
    observed, *expected = limits(sys.argv[1], *map(float, sys.argv[2:]))
    print(json.dumps({"limit": observed, "expected": expected}))
