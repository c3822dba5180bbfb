import math
from dataclasses import replace

import numpy as np
import pytest
from iminuit import Minuit
from scipy import stats
from scipy.special import ndtr

import hepinfer
from hepinfer_lee import experiments, gaussian, grid
from hepinfer_lee.experiments import Experiments, brute_force
from hepinfer_lee.hunt import Hunt
from hepinfer_lee.injection import Injection
from hepinfer_lee.screen import ToyScreen
from hepinfer_lee.toys import _in_tail
from support import BUNDLED, REAL, command, reference_cases

SPECTRA = BUNDLED / "spectra"


def agree(first, second, sigmas=3.5):
    return abs(first.p - second.p) < sigmas * math.hypot(first.error, second.error)


@pytest.mark.parametrize("case", reference_cases("spectra"))
def test_the_reference_searches(case):
    found = command("search", REAL / "spectra" / case["file"], "--json").json
    assert found["mass"] == pytest.approx(case["mass"], abs=1e-3)
    assert found["strength"] == pytest.approx(case["poi_hat"], rel=1e-4)
    assert found["local"]["z"] == pytest.approx(case["local_z_asymptotic"], abs=1e-5)
    local, overall = found["local"], found["global"]
    assert local["p"] == pytest.approx(case["local_p"], rel=0.015, abs=3.5 * local["error"])
    error = math.hypot(overall["error"], case["global_p_error"])
    assert overall["p"] == pytest.approx(case["global_p"], abs=3.5 * error)
    assert overall["error"] <= 0.03 * overall["p"]
    assert found["trials_factor"] == pytest.approx(overall["p"] / found["local"]["p"])
    rice = found["cross_checks"]["Rice's formula"]
    assert rice["p"] == pytest.approx(case["rice_bound"], rel=2e-3)


def test_the_ntuple_example_has_a_global_significance(tmp_path):
    found = hepinfer.search(BUNDLED / "ntuples" / "search.yaml", precision=0.1)
    assert found.mass == pytest.approx(140, abs=1.5)
    assert 4 < found.global_.z < found.local.z
    assert found.background.p > 0.01
    found.save(tmp_path / "search.json")
    assert hepinfer.load_result(tmp_path / "search.json").global_ == found.global_


@pytest.mark.parametrize(("background", "signal"), [(5000, 80), (30, 5)])
def test_the_fast_scan_agrees_with_iminuit_toy_by_toy(spectra, background, signal):
    hunt = Hunt(hepinfer.load(spectra.analysis(spectra.counts(background, signal))), False)
    toys, rng = Experiments.of(hunt), np.random.default_rng(2)
    counts = np.vstack([toys.draw(rng, 5), Injection(toys, 3.5).draw(rng, 5)])
    found = toys.statistics(counts, 0.0, 1.0)[0]

    def fitted(n, mass, mu):
        def nll(size, slope, mu, mass):
            falling = np.diff(np.exp(slope * (spectra.edges - 100)))
            rates = size * falling / falling.sum() + mu * np.diff(ndtr((spectra.edges - mass) / 3))
            return (rates - n * np.log(rates)).sum()

        minuit = Minuit(nll, size=n.sum(), slope=-0.025, mu=mu, mass=mass)
        minuit.errordef, minuit.tol, minuit.strategy = 0.5, 1e-3, 0
        minuit.limits = [(1, None), (-0.2, 0.1), (0, None), (110, 190)]
        minuit.fixed["mu", "mass"] = mu == 0
        return minuit.migrad().fval

    for n, z in zip(counts, found.z, strict=True):
        best = min(fitted(n, mass, signal / 2) for mass in np.arange(111, 190, 3))
        assert z**2 == pytest.approx(2 * (fitted(n, 150, 0) - best), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "two_sided", "count"),
    [("diphoton", False, 60), ("templates", True, 40), ("widths", False, 15), ("rare", False, 30)],
)
def test_the_screen_loses_no_toy_that_a_full_scan_finds(name, two_sided, count):
    hunt = Hunt(hepinfer.load(SPECTRA / f"{name}.yaml"), two_sided)
    toys = Experiments.of(hunt)
    counts = Injection(toys, 3.0).draw(np.random.default_rng(3), count)
    fast = toys.statistics(counts, 3.0, 1.0)[0].z
    model, data = hunt.cells.model, hunt.cells.data(counts)
    slow = brute_force(model, hunt.grid, data).z
    np.testing.assert_array_equal(fast > 3, slow > 3)
    assert (fast[slow > 3] < slow[slow > 3] + 2e-3).all()


