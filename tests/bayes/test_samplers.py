"""Every sampler against the same known posteriors, and what each does of its own."""

import importlib.util

import numpy as np
import pytest
from scipy import stats

import hepinfer
from bayes_targets import TARGETS, calibration_ranks, funnel, on_off, two_modes
from hepinfer.model.custom import from_likelihood
from hepinfer.plugin import Backend
from hepinfer.plugin.bayesian import CredibleLimitOptions, SampleOptions
from hepinfer.plugin.registry import registry
from hepinfer.posterior import Posterior, credible, diagnostics, summarise
from hepinfer_mcmc.dynamics import Metric
from support import ROOT, command

METHODS = ["hmc", "metropolis", "tempering"]


def templates(signal, background, observed, modifiers):
    factor = [{"name": "mu", "type": "normfactor", "data": None}]
    samples = [
        {"name": "s", "data": list(signal), "modifiers": factor},
        {"name": "b", "data": list(background), "modifiers": modifiers},
    ]
    return {
        "version": "1.0.0",
        "channels": [{"name": "c", "samples": samples}],
        "observations": [{"name": "c", "data": list(observed)}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }


def shape(name, up, down):
    return {"name": name, "type": "histosys", "data": {"hi_data": list(up), "lo_data": list(down)}}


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
    shapes = [shape(f"t{i}", 1 + 3 * row, 1 - 3 * row) for i, row in enumerate(np.eye(6))]
    workspace = templates([1] * 6, [1] * 6, [0] * 6, shapes)
    mu = np.linspace(0, 20, 20_001)
    inside = stats.norm.cdf(8) - stats.norm.cdf(np.maximum(-(mu + 1) / 3, -5) + 3)
    density = (np.exp(-mu) * inside) ** 6
    found = hepinfer.sample(workspace, precision=0.1, chains=16, warmup=60)
    assert found.diagnostics["steps"] < 40
    assert found.parameters["mu"].mean == pytest.approx(
        np.average(mu, weights=density), abs=4 * found.error
    )


def test_tempering_finds_a_mode_that_no_fit_knows_and_gives_the_evidence(monkeypatch):
    monkeypatch.setattr(
        "hepinfer.posterior.mode_search.scattered_starts", lambda space: space.centre
    )
    monkeypatch.setattr("hepinfer.posterior.space.Space._global_fits", lambda _: np.empty((0, 2)))
    target = two_modes()
    assert len(Posterior(target.model).space.approximation.peaks) == 1
    found = hepinfer.sample(target.model, method="tempering", precision=0.05, warmup=60)
    assert found.parameters["x"].mean == pytest.approx(target.mean, abs=4 * found.error)
    stones = np.exp(np.diff(found.betas)[:, None, None] * found.log_ratios[:-1])
    by_chain = np.log(stones.mean(axis=2)).sum(axis=0)
    error = by_chain.std() / len(by_chain) ** 0.5
    assert by_chain.mean() == pytest.approx(np.log(2 * np.pi / 300), abs=4 * error)


def test_a_gaussian_takes_one_gradient_for_each_independent_draw():
    found = hepinfer.sample(TARGETS["correlated"]().model)
    assert found.diagnostics["steps"] == pytest.approx(1)
    assert found.diagnostics["acceptance"] > 0.999
    assert found.diagnostics["ess"] > 0.6 * found.diagnostics["draws"]


def test_the_metric_is_not_spoilt_by_fewer_draws_than_parameters():
    u = np.random.default_rng(0).standard_normal((1, 150, 200))
    found = Metric(np.eye(200)[None]).refitted(u, -u, local=False)
    assert found.covariance[0] == pytest.approx(np.eye(200), abs=0.02)


@pytest.mark.parametrize(
    "given",
    [
        {"observed": 1e8, "background": 1e8, "background_error": 1e7},
        {"observed": 1e8, "background": 1e8, "background_error": 1e7, "constraint": "lognormal"},
        {"observed": 3, "background": 2, "prior": "lognormal:1e-3:30"},
    ],
)
def test_thin_ridges_and_priors_over_decades(given):
    found = hepinfer.limit(**given, method="hmc", expected=False, precision=0.05, max_draws=200_000)
    exact = hepinfer.limit(**given, method="quadrature", expected=False)
    assert found.diagnostics["steps"] < 10
    assert found.limit == pytest.approx(exact.limit, abs=4 * found.error)


def test_a_mirror_mode_among_many_parameters():
    def gradient(p):
        return np.column_stack([-8 * p[:, 0] * (p[:, 0] ** 2 - 9) - 0.1, -p[:, 1:]])

    model = from_likelihood(
        lambda p: -2 * (p[:, 0] ** 2 - 9) ** 2 - 0.1 * p[:, 0] - (p[:, 1:] ** 2).sum(axis=1) / 2,
        {f"x{i}": 1.0 for i in range(32)},
        gradient=gradient,
        vectorised=True,
    )
    found = hepinfer.sample(model, precision=0.05)
    assert found.parameters["x0"].mean == pytest.approx(-3 * np.tanh(0.3), abs=4 * found.error)


def test_hopeless_runs_end_early(monkeypatch):
    monkeypatch.setattr("hepinfer.posterior.sampling._MIXING_GRADIENTS", 3e4)
    with pytest.raises(hepinfer.NoAnswerError, match=r"after 1,600, R-hat"):
        hepinfer.sample(funnel(3.0).model)
    with pytest.raises(hepinfer.NoAnswerError, match="Lower cl="):
        hepinfer.limit(on_off().model, method="hmc", cl=1 - 1e-7)


def test_a_narrow_peak_is_found_anywhere_in_a_wide_mass_range():
    # The strongest peak lies midway between two cells of the first scan.
    edges = np.linspace(0, 100, 1501)
    peaks = np.diff(stats.norm.cdf(edges, [[20.125], [30.125], [40.125], [70]], 0.03))
    samples = {
        "b": {"source": {"counts": [10.0] * 1500}},
        "s": {"shape": "gaussian", "mean": "mass", "sigma": 0.03, "yield": "mu"},
    }
    counts = np.round(10 + np.array([15, 15, 15, 40]) @ peaks).tolist()
    channel = {"data": counts, "bins": edges.tolist(), "samples": samples, "mc_statistics": False}
    mass = {"parameters": {"mass": {"range": [0, 100]}}, "search_over": "mass"}
    model = hepinfer.load({"channels": {"c": channel}, "poi": "mu", **mass})
    space = Posterior(model).space
    cells = slice(len(space.approximation.peaks), None)
    heaviest = space.approximation.centres[cells][space.approximation.weights[cells].argmax()]
    assert space.to_model(heaviest)[0, model.index("mass")] == pytest.approx(70, abs=0.03)


def test_a_floating_mass_is_integrated_over():
    edges, masses = np.arange(41.0), np.arange(5.025, 35, 0.05)
    peaks = np.diff(stats.norm.cdf(edges, masses[:, None]))
    counts = np.round(10 + 25 * peaks[100] + 27 * peaks[450])
    samples = {
        "b": {"source": {"counts": [10.0] * 40}},
        "s": {"shape": "gaussian", "mean": "mass", "sigma": 1, "yield": "mu"},
    }
    channel = {"data": counts.tolist(), "bins": edges.tolist(), "samples": samples}
    model = {
        "channels": {"c": channel | {"mc_statistics": False}},
        "parameters": {"mass": {"range": [5, 35]}},
        "poi": "mu",
        "search_over": "mass",
    }
    mu = np.arange(0.25, 80, 0.5)
    density = np.exp(np.log1p(mu[:, None, None] * peaks / 10) @ counts - mu[:, None]).sum(axis=1)
    exact = np.interp(0.95, density.cumsum() / density.sum(), mu + 0.25)
    found = hepinfer.limit(model, method="bayes")
    assert "mass floats" in found.reason
    assert found.limit == pytest.approx(exact, abs=4 * found.error)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_reads_the_draws_and_agrees_on_the_diagnostics(tmp_path):
    arviz = pytest.importorskip("arviz")
    found = hepinfer.sample(on_off().model, method="metropolis", output=tmp_path / "draws.nc")
    data = arviz.from_netcdf(tmp_path / "draws.nc")
    assert found.to_arviz().posterior.equals(data.posterior)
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
