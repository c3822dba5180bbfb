import runpy
from itertools import pairwise

import numpy as np
import pytest
import uproot
from scipy import integrate, stats
from scipy.special import voigt_profile

import hepinfer
from hepinfer.model.term import differentiate
from hepinfer.plugin import Extension
from hepinfer.plugin.registry import registry
from support import BUNDLED, REAL, reference_cases


def double_crystal_ball(x):
    def unscaled(t):
        side, alpha, n = (-t, 1.0, 3.0) if t < 0 else (t, 2.0, 5.0)
        if side <= alpha:
            return np.exp(-(t**2) / 2)
        return (n / alpha) ** n * np.exp(-(alpha**2) / 2) * (n / alpha - alpha + side) ** -n

    parts = [(-np.inf, -1), (-1, 2), (2, np.inf)]
    return unscaled((x - 150) / 4) / (4 * sum(integrate.quad(unscaled, *p)[0] for p in parts))


PEAK = {"mean": 150, "sigma": 4}
PEAKS = {
    "gaussian": ({"shape": "gaussian"}, PEAK, stats.norm(150, 4).pdf),
    "low tail": (
        {"shape": "crystal_ball"},
        {**PEAK, "alpha": 1.2, "n": 3},
        stats.crystalball(1.2, 3, 150, 4).pdf,
    ),
    "high tail": (
        {"shape": "crystal_ball", "tail": "high"},
        {**PEAK, "alpha": 1.2, "n": 3},
        lambda x: stats.crystalball.pdf(300 - x, 1.2, 3, 150, 4),
    ),
    "two tails": (
        {"shape": "double_crystal_ball"},
        {**PEAK, "alpha_low": 1, "n_low": 3, "alpha_high": 2, "n_high": 5},
        double_crystal_ball,
    ),
    "breit_wigner": (
        {"shape": "breit_wigner"},
        {"mean": 150, "width": 5},
        stats.cauchy(150, 2.5).pdf,
    ),
    "voigt": (
        {"shape": "voigt"},
        {"mean": 150, "sigma": 1, "width": 3},
        lambda x: voigt_profile(x - 150, 1, 1.5),
    ),
}
SMOOTH = {
    "exponential": ({"shape": "exponential"}, {"slope": -0.1}, lambda x: np.exp(-0.1 * (x - 100))),
    "exp_polynomial": (
        {"shape": "exp_polynomial", "degree": 2},
        {"c1": -2, "c2": 0.5},
        lambda x: np.exp(-2 * (x - 150) / 50 + 0.5 * ((x - 150) / 50) ** 2),
    ),
    "bernstein": (
        {"shape": "bernstein", "degree": 2},
        {"c1": 3, "c2": 0.5},
        lambda x: (200 - x) ** 2 + 6 * (x - 100) * (200 - x) + 0.5 * (x - 100) ** 2,
    ),
    "power_law": ({"shape": "power_law"}, {"c1": -5}, lambda x: (x / 100) ** -5.0),
    "dijet": (
        {"shape": "dijet", "energy": 500},
        {"p1": 8, "p2": 4, "p3": 0.3},
        lambda x: (1 - x / 500) ** 8 / (x / 500) ** (4 + 0.3 * np.log(x / 500)),
    ),
    "formula": (
        {"shape": "formula", "formula": "(x - 100)^a * exp(-x/b)"},
        {"a": 0.5, "b": 30},
        lambda x: (x - 100) ** 0.5 * np.exp(-x / 30),
    ),
    "callable": ({"shape": lambda x, a: 1 / (x - a)}, {"a": 90}, lambda x: 1 / (x - 90)),
}
EDGES = np.array([100, 120, 141, 148, 150, 151, 158, 175, 200])


def alone(name, unbinned):
    """One shape of 1000 events, with every argument a parameter held at a known value."""
    kind, values, density = (PEAKS | SMOOTH)[name]
    sample = {**kind, **{key: f"p_{key}" for key in values}, "yield": "size"}
    settings = {f"p_{key}": {"fixed": value} for key, value in values.items()}
    channel = {"blind": True, "samples": {"s": sample}}
    channel |= {"unbinned": True, "range": [100, 200]} if unbinned else {"bins": EDGES}
    model = hepinfer.load(
        {"channels": {"c": channel}, "parameters": settings | {"size": {"fixed": 1000}}}
    )
    areas = np.array([integrate.quad(density, *p, epsabs=0)[0] for p in pairwise(EDGES)])
    scale = 1000 / (1 if name in PEAKS else areas.sum())
    x = model.start[model.columns[0]][None]
    return model.terms[0], x, scale * areas, lambda at: scale * np.vectorize(density)(at)