def with_templates(spectra, counts):
    nominal = 400 * spectra.background
    tilted = {"up": {"counts": nominal * (1 + (spectra.centres - 150) / 300)}, "down": "mirror"}
    sample = {"source": {"counts": nominal}, "systematics": {"rate": "10%", "tilt": tilted}}
    return spectra.analysis(counts, sample, mc_statistics=False)


@pytest.mark.parametrize("kind", ["binned", "unbinned", "templates"])
def test_global_p_values_are_uniform_without_signal(spectra, kind):
    counts = spectra.counts(400, 0)
    analyses = {"binned": spectra.analysis(counts), "templates": with_templates(spectra, counts)}
    model = hepinfer.load(analyses.get(kind, SPECTRA / "rare.yaml"))
    hunt, rng = Hunt(model, False), np.random.default_rng(4)
    data = model.simulate(hunt.null.x[0], rng, 150)
    observed = brute_force(model, hunt.grid, data).z
    toys = Experiments.of(hunt)
    null = toys.statistics(toys.draw(rng, 1500), 0.0, 0.5)[0].z
    assert stats.ks_2samp(observed, null).pvalue > 0.005
    # The same from end to end, where each data set gives its own toys.
    searches = (model.with_data(data.take([k])) for k in range(15))
    p = [
        hepinfer.search(each, method="toys", toys=50, precision=0.5, seed=k).global_.p
        for k, each in enumerate(searches)
    ]
    assert stats.kstest(p, "uniform").pvalue > 0.005
    assert np.abs(p - (null >= observed[:15, None]).mean(axis=1)).max() < 0.25


def test_toys_fluctuate_the_auxiliary_data(spectra):
    analysis = with_templates(spectra, spectra.counts(400, 0))
    analysis["channels"]["c"]["samples"]["b"]["factor"] = "k"
    analysis["parameters"]["k"] = {"poisson": {"count": 25, "tau": 25}}
    hunt = Hunt(hepinfer.load(analysis), False)
    drawn = hunt.cells.data(Experiments.of(hunt).draw(np.random.default_rng(0), 4000)).auxiliary
    expected = hunt.model.expected(hunt.null.x).auxiliary[0]
    spread = np.where(hunt.model.auxiliary.poisson, np.sqrt(np.abs(expected)), 1)
    assert (np.abs(drawn.mean(axis=0) - expected) < 4 * spread / np.sqrt(4000)).all()
    np.testing.assert_allclose(drawn.std(axis=0), spread, rtol=0.05)


@pytest.mark.parametrize("two_sided", [False, True])
def test_all_methods_agree_at_large_counts(spectra, two_sided):
    model = hepinfer.load(spectra.analysis(1e5 * spectra.background + 330 * spectra.signal))
    methods = ("toys", "importance", "gaussian-process", "upcrossings", "rule-of-thumb")
    found = [hepinfer.search(model, method=m, two_sided=two_sided, precision=0.04) for m in methods]
    plain, *others, rough = (each.global_ for each in found)
    assert all(agree(plain, other) for other in others)
    assert rough.p == pytest.approx(plain.p, rel=0.3)
    sides = 1 + two_sided
    assert found[0].local.p == pytest.approx(sides * stats.norm.sf(math.sqrt(found[0].q0)))
    assert plain.z == pytest.approx(stats.norm.isf(plain.p / sides))


def test_importance_sampling_agrees_with_plain_toys_at_low_counts(spectra):
    model = hepinfer.load(spectra.analysis(spectra.counts(12, 4, seed=5)))
    plain = hepinfer.search(model, method="toys", precision=0.05)
    # Long runs put Rice's formula at 1.36 times the truth, over three of these errors above 1.3.
    weighted = hepinfer.search(model, method="importance", precision=0.015)
    assert agree(plain.global_, weighted.global_)
    assert plain.cross_checks["Rice's formula"].p > 1.3 * weighted.global_.p


