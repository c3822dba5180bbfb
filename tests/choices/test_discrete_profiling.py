"""Discrete profiling, against enumeration and an independent likelihood."""

import itertools

import numpy as np
import pytest
from scipy import stats

import hepinfer
from background_choices import EDGES, PARTS, channel, counts, envelope, fitted, load, peak, shares
from hepinfer.errors import InputError
from hepinfer.fitting import branch, minimise_globally, variants
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import best_fit
from hepinfer_lee.experiments import Experiments, brute_force
from hepinfer_lee.hunt import Hunt

DATA = counts(seed=4)


@pytest.fixture(scope="module")
def model():
    return load(channel(DATA, index="f"))


def test_toys_get_the_lowest_penalised_fit(model):
    toys = model.simulate(model.point({"mu": 30}), np.random.default_rng(0), 12)
    free = minimise_globally(model, toys)
    held = minimise(model, toys, fix={"mu": 90.0})
    assert free.nll == pytest.approx([envelope(toy) for toy in toys.parts[0]], abs=1e-4)
    assert held.nll == pytest.approx([envelope(toy, 90) for toy in toys.parts[0]], abs=1e-4)
    assert len({*free.x[:, model.index("f")], *held.x[:, model.index("f")]}) > 1
    assert -model.log_likelihood(free.x, toys) + model.penalty(free.x) == pytest.approx(free.nll)


def test_the_fit_has_the_error_of_the_envelope(model):
    fit = hepinfer.fit(model)
    mu = fit.parameters["mu"]
    least = envelope(DATA)
    assert [2 * (envelope(DATA, mu.value + d) - least) for d in mu.minos] == pytest.approx(
        [1, 1], abs=2e-3
    )
    assert mu.error == pytest.approx(np.abs(mu.minos).mean())
    rises = {each.function: each.rise for each in fit.functions}
    assert rises == pytest.approx({f: 2 * (fitted(DATA, f)[0] - least) for f in PARTS}, abs=1e-3)
    best = min(rises, key=rises.get)
    for name, estimate in fit.parameters.items():
        if name.startswith(tuple(f"c0_b_{f}" for f in PARTS)):
            assert estimate.fixed == (best not in name) == (estimate.error == 0)


def test_intervals_and_scans_follow_the_envelope(model):
    least = envelope(DATA)
    found = hepinfer.interval(model, method="profile", cl=0.9545)
    assert [2 * (envelope(DATA, end) - least) for end in (found.low, found.high)] == pytest.approx(
        [4, 4], abs=3e-3
    )
    scan = hepinfer.scan(model, points=5)
    assert scan.twice_delta_nll == pytest.approx(
        [2 * (envelope(DATA, mu) - least) for mu in scan.axes[0]], abs=1e-3
    )


def test_the_defaults_use_toys(model):
    assert hepinfer.significance(model, precision=0.3).method == "toys"
    gof = hepinfer.gof(model, precision=0.3)
    best = min(PARTS, key=lambda function: fitted(DATA, function)[0])
    saturated = -stats.poisson.logpmf(DATA, DATA).sum()
    assert gof.method == "toys"
    assert gof.statistic == pytest.approx(
        2 * (fitted(DATA, best, penalty=0)[0] - saturated), abs=1e-3
    )
    assert gof.dof == len(DATA) - (4 if best == "bernstein" else 3)


@pytest.mark.parametrize(
    ("given", "function"), [("power", "power"), (2, "bernstein"), ("0", "exponential")]
)
def test_a_fixed_index_leaves_an_ordinary_model(model, given, function):
    fit = hepinfer.fit(model, fix={"f": given})
    level, mu = fitted(DATA, function, penalty=0)
    assert fit.twice_nll == pytest.approx(2 * level, abs=1e-4)
    assert fit.parameters["mu"].value == pytest.approx(mu, abs=0.05)
    assert fit.valid
    assert not fit.functions


def test_a_shared_index_pays_for_each_channel():
    other = counts(seed=5)
    model = load(channel(DATA, index="f", penalty=1), channel(other, index="f", penalty=1))
    sums = [fitted(DATA, f, 20, 1)[0] + fitted(other, f, 20, 1)[0] for f in PARTS]
    assert minimise(model, fix={"mu": 20.0}).nll[0] == pytest.approx(min(sums), abs=1e-4)


def test_the_search_among_many_combinations_finds_the_best():
    """A wide peak makes the functions disagree about the signal, so that channels move together."""
    signal = {"systematics": {"rate": "10%"}}
    model = load(*(channel(counts(seed=k), sigma=14, signal=signal) for k in range(4)))
    toys = model.simulate(model.point({"mu": 40}), np.random.default_rng(1), 25)
    every = [
        minimise(model, toys, fix=dict(zip(model.discrete, values, strict=True))).nll
        for values in itertools.product([0.0, 1.0, 2.0], repeat=4)
    ]
    assert len(set(np.argmin(every, axis=0))) > 5
    assert minimise(model, toys).nll == pytest.approx(np.min(every, axis=0), abs=1e-4)
    assert best_fit(model, toys.take([0])).nll[0] == pytest.approx(
        np.min(every, axis=0)[0], abs=1e-4
    )


