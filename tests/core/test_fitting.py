import math

import numpy as np
import pytest
from iminuit import Minuit
from scipy.optimize import minimize

import hepinfer
from hepinfer.fitting.minimise import minimise
from hepinfer.fitting.profile import find_crossing
from support import REAL
from workspaces import (
    MU,
    histosys,
    modifier,
    normsys,
    numerical_gradient,
    random_workspace,
    simple,
    workspace,
)


def plain_minuit(model):
    minuit = Minuit(lambda x: min(-model.log_likelihood(x)[0], 1e9), model.start, name=model.names)
    minuit.errordef, minuit.tol, minuit.strategy = 0.5, 1e-4, 2
    minuit.limits = list(zip(model.low, model.high, strict=True))
    return minuit.migrad()


@pytest.mark.parametrize("seed", range(8))
def test_fits_agree_with_minuit_on_its_own(seed):
    model = hepinfer.load(random_workspace(seed))
    fit, minuit = hepinfer.fit(model), plain_minuit(model)
    assert fit.valid
    assert 2 * minuit.fval - 1e-4 < fit.twice_nll <= 2 * minuit.fval + 1e-9
    assert fit.parameters["mu"].value == pytest.approx(
        minuit.values["mu"], abs=0.01 * minuit.errors["mu"]
    )


def test_errors_of_the_on_off_problem():
    fit = hepinfer.fit(observed=30, control=40, tau=4, minos="s", contour=["s", "b"])
    assert fit.parameters["s"].value == pytest.approx(20, abs=1e-9)
    assert fit.parameters["s"].error == pytest.approx(math.sqrt(30 + 40 / 16), rel=1e-7)
    assert fit.correlation[0][1] == pytest.approx(-math.sqrt(2.5 / 32.5), rel=1e-7)
    interval = hepinfer.interval(observed=30, control=40, tau=4, method="profile")
    assert np.add(20, fit.parameters["s"].minos) == pytest.approx(
        [interval.low, interval.high], abs=2e-3
    )
    model = hepinfer.load(observed=30, control=40, tau=4)
    rise = -2 * model.log_likelihood(np.array(fit.contour.points)) - fit.twice_nll
    assert rise == pytest.approx(-2 * math.log(1 - 0.6827), rel=0.03)


def test_compiled_and_lockstep_fits_agree():
    model = hepinfer.load(random_workspace(2))
    toys = model.simulate(model.start, np.random.default_rng(0), 200)
    compiled, lockstep = minimise(model, toys), minimise(model, toys, objective=model.curvature)
    assert compiled.converged.all()
    assert lockstep.converged.all()
    assert compiled.nll == pytest.approx(lockstep.nll, abs=1e-6)


def test_a_minimum_against_a_wall_of_negative_yields():
    first, second = histosys("a", [1.2, 14], [0.2, 6]), histosys("b", [1.0, 10], [0.4, 10])
    model = hepinfer.load(simple([0, 1], [0.7, 10], [0, 1], first, second), fix={"mu": 0})
    wall = {"type": "ineq", "fun": lambda y: 0.7 + 0.5 * y[0] + 0.3 * y[1]}

    def nll(y):
        return (
            wall["fun"](y)
            + (10 + 4 * y[0])
            - math.log(10 + 4 * y[0])
            + y @ y / 2
            + math.log(2 * math.pi)
        )

    expected = minimize(nll, [0.0, 0.0], constraints=wall, bounds=[(-2.4, 2)] * 2, tol=1e-12)
    fit = hepinfer.fit(model)
    assert wall["fun"](expected.x) == pytest.approx(0, abs=1e-9)
    assert fit.valid
    assert fit.twice_nll == pytest.approx(2 * expected.fun, abs=1e-5)


def test_a_one_sided_systematic_leaves_its_saddle():
    model = hepinfer.load(simple([1], [100], [140], normsys("a", 1.3, 1.3)), fix={"mu": 0})
    best = model.log_likelihood(np.column_stack([np.zeros(4001), np.linspace(0, 4, 4001)])).max()
    assert -minimise(model).nll[0] == pytest.approx(best, abs=1e-4)