def test_no_toy_of_a_sparse_spectrum_outweighs_the_rest(spectra):
    # Without scattered backgrounds, the variance of the weights is several hundred p².
    curved = {"shape": "exp_polynomial", "degree": 2}
    hunt = Hunt(hepinfer.load(spectra.analysis(spectra.counts(25, 16), curved)), False)
    toys = Experiments.of(hunt)
    injection = Injection(toys, 6.5)
    counts = injection.draw(np.random.default_rng(0), 1500)
    weights = np.exp(injection.log_weights(counts)) * (toys.statistics(counts, 6.5, 3)[0].z > 6.5)
    assert weights.var() < 25 * weights.mean() ** 2


def test_a_screen_that_reads_too_high_biases_nothing(spectra, monkeypatch):
    model = hepinfer.load(spectra.analysis(spectra.counts(5000, 80)))
    right, real = hepinfer.search(model, method="importance", precision=0.06), ToyScreen.z
    monkeypatch.setattr(ToyScreen, "z", lambda *given: (1.2 * real(*given)[0], real(*given)[1]))
    found = hepinfer.search(model, method="importance", precision=0.06, seed=1)
    assert agree(found.global_, right.global_)


def test_a_peak_narrower_than_its_bins_needs_no_second_fits(spectra):
    peak = {"shape": "gaussian", "mean": "mass", "sigma": 0.2, "yield": "mu"}
    found = hepinfer.search(
        spectra.analysis(spectra.counts(50, 8), signal=peak), method="importance", toys=300
    )
    assert found.diagnostics["retried"] == 0 < found.diagnostics["fitted"]


@pytest.mark.parametrize(("z", "trials", "bound"), [(3, 37.1, 38.0), (5, 58.7, 59.5)])
def test_the_trials_factor_of_a_range_of_40_widths(z, trials, bound):
    edges = np.linspace(-5, 45, 401)
    peak = {"shape": "gaussian", "mean": "mass", "sigma": 1, "yield": "mu"}
    samples = {"b": {"shape": "exp_polynomial", "degree": 0, "yield": 5e9}, "s": peak}
    strength = z * math.sqrt(1e8 * 2 * math.sqrt(math.pi))
    counts = 5e9 / 400 + strength * np.diff(ndtr(edges - 20))
    channels = {"c": {"data": counts, "bins": edges, "samples": samples}}
    analysis = {
        "channels": channels,
        "parameters": {"mass": {"range": [0, 40]}},
        "search_over": "mass",
    }
    found = hepinfer.search(analysis, method="gaussian-process", precision=0.01)
    error = math.hypot(found.global_.error / found.local.p, 0.4)
    assert found.trials_factor == pytest.approx(trials, abs=3.5 * error)
    assert found.cross_checks["Rice's formula"].p / found.local.p == pytest.approx(bound, rel=0.005)


def test_mass_and_width_by_toys_and_by_the_euler_characteristic():
    model = hepinfer.load(SPECTRA / "widths.yaml")
    toys = hepinfer.search(model, method="importance", precision=0.05)
    assert list(toys.position) == ["mass", "width"]
    assert np.shape(toys.curve.surface) == (len(toys.curve.masses), len(toys.curve.widths))
    counted = hepinfer.search(model, method="upcrossings", precision=0.05)
    assert agree(toys.global_, counted.global_)
    assert agree(toys.global_, hepinfer.search(model, method="upcrossings", rice=True).global_)
    one_width = hepinfer.search(
        model, method="upcrossings", rice=True, fix={"width": toys.position["width"]}
    )
    assert one_width.global_.p < 0.8 * toys.global_.p


def test_the_euler_characteristic_is_pieces_minus_holes():
    picture = np.array([[c == "#" for c in row] for row in ("###.#", "#.#..", "###.#")])
    assert gaussian.euler_characteristic(picture) == 2


def test_a_scale_uncertainty_lengthens_the_range(spectra):
    counts = 1e5 * spectra.background + 420 * spectra.signal
    peak = {"shape": "gaussian", "mean": "mass + shift", "sigma": 3, "yield": "mu"}
    settings = {"mass": {"range": [145, 155]}, "shift": {"gaussian": {"mean": 0, "sigma": 6}}}
    model = hepinfer.load(spectra.analysis(counts, signal=peak, parameters=settings))
    loose = hepinfer.search(model, method="importance", precision=0.05)
    held = hepinfer.search(model, method="upcrossings", rice=True, fix={"shift": 0})
    # A pull costs its square in q₀, so each end gains half the area of a Gaussian.
    crossings = (held.global_.p - held.local.p) * (1 + 6 * math.sqrt(2 * math.pi) / 10)
    assert loose.global_.p == pytest.approx(crossings + held.local.p, abs=3.5 * loose.global_.error)