def test_unbinned_points_draw_from_their_own_function():
    events = 100 + np.random.default_rng(0).exponential(60, 500)
    samples = channel(None)["samples"]
    given = {"variable": "m", "unbinned": True, "range": [100, 200], "samples": samples}
    model = load({"data": {"events": {"m": events}}, **given})
    flat = {"mu": 0, "c0_b_yield": 4000, "c0_b_exponential_slope": 0}
    steep = {"mu": 0, "c0_b_yield": 1000, "c0_b_index": 1, "c0_b_power_c1": -6}
    points = np.array([model.point(flat), model.point(steep)])
    means = [150, shares("power", -6) @ (EDGES[1:] + EDGES[:-1]) / 2]
    for data in (model.simulate(points, np.random.default_rng(1)), model.expected(points)):
        values, weights = data.parts[0].transpose(2, 0, 1)
        assert weights.sum(axis=1) == pytest.approx([4000, 1000], rel=0.1)
        assert np.average(values, axis=1, weights=weights) == pytest.approx(means, abs=2)
    assert hepinfer.fit(model).valid


def test_each_formula_holds_its_own_scale():
    parts = {"line": {"shape": "formula", "formula": "p0 + p1*x"}, "power": PARTS["power"]}
    fit = hepinfer.fit(load(channel(DATA, parts=parts)))
    assert not fit.parameters["c0_b_yield"].fixed
    assert fit.twice_nll == pytest.approx(2 * fitted(DATA, "power", penalty=0)[0], abs=1e-3)


def test_the_screen_of_a_search_follows_the_envelope():
    given = channel(counts(signal=0), mean="mass", sigma=8)
    hunt = Hunt(load(given, parameters={"mass": {"range": [110, 190]}}, search_over="mass"), False)
    experiments = Experiments.of(hunt)
    toys = experiments.draw(np.random.default_rng(0), 30)
    exact = brute_force(hunt.cells.model, hunt.grid, hunt.cells.data(toys)).z
    found, screened = experiments.statistics(toys, 1.0, 1.0)
    # Each function's own screen errs, and the envelope's may err by no more than the worst.
    model = hunt.cells.model
    errors = []
    for x, own in zip(variants(model, hunt.cells.null), experiments.screen.screens, strict=True):
        alone = brute_force(branch(model, x), hunt.grid, hunt.cells.data(toys)).z
        errors.append(np.abs(own.z(toys, 0.0)[0].max(axis=1) ** 2 - alone**2))
    assert np.all(np.abs(screened**2 - exact**2) < np.max(errors, axis=0) + 0.15)
    assert np.array_equal(found.z > 1, exact > 1)
    assert 5 < np.sum(exact > 1) < 28


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda m: hepinfer.fit(m, fix={"f": "powr"}), "no function 'powr'"),
        (lambda m: hepinfer.fit(m, fix={"f": 0.5}), "whole number"),
        (lambda m: hepinfer.fit(m, fix={"mu": "power"}), "finite number"),
        (lambda m: hepinfer.fit(m, range={"f": (0, 1)}), "no range"),
        (lambda m: hepinfer.scan(m, parameter="f"), "no profile"),
        (lambda m: hepinfer.scan(m, parameter="c0_b_power_c1"), "only some"),
        (lambda m: hepinfer.fit(m, method="map"), "cannot average"),
        (lambda m: hepinfer.limit(m, method="quadrature"), "cannot average"),
        (lambda m: load(channel(DATA, parts={"a": PARTS["power"]})), "two 'parts'"),
        (lambda m: load(channel(DATA, penalty=-1)), "at least 0"),
        (lambda m: load(channel(DATA, index=1)), "should be a name"),
        (lambda m: load(channel(DATA, index="mu")), "of interest"),
        (lambda m: load(channel(DATA, index="f", sigma="5 + f")), "no number"),
        (lambda m: load(channel(DATA, index="f"), parameters={"f": {"range": [0, 1]}}), "no range"),
        (
            lambda m: load(
                channel(DATA, parts={**PARTS, "c": {"shape": "choice", "parts": PARTS}})
            ),
            "another choice",
        ),
    ],
)
def test_refusals(model, ask, words):
    with pytest.raises(InputError, match=words):
        ask(model)


def test_asimov_data_come_from_the_best_function_at_the_hypothesis():
    data = 30000 * shares("power", -2.2) + 50 * peak()
    model = load({**channel(np.round(data)), "weighted_data": "counts"})
    fit = hepinfer.fit(model, asimov="postfit", inject=50)
    assert fit.parameters["c0_b_index"].value == 1
    assert fit.parameters["mu"].value == pytest.approx(50, abs=0.01)
