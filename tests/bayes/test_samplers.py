"""Every sampler against the same known posteriors, and what each does of its own."""

import importlib.util

import numpy as np
import pytest
from scipy import stats

import hepinfer
from bayes_targets import TARGETS, calibration_ranks, on_off, two_modes
from hepinfer.model.custom import from_likelihood
from hepinfer.plugin import Backend
from hepinfer.plugin.bayesian import CredibleLimitOptions, SampleOptions
from hepinfer.plugin.registry import registry
from hepinfer.posterior import Posterior, credible, diagnostics, summarise
from support import BUNDLED, ROOT, command

METHODS = ["hmc", "metropolis", "tempering"]


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("method", METHODS)
def test_known_targets(method, name):
    target = TARGETS[name]()
    found = hepinfer.sample(target.model, method=method, precision=0.03)
    first = found.parameters[found.poi]
    assert first.mean == pytest.approx(target.mean, abs=4 * first.error)
    assert first.sd == pytest.approx(target.sd, rel=4 / min(first.ess, first.ess_tail) ** 0.5)
    value, error = diagnostics.quantile(found.poi_draws, 0.95)
    assert value == pytest.approx(target.quantile, abs=4 * error)
    assert all(one.rhat <= 1.01 and one.ess >= 400 for one in found.parameters.values())


@pytest.mark.parametrize("method", METHODS)
def test_simulation_based_calibration(method):
    for ranks in calibration_ranks(method, 12, seed=1).T:
        assert stats.kstest(ranks, "uniform").pvalue > 0.001


@pytest.mark.parametrize("method", METHODS)
def test_limit_reaches_its_precision(method):
    target = on_off()
    found = hepinfer.limit(target.model, method=method, expected=False)
    assert 0 < found.error <= 0.01 * found.limit
    assert found.limit == pytest.approx(target.quantile, abs=4 * found.error)


@pytest.mark.parametrize("method", ["central", "hpd"])
@pytest.mark.parametrize("observed", [1, 10])
def test_sampled_intervals_match_quadrature(method, observed):
    given = {"observed": observed, "control": 6, "tau": 2, "method": method}
    exact, found = (
        hepinfer.interval(**given),
        hepinfer.interval(**given, sampler="hmc", precision=0.02),
    )
    assert found.error <= 0.02 * (found.high - found.low)
    assert [found.low, found.high] == pytest.approx([exact.low, exact.high], abs=4 * found.error)


def test_the_seed_and_not_the_workers_sets_the_draws():
    runs = [
        hepinfer.sample(on_off().model, seed=seed, workers=workers, chains=64, warmup=40).draws
        for seed, workers in ((3, 1), (3, 2), (4, 2))
    ]
    assert np.array_equal(runs[0], runs[1])
    assert not np.array_equal(runs[0][:, :50], runs[2][:, :50])


def test_asymmetric_proposal_needs_and_gets_its_hastings_factor():
    def stretch(x, rng):
        step = rng.normal(0, 0.6, x.shape)
        return x * np.exp(step), step.sum(axis=1)

    target = on_off()
    found = hepinfer.sample(target.model, method="metropolis", proposal=stretch, chains=16)
    assert found.parameters["s"].mean == pytest.approx(target.mean, abs=4 * found.error)
    with pytest.raises(hepinfer.InputError, match="proposal should return"):
        hepinfer.sample(target.model, method="metropolis", proposal=lambda x, rng: x)


def test_unconverged_chains_are_no_answer():
    def creep(x, rng):
        return x + rng.normal(0, 0.05, x.shape), 0.0

    with pytest.raises(hepinfer.NoAnswerError, match="R-hat"):
        hepinfer.sample(two_modes().model, method="metropolis", proposal=creep, max_draws=20_000)
    flags = ["--observed", 3, "--background", 1, "--method", "hmc", "--precision", 1e-5]
    outcome = command("limit", *flags, "--max-draws", 20_000)
    assert outcome.status == 3
    assert "do not converge" in outcome.err


def test_chains_start_where_the_likelihood_is_positive():
    model = from_likelihood(
        lambda x: np.where(x > 5, 5 - x, -np.inf), {"x": 6.0}, vectorised=True
    ).with_parameters(fix={"x": 1.0})
    freed = model.with_spec(parameters=(type(model.parameters[0])("x", 1.0),))
    found = hepinfer.sample(freed, precision=0.05)
    assert found.draws.min() > 5
    assert found.parameters["x"].mean == pytest.approx(6, abs=4 * found.error)