def test_the_same_seed_gives_the_same_numbers_on_any_workers():
    def numbers(**options):
        found = hepinfer.search(SPECTRA / "templates.yaml", toys=2200, **options)
        return replace(found, seconds=0)

    first = numbers(seed=1, workers=1)
    assert first == numbers(seed=1, workers=3)
    assert first.global_ != numbers(seed=2, checks=False).global_


def test_no_toy_beyond_the_data_gives_a_bound(spectra):
    found = hepinfer.search(spectra.analysis(spectra.counts(5000, 200)), method="toys", toys=2000)
    assert found.global_.bound
    assert found.global_.p == pytest.approx(3 / 2000, rel=0.01)
    assert "(p < 0.001497); trials factor <" in found.summary()


def test_ties_count_as_in_the_tail():
    # One event on a flat, known background: every toy with an event does at least as well.
    peak = {"shape": "gaussian", "mean": "mass", "sigma": 0.01, "yield": "mu"}
    samples = {"b": {"shape": "exp_polynomial", "degree": 0, "yield": 0.1}, "s": peak}
    channels = {"c": {"data": [0, 1, 0, 0], "bins": [0, 1, 2, 3, 4], "samples": samples}}
    analysis = {
        "channels": channels,
        "parameters": {"mass": {"range": [0.3, 3.7]}},
        "search_over": "mass",
    }
    found = hepinfer.search(analysis, method="toys", toys=20_000).global_
    assert found.p == pytest.approx(-math.expm1(-0.1), abs=3.5 * found.error)


def test_a_huge_excess_and_no_excess(spectra):
    huge = hepinfer.search(spectra.analysis(spectra.counts(5000, 5000)))
    assert huge.global_.z > 50
    assert huge.local.log_p < huge.global_.log_p < -1000
    none = hepinfer.search(spectra.analysis(5000 * spectra.background))
    assert (none.global_.p, none.global_.z, none.peaks) == (1, 0, ())


@pytest.mark.parametrize("method", ["auto", "gaussian-process"])
@pytest.mark.parametrize("signal", [-30, 30])
def test_one_mass_has_no_trials_factor(spectra, method, signal):
    analysis = spectra.analysis(5000 * spectra.background + signal * spectra.signal)
    found = hepinfer.search(analysis, mass=150, method=method, toys=100)
    assert (found.global_.p, found.trials_factor) == (found.local.p, 1)


def test_a_failed_fit_far_below_the_data_stays_out_of_the_tail():
    # Its weight can be a million times p.
    found = experiments.Statistics(np.array([4.3, 5.5, 0.0]), *np.ones((3, 3), bool))
    assert _in_tail(found, 5.9).tolist() == [False, True, True]


def test_failed_fits_are_counted_reported_and_kept_in_the_tail(spectra, monkeypatch):
    model = hepinfer.load(spectra.analysis(spectra.counts(5000, 60)))
    options = {"method": "toys", "toys": 3000, "workers": 1}
    sound, real = hepinfer.search(model, **options), grid.minimise

    def failing(share):
        def minimise(*arguments, **keywords):
            fits = real(*arguments, **keywords)
            bad = np.arange(1, len(fits.x) + 1) % share == 0
            return replace(fits, converged=fits.converged & ~bad, retried=fits.retried | bad)

        return minimise

    monkeypatch.setattr(grid, "minimise", failing(50))
    found = hepinfer.search(model, **options)
    assert 0 < found.diagnostics["failed"] <= found.diagnostics["retried"]
    assert found.diagnostics["toys"] == 3000
    assert found.global_.p >= sound.global_.p
    assert found.global_.error > sound.global_.error
    assert "failed even when retried" in found.notes[0]
    monkeypatch.setattr(grid, "minimise", failing(2))
    with pytest.raises(hepinfer.NoAnswerError, match="toys failed"):
        hepinfer.search(model, **options)


def test_the_answer_is_the_same_however_the_yield_is_written(spectra):
    def search(size):
        peak = {"shape": "gaussian", "mean": "mass", "sigma": 3, "yield": size}
        analysis = spectra.analysis(spectra.counts(5000, 80), signal=peak)
        return hepinfer.search(analysis, method="importance", toys=500)

    plain = search("mu")
    for size in ("1e6 * mu", "1e-6 * mu", "1e-4 * mu^2"):
        other = search(size)
        assert other.local.z == pytest.approx(plain.local.z, abs=1e-5)
        assert agree(other.global_, plain.global_)