@pytest.mark.parametrize("name", PEAKS | SMOOTH)
def test_bins_hold_the_integral_and_its_derivatives(name):
    term, x, areas, _ = alone(name, unbinned=False)
    rates, jacobian = term.jacobian(x)
    np.testing.assert_allclose(rates[0], areas, rtol=1e-6, atol=1e-12)
    numeric = differentiate(term.rates, x, 1e-6 * np.abs(x))[1]
    np.testing.assert_allclose(jacobian, numeric, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", PEAKS | SMOOTH)
def test_the_extended_likelihood_and_its_gradient(name):
    term, x, areas, density = alone(name, unbinned=True)
    events = np.array([131.0, 147.5, 150.2, 163.0])
    data = np.column_stack([events, np.ones(4)])[None]
    value, gradient = term.gradient(x, data)
    assert value[0] == pytest.approx(np.log(density(events)).sum() - areas.sum(), abs=1e-5)
    numeric = differentiate(lambda at: term.log_likelihood(at, data), x, 1e-6 * np.abs(x))[1]
    np.testing.assert_allclose(gradient, numeric, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", reference_cases("spectra"))
def test_the_reference_fits_and_limits(case):
    model = hepinfer.load(REAL / "spectra" / case["file"])
    fit = hepinfer.fit(model)
    assert fit.valid
    assert fit.parameters["mass"].value == pytest.approx(case["mass"], abs=1e-4)
    assert fit.parameters["mu"].value == pytest.approx(case["poi_hat"], rel=1e-5)
    if "limit_at_best_mass" in case:
        limit = hepinfer.limit(model, mass=case["mass"], method="asymptotic")
        assert limit.limit == pytest.approx(case["limit_at_best_mass"], rel=1e-5)


def test_shapes_mix_with_templates_systematics_and_other_channels(spectra):
    flat = {"source": {"counts": np.full(50, 4.0)}, "factor": "k", "systematics": {"lumi": "10%"}}
    peak = {"shape": "gaussian", "mean": "mass * scale", "sigma": "mass / 50", "yield": 20}
    peak |= {"factor": "mu", "systematics": {"lumi": "5%"}}
    constraint = {"scale": {"gaussian": {"mean": 1, "sigma": 0.01}}}
    analysis = spectra.analysis(np.full(50, 5), flat, peak, constraint, mc_statistics=False)
    analysis["channels"]["control"] = {
        "data": [90],
        "samples": {"b": {"source": [50.0], "factor": "k"}},
    }
    model = hepinfer.load(analysis)
    x = model.point({"mu": 2, "k": 1.5, "lumi": 1, "mass": 150, "scale": 1.02})
    control, mixed = (part[0] for part in model.expected(x).parts)
    assert control == pytest.approx([75])
    assert mixed == pytest.approx(6 * 1.1 + 42 * np.diff(stats.norm.cdf(spectra.edges, 153, 3)))
    numeric = differentiate(model.log_likelihood, x[None], np.full((1, len(x)), 1e-6))[1]
    np.testing.assert_allclose(model.gradient(x)[1], numeric, rtol=1e-5, atol=1e-5)


def test_templates_are_interpolated_in_position_width_and_yield(spectra):
    def peak(mass):
        return (300 - mass) * np.diff(stats.norm.cdf(spectra.edges, mass, mass / 30))

    signal = {"templates": {m: {"counts": peak(m)} for m in (120, 150, 180)}, "factor": "mu"}
    analysis = spectra.analysis(spectra.counts(1000, 0), signal=signal)
    with pytest.raises(hepinfer.InputError, match="reach from 120 to 180"):
        hepinfer.load(analysis)
    model = hepinfer.load(analysis | {"parameters": {}})
    for mass, tolerance in ((150, 1e-10), (120, 1e-10), (133.3, 0.015), (171, 0.015)):
        x = model.point({"mu": 1, "mass": mass})[model.columns[0]]
        found = model.terms[0].yields(x[None])[0][0, 1]
        assert np.abs(found - peak(mass)).max() < tolerance * peak(mass).max()


@pytest.mark.parametrize("formula", ["exp(-k*x)", "p0*exp(k*x)", "exp(a + b*x)", "exp(-x/tau)"])
def test_a_formula_needs_no_start_values_and_may_carry_a_scale(spectra, formula):
    counts = spectra.counts(5000, 100)
    written = hepinfer.fit(spectra.analysis(counts, {"shape": "formula", "formula": formula}))
    built_in = hepinfer.fit(spectra.analysis(counts))
    assert written.valid
    assert written.twice_nll == pytest.approx(built_in.twice_nll, abs=1e-5)
    assert written.parameters["mu"].error == pytest.approx(
        built_in.parameters["mu"].error, rel=1e-3
    )


def test_a_polynomial_formula_may_have_any_signs(spectra):
    u = (spectra.centres - 100) / 100
    counts = np.random.default_rng(1).poisson(5 * (1 - u + 0.8 * u**2) + 14 * spectra.signal)
    formula = {"shape": "formula", "formula": "p0 + p1*x + p2*x^2"}

    def twice_nll(counts, background):
        return hepinfer.fit(spectra.analysis(counts, background), mass=150).twice_nll

    bernstein = {"shape": "bernstein", "degree": 2}
    assert twice_nll(counts, formula) == pytest.approx(twice_nll(counts, bernstein), abs=1e-5)
    analysis = spectra.analysis(100 * counts, formula, parameters={"p0": {"start": 1}})
    assert hepinfer.fit(analysis, mass=150).twice_nll == pytest.approx(
        twice_nll(100 * counts, bernstein), abs=1e-5
    )
    with pytest.raises(hepinfer.InputError, match="Remove the 'yield'"):
        twice_nll(counts, {**formula, "yield": "n"})
    many = 1e3 * (0.2 + u + u**2)
    assert twice_nll(many, {**formula, "yield": "n"}) == pytest.approx(twice_nll(many, bernstein))


@pytest.mark.parametrize("formula", ["exp(-(x - m)^2 / s)", "exp(-x/t + b*x^2)"])
def test_start_values_are_found_on_the_right_side_of_a_pole(spectra, formula):
    counts = 1e4 * np.exp(-0.03 * spectra.centres + 5e-5 * spectra.centres**2)
    background = {"shape": "formula", "formula": formula}
    written = hepinfer.fit(spectra.analysis(counts, background), mass=150)
    built_in = hepinfer.fit(
        spectra.analysis(counts, {"shape": "exp_polynomial", "degree": 2}), mass=150
    )
    assert written.twice_nll == pytest.approx(built_in.twice_nll, abs=1e-4)


def test_a_misleading_start_makes_no_false_peak(spectra):
    counts, background = spectra.counts(20_000, 0), {"shape": "formula", "formula": "exp(-x/t)"}
    right = hepinfer.fit(spectra.analysis(counts))
    for start, notes in ((-5, 1), (30, 0)):
        fit = hepinfer.fit(spectra.analysis(counts, background, parameters={"t": {"start": start}}))
        assert fit.twice_nll == pytest.approx(right.twice_nll, abs=1e-5)
        assert len(fit.notes) == notes


def test_integrals_follow_a_width_that_is_fixed_later(spectra):
    peak = {"shape": "voigt", "mean": "mass", "sigma": "s", "width": 0, "yield": "mu"}
    analysis = spectra.analysis(
        spectra.counts(5000, 300), signal=peak, parameters={"s": {"start": 3}}
    )
    model = hepinfer.load(analysis, fix={"s": 0.1})
    with_signal, without = (
        model.expected(model.point({"mass": 150.1, "mu": mu})).parts[0][0] for mu in (1, 0)
    )
    right = np.diff(stats.norm.cdf(spectra.edges, 150.1, 0.1))
    np.testing.assert_allclose(with_signal - without, right, atol=1e-6)
    with pytest.raises(hepinfer.InputError, match="too narrow"):
        peak["width"] = 1e-3
        hepinfer.load(analysis, fix={"s": 1e-3})


def test_a_peak_is_found_over_a_template_that_starts_far_too_low(spectra):
    template = {"source": {"counts": 500 * spectra.background}, "factor": "k"}
    peak = {"shape": "gaussian", "mean": "mean", "sigma": "sigma", "yield": "mu"}
    analysis = spectra.analysis(1e4 * spectra.background + 200 * spectra.signal, template, peak)
    fit = hepinfer.fit({"channels": analysis["channels"]})
    found = [fit.parameters[name].value for name in ("k", "mean", "sigma", "mu")]
    assert found == pytest.approx([20, 150, 3, 200], rel=1e-4)


def test_a_plugin_adds_a_shape(spectra, monkeypatch):
    def decay(x, life=20.0):
        return np.exp(-x / life)

    added = Extension(kind="shape", name="decay", api_version=1, summary="", build=decay)
    monkeypatch.setitem(registry().found, ("shape", "decay"), added)
    fit = hepinfer.fit(
        spectra.analysis(1e4 * spectra.background + 99 * spectra.signal, {"shape": "decay"})
    )
    assert fit.parameters["c_b_life"].value == pytest.approx(40, rel=1e-5)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"shape": "gausian"}, "Did you mean 'gaussian'"),
        ({"shape": "gaussian", "sigam": 2}, "Did you mean 'sigma'"),
        ({"shape": "gaussian", "sigma": -2}, "at least 0"),
        ({"shape": "gaussian", "sigma": 0}, "widths are positive"),
        ({"shape": "gaussian", "sigma": "0.01 * mas"}, "'mas' is no parameter"),
        ({"shape": "gaussian", "sigma": [1, 5]}, "go under 'parameters'"),
        ({"shape": "gaussian", "yield": 10**400}, "finite number"),
        ({"shape": "gaussian", "degree": 2}, "has no 'degree'"),
        ({"shape": "dijet"}, "needs its 'energy'"),
        ({"shape": "dijet", "energy": 13}, "units of the variable"),
        ({"shape": "formula", "formula": "exp(-a*m)"}, "has no x"),
        ({"shape": "formula", "formula": "sqrt(150 - x)"}, "holds in the whole range"),
        ({"shape": "formula", "formula": "x - 120"}, "from 100 to 102"),
        ({"shape": lambda x, a: a[1]}, "shape function failed"),
        ({"shape": 3}, "name of a shape"),
    ],
)
def test_bad_shapes_are_refused(spectra, sample, message):
    with pytest.raises(hepinfer.InputError, match=message):
        hepinfer.load(spectra.analysis(spectra.counts(500, 0), sample))


