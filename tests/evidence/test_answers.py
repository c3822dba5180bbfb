"""Bayes factors as users ask for them."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import hepinfer
from evidence import problems
from hepinfer import InputError, NoAnswerError
from hepinfer.model.priors import Flat, FunctionPrior
from hepinfer.plugin.evidence import EvidenceOptions
from hepinfer.posterior.hypotheses import Hypotheses
from hepinfer.results.evidence import Evidence
from hepinfer_evidence import answering
from hepinfer_evidence.estimate import EvidenceEstimate
from support import BUNDLED, REAL, command, reference_cases

TEN_ON_THREE = ("evidence", "--observed", 10, "--background", 3)
PEAK = BUNDLED / "spectra" / "diphoton.yaml"


def known_background(n, b, most):
    area = special.gammaincc(n + 1, b) - special.gammaincc(n + 1, b + most)
    return math.log(area / most) - stats.poisson.logpmf(n, b)


def two_bins(signal, data=(9, 4), **more):
    samples = {"s": {"source": signal, "factor": "mu"}, "b": {"source": [3.0, 4.0], **more}}
    channel = {"data": list(data), "samples": samples, "mc_statistics": False}
    return hepinfer.load({"channels": {"sr": channel}, "poi": "mu"})


def test_counting_with_odds_and_the_width_of_the_prior():
    found = command(*TEN_ON_THREE, "--prior", "uniform:0:20", "--prior-odds", 0.01, "--json").json
    assert found["log_bayes_factor"] == pytest.approx(known_background(10, 3, 20), abs=1e-9)
    assert found["verdict"] == "strong evidence for the signal"
    assert found["posterior_odds"] == pytest.approx(0.616, abs=1e-3)
    assert found["posterior_probability"] == pytest.approx(0.616 / 1.616, abs=1e-3)
    assert found["log_evidence_0"] == pytest.approx(stats.poisson.logpmf(10, 3))
    curve = found["prior_widths"]
    expected = [known_background(10, 3, width) for width in curve["widths"]]
    assert curve["log_bayes_factors"] == pytest.approx(expected, abs=1e-8)
    assert math.exp(curve["log_bayes_factors"][-1]) == pytest.approx(0.617, abs=1e-3)


@pytest.mark.parametrize(("method", "most"), [("importance", 20), ("importance", 5), ("bridge", 5)])
def test_width_curve_from_draws_even_if_the_prior_cuts_the_posterior(method, most):
    prior = f"uniform:0:{most}"
    curve = hepinfer.evidence(observed=10, background=3, prior=prior, method=method).prior_widths
    assert curve.factors[-1] == 100
    assert curve.factors[0] < 1
    for width, value, error in zip(
        curve.widths, curve.log_bayes_factors, curve.errors, strict=True
    ):
        assert abs(value - known_background(10, 3, width)) < 4 * error


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        ("gaussian:0:5", stats.halfnorm(scale=5)),
        ("gamma:0.5:8", stats.gamma(0.5, scale=8)),
        ("lognormal:2:3", stats.lognorm(math.log(3), scale=2)),
        ("loguniform:1e-4:1e4", stats.loguniform(1e-4, 1e4)),
        ("uniform:5:10", stats.uniform(5, 5)),
    ],
)
def test_other_priors(prior, density):
    def truth(factor):
        def mean(p):
            return stats.poisson.pmf(10, 3 + factor * density.ppf(p)) / stats.poisson.pmf(10, 3)

        panels = np.linspace(0, 1, 201)
        return math.log(sum(integrate.fixed_quad(mean, a, a + 0.005, n=12)[0] for a in panels[:-1]))

    result = hepinfer.evidence(observed=10, background=3, prior=prior)
    assert result.log_bayes_factor == pytest.approx(truth(1), abs=1e-5)
    curve = dict(
        zip(result.prior_widths.factors, result.prior_widths.log_bayes_factors, strict=True)
    )
    assert curve[3] == pytest.approx(truth(3), abs=1e-5)


def test_a_narrow_ridge_of_huge_counts():
    found = hepinfer.evidence(
        observed=1.2e8, background=1e8, background_error=1e7, prior="uniform:0:1e8"
    )
    width = math.hypot(1e7, math.sqrt(1.2e8))
    truth = math.log(special.ndtr(2e7 / width) / 1e8) - stats.norm.logpdf(2e7, scale=width)
    assert found.log_bayes_factor == pytest.approx(truth, abs=1e-5)


def test_data_that_no_background_can_explain():
    result = hepinfer.evidence(observed=3, background=0, prior="uniform:0:10")
    assert result.log_bayes_factor == math.inf
    assert result.posterior_probability == 1


def test_a_hypothesis_under_which_no_point_is_possible_is_named():
    samples = {
        "s": {"source": [1.0, 1.0], "factor": "mu"},
        "b": {"source": [0.0, 4.0], "factor": "k"},
    }
    channel = {"data": [3, 5], "samples": samples, "mc_statistics": False}
    with pytest.raises(NoAnswerError, match=r"cannot occur.*hypothesis of no signal"):
        hepinfer.evidence({"channels": {"sr": channel}, "poi": "mu"}, prior="uniform:0:10")


def test_a_prior_below_the_smallest_number_is_refused():
    with pytest.raises(NoAnswerError, match="fewer decades"):
        hepinfer.evidence(observed=8, background=3, prior="gamma:0.001:100")


def test_improper_signal_prior_is_refused_with_a_range():
    for prior in ([], ["--prior", "jeffreys"]):
        status, out, err = command(*TEN_ON_THREE, *prior)
        assert (status, out) == (2, "")
        assert "improper" in err
        assert "--prior uniform:LOW:HIGH" in err


def test_improper_prior_of_a_parameter_of_the_signal_is_refused():
    model = hepinfer.from_likelihood(lambda mu, k: -((mu * k - 3) ** 2), {"mu": 1.0, "k": 1.0})
    with pytest.raises(InputError, match=r'priors=\{"k": "uniform'):
        hepinfer.evidence(model, prior="uniform:0:5")


def test_shared_improper_prior_cancels_and_leaves_no_absolute_evidence():
    model = two_bins([1.0, 0.0], factor="k")
    result = hepinfer.evidence(model, prior="uniform:0:20")
    assert result.log_evidence_1 is None
    assert result.log_evidence_0 is None
    boxed = hepinfer.evidence(model, prior="uniform:0:20", priors={"k": "uniform:0:1000"})
    assert result.log_bayes_factor == pytest.approx(boxed.log_bayes_factor, abs=1e-8)
    assert boxed.log_evidence_1 < 0


def separable(other, high):
    """Whatever ``other`` does to its parameter, ln B10 is that of the first factor alone."""
    model = hepinfer.from_likelihood(
        lambda mu, k: -0.5 * (mu - 2) ** 2 + other(k),
        {"mu": 1.0, "k": 0.5},
        range={"mu": (0, 10), "k": (0, high)},
        vectorised=True,
    )
    return model, 2 + math.log(math.sqrt(2 * math.pi) * special.ndtr(2) / 10)


def test_a_parameter_that_matters_only_far_from_its_start_stays_free_without_a_signal():
    model, _ = separable(lambda k: -(np.maximum(k - 5, 0) ** 4), 10)
    assert Hypotheses(model, EvidenceOptions()).posteriors[1].names == ("k",)


def test_a_floating_parameter_that_also_shapes_the_background_stays_free():
    model, truth = separable(lambda k: -0.5 * (k - 6) ** 2, 10)
    result = hepinfer.evidence(model.with_spec(search_over=("k",)))
    assert result.log_bayes_factor == pytest.approx(truth, abs=1e-6)


def test_improper_priors_cancel_only_if_they_are_the_same():
    model, _ = separable(lambda k: -0.5 * (k - 6) ** 2, math.inf)
    spelt_out = model.with_spec(priors=(Flat(("k",), 0.0, math.inf),))
    assert hepinfer.evidence(spelt_out, against=model).log_bayes_factor == pytest.approx(0)
    first, second = (
        model.with_spec(priors=(FunctionPrior(("k",), function),))
        for function in (lambda k: 0 * k, lambda k: 0 * k + 5)
    )
    with pytest.raises(InputError, match="differs between the hypotheses"):
        hepinfer.evidence(first, against=second)


def test_plain_harmonic_mean_is_shown_only_beside_a_valid_one():
    result = hepinfer.evidence(observed=10, background=3, prior="uniform:0:500", method="harmonic")
    truth = known_background(10, 3, 500)
    assert abs(result.log_bayes_factor - truth) < 4 * result.error
    assert result.estimators[1].name == "plain harmonic mean"
    assert result.estimators[1].value > truth + math.log(5)


@pytest.mark.parametrize("method", ["auto", "bridge"])
def test_a_model_against_itself(method):
    problem = problems.linear()
    result = problem.solve(method, against=problem.model)
    assert 0 < abs(result.log_bayes_factor) < 4 * result.error
    assert result.verdict == "not worth more than a bare mention"


def test_two_models_are_the_ratio_of_their_factors_against_no_signal():
    first, second = two_bins([1.0, 0.0]), two_bins([0.5, 0.5], systematics={"x": "0.001%"})
    own = [hepinfer.evidence(one, prior="uniform:0:20").log_bayes_factor for one in (first, second)]
    result = hepinfer.evidence(second, against=first, prior="uniform:0:20")
    assert result.log_bayes_factor == pytest.approx(own[1] - own[0], abs=1e-6)
    assert result.hypotheses == ("the first model", "the second model")


def test_models_that_cannot_be_compared_are_refused():
    model = two_bins([1.0, 0.0])
    with pytest.raises(InputError, match="not have the same data"):
        hepinfer.evidence(model, against=two_bins([1.0, 0.0], data=(9, 5)))
    with pytest.raises(InputError, match=r"'k' is improper.*only one hypothesis"):
        hepinfer.evidence(model, against=two_bins([1.0, 0.0], factor="k"))


def test_another_null_value():
    result = hepinfer.evidence(observed=10, background=3, prior="uniform:0:20", null=7)
    shift = stats.poisson.logpmf(10, 3) - stats.poisson.logpmf(10, 10)
    assert result.log_bayes_factor == pytest.approx(known_background(10, 3, 20) + shift)


def test_floating_mass_averages_the_factor_at_each_mass():
    centres, rng = np.arange(100.0), np.random.default_rng(3)
    y = rng.normal(size=100) + 3 * np.exp(-0.5 * (centres - 71.3) ** 2)

    def log_likelihood(mu, mass):
        peak = np.exp(-0.5 * (centres - mass[:, None]) ** 2)
        return -0.5 * ((y - mu[:, None] * peak) ** 2).sum(axis=1)

    ranges = {"mu": (0, 8), "mass": (5, 95)}
    model = hepinfer.from_likelihood(
        log_likelihood, {"mu": 1.0, "mass": 20.0}, range=ranges, vectorised=True
    )
    masses = np.linspace(5, 95, 3601)
    peaks = np.exp(-0.5 * (centres - masses[:, None]) ** 2)
    width = (peaks**2).sum(axis=1) ** -0.5
    z = peaks @ y * width
    factors = (special.ndtr(8 / width - z) - special.ndtr(-z)) * width / 8 / stats.norm.pdf(z)
    result = hepinfer.evidence(model)
    truth = integrate.simpson(factors, x=masses) / 90
    assert result.log_bayes_factor == pytest.approx(math.log(truth), abs=1e-6)
    found = result.posteriors["mass"]
    near, inside = abs(np.array(found.values) - 71.3) < 5, abs(masses - 71.3) < 5
    share = np.sum(found.posterior, where=near) * (found.values[1] - found.values[0])
    assert share == pytest.approx(factors[inside].sum() / factors.sum(), abs=0.02)


def test_bump_hunt_from_the_command_is_the_same_on_any_workers(tmp_path):
    arguments = ("evidence", PEAK, "--prior", "uniform:0:1000", "--method", "importance")
    first = command(*arguments, "--workers", 1, "--json").json
    assert (
        "posterior mode" in command(*arguments, "--workers", 2, "--save", tmp_path / "b.json").out
    )
    again = hepinfer.load_result(tmp_path / "b.json")
    assert again.log_bayes_factor == first["log_bayes_factor"]
    mass = again.posteriors["mass"]
    assert mass.values[np.argmax(mass.posterior)] == pytest.approx(127, abs=2)


def test_estimators_that_keep_disagreeing_give_no_answer(monkeypatch):
    efforts, honest = [], answering.ESTIMATORS["importance"]

    def biased(posterior, attempt):
        efforts.append(attempt.effort)
        found = honest(posterior, attempt)
        return replace(found, value=found.value + 0.1)

    monkeypatch.setitem(answering.ESTIMATORS, "importance", biased)
    status, _, err = command(*TEN_ON_THREE, "--prior", "uniform:0:20")
    assert status == 3
    assert "disagree" in err
    assert efforts[1] > efforts[0]


def test_a_reverse_ratio_that_disagrees_leaves_the_check_to_the_bridge(monkeypatch):
    monkeypatch.setitem(
        answering.ESTIMATORS, "reverse savage-dickey", lambda *_: EvidenceEstimate(-9, 0.01)
    )
    result = problems.linear(nuisances=32).solve()
    assert [one.name for one in result.estimators] == ["savage-dickey", "bridge"]
    assert "disagrees" in result.notes[0]


def test_unreachable_precision_gives_no_answer():
    with pytest.raises(NoAnswerError, match="precision="):
        problems.linear().solve("importance", precision=1e-7)


@pytest.mark.parametrize(
    ("factor", "verdict"),
    [
        (2.9, "not worth more than a bare mention"),
        (3.1, "positive evidence for the signal"),
        (1 / 21, "strong evidence for no signal"),
        (151, "very strong evidence for the signal"),
    ],
)
def test_verdicts(factor, verdict):
    assert Evidence(log_bayes_factor=math.log(factor), error=0.0).verdict == verdict


@pytest.mark.parametrize("case", reference_cases("counting", lambda c: c["kind"] == "bayes_factor"))
def test_reference_counting(case):
    given, expected = case["inputs"], case["expected"]
    b = given["background"]
    form = {"background": b["b"]} if "b" in b else {"control": b["m"], "tau": b["tau"]}
    result = hepinfer.evidence(observed=given["n"], prior=f"uniform:0:{given['smax']}", **form)
    found = (result.log_bayes_factor, result.log_evidence_1, result.log_evidence_0)
    keys = ("log_b10", "log_evidence_1", "log_evidence_0")
    assert found == pytest.approx([expected[key] for key in keys], abs=1e-8)


@pytest.mark.parametrize("case", reference_cases("spectra", lambda case: "log_b10" in case))
def test_reference_spectra(case):
    result = hepinfer.evidence(
        REAL / "spectra" / case["file"], prior=f"uniform:0:{case['poi_max']}"
    )
    assert result.error < 0.005
    assert result.log_bayes_factor == pytest.approx(case["log_b10"], abs=4 * result.error)


@pytest.mark.parametrize("case", reference_cases("histograms", lambda case: "p_toys" in case))
def test_reference_histograms(case):
    result = hepinfer.evidence(REAL / case["file"], prior="uniform:0:20")
    assert result.log_bayes_factor == pytest.approx(case["log_b10_uniform_0_20"], abs=1e-4)


@pytest.mark.parametrize("case", reference_cases("workspaces", lambda c: c["parameters"] == 64))
def test_reference_workspace(case):
    result = hepinfer.evidence(REAL / "workspaces" / case["file"], prior="uniform:0:20")
    error = math.hypot(result.error, case["log_b10_error"])
    assert result.log_bayes_factor == pytest.approx(case["log_b10"], abs=3 * error)