def test_curves_peaks_and_limits(spectra):
    second = 110 * np.diff(ndtr((spectra.edges - 175) / 3))
    model = hepinfer.load(
        spectra.analysis(2e4 * spectra.background + 200 * spectra.signal + second)
    )
    found = hepinfer.search(model, method="rule-of-thumb", limits=True, limit_points=3, cl=0.9)
    assert [peak.position["mass"] for peak in found.peaks[:2]] == pytest.approx([150, 175], abs=0.5)
    i = int(np.argmax(found.curve.z))
    fixed = hepinfer.significance(model, mass=found.curve.masses[i], method="asymptotic")
    assert found.curve.p[i] == pytest.approx(fixed.p, rel=1e-4)
    limit = hepinfer.limit(model, mass=found.mass, cl=0.9)
    j = found.limits.masses.index(found.mass)
    assert found.limits.observed[j] == pytest.approx(limit.limit)
    assert found.limits.expected[j] == pytest.approx(limit.expected)
    assert "Upper limits on mu at 90%" in str(found)


def test_a_stiff_background_fails_both_checks(spectra):
    t = (spectra.centres - 150) / 50
    counts = 4000 * np.exp(-t - 0.15 * t**2)
    options = {"method": "rule-of-thumb", "alternative": "exp_polynomial:2"}
    stiff = hepinfer.search(spectra.analysis(counts), **options)
    assert stiff.background.p < 0.01
    assert max(stiff.background.spurious_z) > 3
    assert any("fits the data poorly" in note for note in stiff.notes)
    right = hepinfer.search(
        spectra.analysis(counts, {"shape": "exp_polynomial", "degree": 2}), **options
    )
    assert right.background.p > 0.9
    assert np.abs(right.background.spurious_z).max() < 0.01


def test_a_likelihood_of_the_user_is_searched_by_brute_force():
    places = np.arange(12.0)

    def mean(mu, mass):
        return mu[..., None] * np.exp(-0.5 * (places - mass[..., None]) ** 2)

    model = hepinfer.from_likelihood(
        lambda mu, mass, data: -0.5 * ((data - mean(mu, mass)) ** 2).sum(axis=-1),
        {"mu": 1.0, "mass": 5.0},
        data=1.6 * np.exp(-0.5 * (places - 5) ** 2),
        range={"mass": (3, 8)},
        simulate=lambda mu, mass, rng: rng.normal(mean(np.array(mu), np.array(mass))),
        vectorised=True,
    ).with_spec(search_over=("mass",))
    found = hepinfer.search(model, toys=600)
    z = 1.6 * math.pi**0.25
    assert found.local.z == pytest.approx(z, rel=1e-3)
    rice = stats.norm.sf(z) + 5 / math.sqrt(2) / (2 * math.pi) * math.exp(-(z**2) / 2)
    assert found.global_.p == pytest.approx(rice, abs=3.5 * found.global_.error)
    with pytest.raises(hepinfer.InputError, match='method="toys"'):
        hepinfer.search(model, method="importance")


def test_what_cannot_be_searched_is_refused(spectra):
    counts = spectra.counts(500, 20)
    with pytest.raises(hepinfer.InputError, match="no mass to search over"):
        hepinfer.search(observed=5, background=1)
    with pytest.raises(hepinfer.InputError, match="'c_s_sigma' is free"):
        hepinfer.search(
            spectra.analysis(counts, signal={"shape": "gaussian", "mean": "mass", "yield": "mu"})
        )
    with pytest.raises(hepinfer.InputError, match="no finite range"):
        hepinfer.search(spectra.analysis(counts), range={"mass": (110, math.inf)})
    with pytest.raises(hepinfer.NoAnswerError, match="cannot show a signal"):
        hepinfer.search(spectra.analysis(counts), range={"mass": (500, 600)})
    with pytest.raises(hepinfer.NoAnswerError, match="No background"):
        hepinfer.search(spectra.analysis(np.zeros(50)))
    with pytest.raises(hepinfer.InputError, match="FAMILY:DEGREE"):
        hepinfer.search(spectra.analysis(counts), method="rule-of-thumb", alternative="spline")
