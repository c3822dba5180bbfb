"""Each density is fitted from an analysis without start values, and then simulated."""

import numpy as np
import pytest

import hepinfer
from hepinfer.model.shapes.catalogue import named_shape
from hepinfer.testing import check_model

SPAN = (5100.0, 5500.0)
EVENTS = 4000
# The true arguments of each shape, and those of them that users would hold.
TRUTHS = {
    "two_width_gaussian": ([5280, 18, 9], ()),
    "two_width_crystal_ball": ([5280, 15, 9, 1.0, 4, 1.5, 6], ("n_low", "n_high")),
    "gaussian_exp_tails": ([5280, 12, 0.8, 1.3], ()),
    "relativistic_breit_wigner": ([5280, 20], ()),
    "student_t": ([5280, 10, 3], ()),
    "johnson": ([5280, 15, 0.6, 1.2], ()),
    "novosibirsk": ([5280, 14, 0.25], ()),
    "bukin": ([5280, 14, -0.15, -0.05, -0.2], ()),
    "hypatia": (
        [5280, 25, -2.5, 0, 0, 1.5, 3, 2, 3],
        ("zeta", "beta", "n_low", "alpha_high", "n_high"),
    ),
    "landau": ([5200, 8], ()),
    "uniform": ([], ()),
    "chebyshev": ([-0.5, 0.2], ()),
    "polynomial": ([-1.7e-4], ()),
    "argus": ([5440, -20, 0.5], ("power",)),
    "threshold": ([5130, 60, -8, 0], ("b",)),
    "log_normal": ([5250, 0.015], ()),
    "gamma": ([3.5, 35, 5120], ()),
}


def drawn(shape, truth, rng):
    edges = np.linspace(*SPAN, 8001)
    areas = shape.areas(edges, [np.full((1, 1), float(each)) for each in truth])[0]
    return np.interp(rng.uniform(0, areas.sum(), EVENTS), np.append(0, areas.cumsum()), edges)


def analysis(name, unbinned, seed=1):
    truth, held = TRUTHS[name]
    settings = {"degree": len(truth)} if name in ("chebyshev", "polynomial") else {}
    shape = named_shape(name, SPAN, **settings)
    rng = np.random.default_rng(seed)
    events = drawn(shape, truth, rng)
    true = {slot.name: value for slot, value in zip(shape.slots, truth, strict=True)}
    samples = {"s": {"shape": name, **settings, **{key: true.pop(key) for key in held}}}
    if shape.peak:
        samples["b"] = {"shape": "exponential"}
        events = np.append(events, drawn(named_shape("exponential", SPAN), [-0.003], rng))
    channel = {"unbinned": True, "range": list(SPAN), "data": events.tolist()}
    if not unbinned:
        counts, edges = np.histogram(events, 80, SPAN)
        channel = {"bins": edges.tolist(), "data": counts.tolist()}
    return {"channels": {"c": {**channel, "samples": samples}}, "poi": "c_s_yield"}, true


@pytest.mark.parametrize("unbinned", [True, False])
@pytest.mark.parametrize("name", TRUTHS)
def test_a_fit_without_starts_finds_the_truth(name, unbinned):
    document, true = analysis(name, unbinned)
    model = hepinfer.load(document)
    fitted = hepinfer.fit(model).parameters
    for key, value in true.items():
        found = fitted[f"c_s_{key}"]
        assert abs(found.value - value) < 4 * found.error, key
    if not unbinned:
        check_model(model)