LARGE = np.geomspace(1e7, 8e3, 10)


@pytest.mark.parametrize(
    "spec",
    [
        simple([300, 500], [6e4, 6.1e4], [60500, 61200], modifier("shapesys", "u", [500, 600])),
        simple(
            LARGE**0.5, LARGE, np.round(1.03 * LARGE), modifier("shapesys", "u", list(0.2 * LARGE))
        ),
        simple(
            LARGE**0.5,
            LARGE,
            np.round(1.3 * LARGE),
            normsys("a", 1.2, 0.8),
            histosys("b", LARGE * np.linspace(0.8, 1.2, 10), LARGE * np.linspace(1.2, 0.8, 10)),
        ),
        workspace(
            {
                f"c{i}": (
                    [50 + i % 7],
                    {
                        "s": ([2], [MU]),
                        "b": ([50], [normsys(f"a{i}", 1.1, 0.9), normsys("all", 1.05, 0.95)]),
                    },
                )
                for i in range(128)
            }
        ),
        simple([1, 0], [5, 0], [5, 0]),
        simple([1, 1], [5, 5], [12.5, 4.25]),
    ],
    ids=["6e4", "1e7 by bin", "1e7 shared", "128 channels", "empty bin", "weighted"],
)
def test_hard_fits_converge(spec):
    assert hepinfer.fit(spec).valid
    found = hepinfer.limit(spec, method="asymptotic")
    assert 0 < found.expected[0] < found.expected[4] < math.inf


def test_a_model_of_many_channels_has_the_errors_of_its_dense_hessian():
    rng = np.random.default_rng(0)

    def channel(c):
        shifts = [
            histosys(f"a{c + k}", rng.normal(100, 2, 12), rng.normal(100, 2, 12)) for k in range(3)
        ]
        background = (np.full(12, 100), [*shifts, modifier("staterror", f"stat{c}", [3.0] * 12)])
        return rng.poisson(103, 12), {
            "signal": (rng.uniform(0, 6, 12), [MU]),
            "background": background,
        }

    model = hepinfer.load(workspace({f"c{c}": channel(c) for c in range(35)}))
    fit = hepinfer.fit(model)
    x = np.array([estimate.value for estimate in fit.parameters.values()])
    assert np.abs(model.gradient(x)[1]).max() < 1e-6
    covariance = np.linalg.inv(-numerical_gradient(lambda at: model.gradient(at)[1], x))
    assert [e.error for e in fit.parameters.values()] == pytest.approx(
        np.diag(covariance) ** 0.5, rel=1e-5
    )


def test_parameters_that_the_data_cannot_tell_apart_are_named():
    fit = hepinfer.fit(simple([2], [5], [12], modifier("normfactor", "k")))
    assert not fit.valid
    assert "mu, k" in fit.notes[0]


def test_a_flat_direction_that_ends_on_a_bound_is_not_valid():
    spec = simple([2], [5], [12], modifier("normfactor", "k"))
    model = hepinfer.load(spec, range={"k": (2, 3)})
    assert not hepinfer.fit(model).valid
    assert hepinfer.fit(observed=3, background=3).valid


def test_the_error_on_a_bound_is_where_the_likelihood_has_fallen_by_a_half():
    best = hepinfer.fit(observed=0, background=3).parameters["s"]
    assert (best.value, best.at_bound) == (0, True)
    assert best.error == pytest.approx(0.5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_crossings_are_found_at_any_scale(scale):
    root = find_crossing(lambda x: math.log1p(x / scale) - 1, 0, 1, math.inf, "x")
    assert root == pytest.approx(scale * (math.e - 1), rel=1e-8)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["erjr", "1Lbb", "offshell"])
def test_toys_of_published_workspaces_all_converge(name):
    model = hepinfer.load(REAL / "workspaces" / f"{name}.json.gz")
    best = minimise(model).x
    assert minimise(
        model, model.simulate(best, np.random.default_rng(0), 300), start=best
    ).converged.all()