def test_trajectories_bounce_off_negative_yields():
    # Each empty bin's yield s + 1 + 3θ is most likely at 0, beyond which nothing is possible.
    def channel(i):
        shape = {"up": [4.0], "down": [-2.0]}
        samples = [
            {
                "name": "s",
                "data": [1.0],
                "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
            },
            {
                "name": "b",
                "data": [1.0],
                "modifiers": [
                    {
                        "name": f"t{i}",
                        "type": "histosys",
                        "data": {"hi_data": shape["up"], "lo_data": shape["down"]},
                    }
                ],
            },
        ]
        return {"name": f"c{i}", "samples": samples}

    workspace = {
        "version": "1.0.0",
        "channels": [channel(i) for i in range(6)],
        "observations": [{"name": f"c{i}", "data": [0]} for i in range(6)],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }
    mu = np.linspace(0, 20, 20_001)
    inside = stats.norm.cdf(8) - stats.norm.cdf(np.maximum(-(mu + 1) / 3, -5) + 3)
    density = (np.exp(-mu) * inside) ** 6
    found = hepinfer.sample(workspace, precision=0.1, chains=8, warmup=60)
    assert found.diagnostics["steps"] < 40
    assert found.parameters["mu"].mean == pytest.approx(
        np.average(mu, weights=density), abs=4 * found.error
    )


def test_tempering_finds_a_mode_that_no_fit_knows_and_gives_the_evidence(monkeypatch):
    monkeypatch.setattr("hepinfer.posterior.laplace._SEARCH_UP_TO", 0)
    target = two_modes()
    assert len(Posterior(target.model).space.approximation.peaks) == 1
    found = hepinfer.sample(target.model, method="tempering", precision=0.05, warmup=60)
    assert found.parameters["x"].mean == pytest.approx(target.mean, abs=4 * found.error)
    stones = np.exp(np.diff(found.betas)[:, None, None] * found.log_ratios[:-1])
    by_chain = np.log(stones.mean(axis=2)).sum(axis=0)
    error = by_chain.std() / len(by_chain) ** 0.5
    assert by_chain.mean() == pytest.approx(np.log(2 * np.pi / 300), abs=4 * error)


def test_a_floating_mass_is_integrated_over():
    model = hepinfer.load(BUNDLED / "spectra/diphoton.yaml")
    (mass,) = model.floating
    found = hepinfer.limit(model, method="bayes", precision=0.03)
    draws = hepinfer.sample(model, method="metropolis", precision=0.05, chains=32).poi_draws
    value, error = diagnostics.quantile(draws, 0.95)
    assert mass in found.reason
    assert found.limit == pytest.approx(value, abs=4 * np.hypot(error, found.error))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_reads_the_draws_and_agrees_on_the_diagnostics(tmp_path):
    arviz = pytest.importorskip("arviz")
    found = hepinfer.sample(on_off().model, method="metropolis", output=tmp_path / "draws.nc")
    data = arviz.from_netcdf(tmp_path / "draws.nc")
    for name, ours in found.parameters.items():
        assert np.array_equal(data.posterior[name], found.posterior[name])
        assert ours.rhat == pytest.approx(float(arviz.rhat(data)[name]), abs=2e-4)
        assert ours.ess == pytest.approx(float(arviz.ess(data)[name]), rel=0.03)
        assert ours.ess_tail == pytest.approx(float(arviz.ess(data, method="tail")[name]), rel=0.03)
    found.save(tmp_path / "sample.json")
    assert hepinfer.load_result(tmp_path / "sample.json").parameters == found.parameters
    found.save_draws(tmp_path / "draws.npz")
    assert np.array_equal(np.load(tmp_path / "draws.npz")["draws"], found.draws)
    with pytest.raises(hepinfer.InputError, match=r"\.nc or \.npz"):
        hepinfer.sample(on_off().model, output=tmp_path / "draws.txt")


def test_effective_size_of_an_autoregressive_chain():
    noise = np.random.default_rng(0).standard_normal((8, 20_000))
    for t in range(1, noise.shape[1]):
        noise[:, t] += 0.8 * noise[:, t - 1]
    assert diagnostics.effective_size(noise) == pytest.approx(noise.size / 9, rel=0.08)


def install(monkeypatch, backends):
    for backend in backends:
        key = (backend.question, backend.name)
        monkeypatch.setitem(registry().found, key, backend)
        monkeypatch.setitem(registry().providers, key, registry().providers["sample", "hmc"])


def test_the_example_plugin_gives_draws_and_a_limit(monkeypatch):
    pytest.importorskip("emcee")
    path = ROOT / "plugins/example-emcee/hepinfer_emcee.py"
    spec = importlib.util.spec_from_file_location("hepinfer_emcee", path)
    spec.loader.exec_module(plugin := importlib.util.module_from_spec(spec))
    install(monkeypatch, plugin.hepinfer_plugin())
    target = on_off()
    found = hepinfer.limit(target.model, method="emcee", precision=0.02, burn_in=200, chains=16)
    assert found.limit == pytest.approx(target.quantile, abs=4 * found.error)


def test_a_plain_sample_backend_gives_a_limit_to_any_precision(monkeypatch):
    def exact(model, options):
        shape = (4, max(options.draws, 400) // 4, 1)
        return summarise(Posterior(model), np.random.default_rng(0).exponential(size=shape))

    backend = Backend(
        name="exact", question="sample", api_version=1, summary="", run=exact, options=SampleOptions
    )
    install(monkeypatch, [backend])
    model = hepinfer.load(observed=0, background=0)
    found = credible.limit_from_sampler("exact", model, CredibleLimitOptions(precision=0.005))
    assert found.error <= 0.005 * found.limit
    assert found.limit == pytest.approx(np.log(20), abs=4 * found.error)