CHARMONIUM = """\
channels:
  dimuon:
    variable: "sqrt(2*Muon_pt[0]*Muon_pt[1]*(cosh(Muon_eta[0]-Muon_eta[1])
      - cos(Muon_phi[0]-Muon_phi[1])) + 4*0.10566^2)"
    cut: "nMuon == 2 && Muon_charge[0] != Muon_charge[1]"
    unbinned: true
    range: [2.5, 4.2]
    data: {file: FILE}
    samples:
      continuum: {shape: exp_polynomial, degree: 2}
      jpsi: {shape: double_crystal_ball, mean: jpsi, sigma: sigma}
      psi2s: {shape: gaussian, mean: psi2s, sigma: 1.2 * sigma, yield: mu}
"""


@pytest.mark.real_data
def test_the_charmonium_peaks_are_found_without_start_values(tmp_path):
    path = tmp_path / "charmonium.yaml"
    path.write_text(CHARMONIUM.replace("FILE", str(REAL / "root" / "open-data-example.root")))
    fit = hepinfer.fit(path)
    assert fit.valid
    assert fit.parameters["jpsi"].value == pytest.approx(3.0969, abs=0.01)
    assert fit.parameters["psi2s"].value == pytest.approx(3.6861, abs=0.02)
    assert fit.parameters["mu"].value > 5 * fit.parameters["mu"].error


def test_the_bundled_spectra_are_what_their_script_makes(tmp_path):
    runpy.run_path(str(BUNDLED / "make_spectra.py"))["main"](tmp_path)
    for path in (tmp_path / "spectra").glob("*.yaml"):
        assert path.read_text() == (BUNDLED / "spectra" / path.name).read_text()
    with (
        uproot.open(tmp_path / "spectra" / "spectra.root") as made,
        uproot.open(BUNDLED / "spectra" / "spectra.root") as kept,
    ):
        assert made.keys() == kept.keys()
        np.testing.assert_array_equal(made["diphoton"].values(), kept["diphoton"].values())
