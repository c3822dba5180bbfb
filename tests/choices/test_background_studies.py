"""The bias study, the spurious signal and the F-test."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepinfer
from background_choices import EDGES, PARTS, channel, counts, fitted, load, peak, shares
from hepinfer.errors import InputError

DATA = counts(events=8000)


@pytest.fixture(scope="module")
def model():
    return load(channel(DATA))


def asimov(function, model):
    fit = hepinfer.fit(model, fix={"c0_b_index": function}).parameters
    own = [each.value for name, each in fit.items() if function in name]
    return fit["c0_b_yield"].value * shares(function, *own)


def signed_root(data, function, mu):
    level, best = fitted(data, function)
    return np.sign(best - mu) * np.sqrt(2 * (fitted(data, function, mu)[0] - level))


def check_stored(result, tmp_path):
    result.save(tmp_path / "result.json")
    assert hepinfer.load_result(tmp_path / "result.json") == result
    assert all(result.plot(name).axes for name in result.plots())
    assert result.summary() in str(result)


def test_mean_pulls_are_those_of_the_asimov_data(model, tmp_path):
    found = hepinfer.bias(model, strength=60, toys=250)
    assert len(found.pulls) == 12
    for row in found.pulls:
        if row.fitted == row.truth:
            assert row.mean == pytest.approx(0, abs=4 * row.mean_error)
            assert row.width == pytest.approx(1, abs=4 * row.width_error)
            assert row.coverage == pytest.approx(0.6827, abs=4 * row.coverage_error)
        elif row.fitted in PARTS:
            expected = signed_root(asimov(row.truth, model) + 60 * peak(), row.fitted, 60)
            assert row.mean == pytest.approx(expected, abs=4 * row.mean_error)
        else:
            assert abs(row.mean) < 0.5
    assert max(abs(row.mean) for row in found.pulls) > 1
    check_stored(found, tmp_path)


def test_the_spurious_signal_in_asimov_data(model, tmp_path):
    found = hepinfer.spurious(model)
    for curve in (curve for curve in found.curves if curve.fitted in PARTS):
        data = asimov(curve.truth, model)
        assert curve.strength[0] == pytest.approx(fitted(data, curve.fitted)[1], abs=0.1)
        assert curve.z[0] == pytest.approx(signed_root(data, curve.fitted, 0), abs=3e-3)
    check_stored(found, tmp_path)


def test_the_spurious_signal_in_a_template_against_mass(tmp_path):
    given = channel(DATA, mean="mass")
    model = load(given, parameters={"mass": {"range": [140, 180]}}, search_over="mass")
    simulated = np.round(1e9 * shares("power", -2.2))
    found = hepinfer.spurious(model, template=load(channel(simulated)), function="exp_polynomial:1")
    scaled = simulated * DATA.sum() / simulated.sum()
    assert (found.masses[0], found.masses[-1]) == (140, 180)
    assert found.curves[0].strength[0] == pytest.approx(fitted(scaled, "exponential")[1], abs=0.1)
    check_stored(found, tmp_path)


def test_the_f_test_finds_the_degree(tmp_path):
    t = np.linspace(-1, 1, 2501)
    t = (t[1:] + t[:-1]) / 2

    def rates(c):
        return np.exp(np.polyval(c, t)).reshape(len(EDGES) - 1, -1).mean(axis=1)

    def level(degree):
        def cost(c):
            return -stats.poisson.logpmf(data, rates(c)).sum()

        return 2 * optimize.minimize(cost, [0] * degree + [6.0], method="Powell", tol=1e-10).fun

    data = np.random.default_rng(3).poisson(rates([0.3, -1, 6]))
    found = hepinfer.ftest(load(channel(data)), family="exp_polynomial", fix={"mu": 0})
    assert found.degree == 2
    gain = level(2) - level(3)
    row = found.degrees[2]
    assert (row.gain, row.p) == pytest.approx((gain, stats.chi2.sf(gain, 1)), abs=2e-3)
    assert not row.by_toys
    check_stored(found, tmp_path)


def test_the_f_test_of_sidebands_ignores_the_window():
    def gains(data):
        model = load({**channel(data), "blind": [132, 148]}, parameters={"mu": {"start": 1}})
        options = {"family": "exp_polynomial", "max_degree": 0}
        return [row.gain for row in hepinfer.ftest(model, sidebands=True, **options).degrees]

    assert gains(DATA) == gains(DATA + 500 * (np.abs(EDGES[:-1] - 138) < 3))
    assert gains(DATA)[0] > 100


def test_the_f_test_of_few_events_uses_toys():
    model = load(channel(counts(events=15, signal=0)))
    found = hepinfer.ftest(
        model, family="exp_polynomial", fix={"mu": 0}, max_degree=0, precision=0.5
    )
    assert found.degrees[0].by_toys
    assert found.degrees[0].error > 0


@pytest.mark.parametrize(
    ("question", "options", "words"),
    [
        ("bias", {"function": "bernstein"}, "FAMILY:DEGREE"),
        ("bias", {"fix": {"c0_b_index": 0}}, "no choice"),
        ("spurious", {"index": "other"}, "which choice"),
        ("ftest", {"family": "spline"}, "no family"),
        ("ftest", {"channel": "c1"}, "No channel"),
    ],
)
def test_refusals(model, question, options, words):
    with pytest.raises(InputError, match=words):
        hepinfer.ask(question, model, **options)
