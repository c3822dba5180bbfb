"""Each density is fitted from an analysis without start values, and then simulated."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import hepinfer
from hepinfer.model.shapes.catalogue import BUILT_IN, named_shape
from hepinfer.model.shapes.tabulated import HistogramDensity, KernelEstimate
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
    if not unbinned or name in ("argus", "threshold"):
        check_model(model)


@pytest.mark.parametrize("kind", ["step", "interpolated", "kernels"])
def test_a_tabulated_density_is_fitted_beside_a_peak(kind, monkeypatch):
    rng = np.random.default_rng(1)
    sample = rng.triangular(SPAN[0], SPAN[0], 5700, 200_000)
    counts, edges = np.histogram(sample, 20, SPAN)
    shape = HistogramDensity(edges, counts, kind == "interpolated")
    if kind == "kernels":
        shape = KernelEstimate(SPAN, sample, mirror="both")
    monkeypatch.setitem(BUILT_IN, "table", lambda: shape)
    events = np.append(drawn(shape, [], rng), rng.normal(5280, 10, 500))
    samples = {"b": {"shape": "table"}, "s": {"shape": "gaussian", "yield": "mu"}}
    channel = {"unbinned": True, "range": list(SPAN), "data": events.tolist(), "samples": samples}
    model = hepinfer.load({"channels": {"c": channel}, "poi": "mu"})
    found = hepinfer.fit(model).parameters["mu"]
    assert abs(found.value - 500) < 3 * found.error < 150
    check_model(model)


def test_a_formula_with_landau_finds_the_fit_of_the_built_in_shape():
    events = stats.landau.rvs(5200, 12, EVENTS, random_state=1)
    counts, edges = np.histogram(events, 80, SPAN)

    def fitted(**sample):
        channel = {"bins": edges.tolist(), "data": counts.tolist(), "samples": {"s": sample}}
        found = hepinfer.fit({"channels": {"c": channel}, "poi": "m"}).parameters
        return found["m"].value, found["w"].value

    written = fitted(shape="formula", formula="TMath::Landau(x, m, w)")
    assert written == pytest.approx(fitted(shape="landau", mean="m", sigma="w"), abs=1e-3)


def test_expressions_load_neither_scipy_nor_numba():
    code = "import sys, hepinfer.expressions; sys.exit(bool({'scipy', 'numba'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(("name", "key"), [("argus", "end"), ("threshold", "b")])
def test_errors_that_would_mislead_are_withheld(name, key, monkeypatch):
    monkeypatch.setitem(TRUTHS, name, (TRUTHS[name][0], ()))
    monkeypatch.setitem(globals(), "EVENTS", 300)
    fit = hepinfer.fit(analysis(name, True)[0])
    assert not fit.valid
    assert np.isnan(fit.parameters[f"c_s_{key}"].error)
    assert fit.parameters["c_s_yield"].error == pytest.approx(np.sqrt(300), rel=0.02)
