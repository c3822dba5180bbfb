"""A cut on the fitted variable applies to shapes, bins, toys and searches as to the data."""

import numpy as np
import pytest
import uproot
from scipy import optimize, stats

import hepinfer
from hepinfer.errors import InputError, NoAnswerError
from hepinfer.expressions import DRAW, parse
from hepinfer.formats.analysis.separation import allowed_values
from hepinfer.inputs.tables.base import EventTable

SPAN = (100.0, 160.0)
VETO = "m < 120 || m > 130"
SIDEBANDS = [(100.0, 120.0), (130.0, 160.0)]
FALLING = {"shape": "exponential", "slope": "k", "yield": "B"}
PEAK = {"shape": "gaussian", "mean": "mass", "sigma": 2, "yield": "mu"}
BINS = {"count": 15, "range": SPAN}  # 120 is an edge, and 130 the middle of a bin
EDGES = np.linspace(*SPAN, 16)


def table(background=3000, signal=0, mass=131.0, seed=1):
    rng = np.random.default_rng(seed)
    m = stats.truncexpon.rvs(1.5, 100, 40, background, random_state=rng)
    m = np.append(m, rng.normal(mass, 2, signal))
    return {
        "m": m,
        "mev": 1000 * m,
        "pt": rng.exponential(30, len(m)),
        "half": m / 2,
        "rest": m / 2,
    }


def analysis(events=None, samples=None, source=None, top=None, **channel):
    data = {"events": events or table(), **(source or {})}
    binning = {} if "bins" in channel else {"unbinned": True, "range": SPAN}
    channel = {
        "variable": "m",
        "data": data,
        "samples": samples or {"b": FALLING},
        **binning,
        **channel,
    }
    return {"channels": {"c": channel}, **(top or {})}


def searched(events, sigma=2, span=(105, 155), peak=PEAK, **channel):
    top = {"parameters": {"mass": {"range": span}}, "search_over": "mass"}
    samples = {"b": FALLING, "s": {**peak, "sigma": sigma}}
    return hepinfer.load(analysis(events, samples, top=top, **channel))


def windows(given):
    found = hepinfer.load(given).terms[0].spectrum.windows
    return found and found.intervals


def inside(m, intervals=SIDEBANDS):
    return m[sum((low < m) & (m < high) for low, high in intervals) > 0]


def in_sidebands(cumulative, edges, intervals=SIDEBANDS):
    return sum(np.diff(cumulative(np.clip(edges, *interval))) for interval in intervals)


def expected(edges, B, k, mu=0.0, mass=131.0, intervals=SIDEBANDS):
    falling = in_sidebands(lambda x: np.exp(k * x), edges, intervals)
    peak = in_sidebands(stats.norm(mass, 2).cdf, edges, intervals)
    return B * falling / falling.sum() + mu * peak


def unbinned_nll(m, B, k, mu=0.0, mass=131.0, intervals=SIDEBANDS):
    area = in_sidebands(lambda x: np.exp(k * x) / k, np.array(SPAN), intervals)
    density = B * np.exp(k * m) / area + mu * stats.norm.pdf(m, mass, 2)
    return expected(np.array(SPAN), B, k, mu, mass, intervals)[0] - np.log(density).sum()


def agree(fit, nll, start):
    scale = np.array([fit.parameters[name].error for name in start])
    first = np.array(list(start.values()))
    best = optimize.minimize(
        lambda u: nll(*(first + scale * u)), 0 * first, method="BFGS", jac="3-point"
    )
    assert fit.valid
    assert fit.twice_nll == pytest.approx(2 * best.fun, abs=1e-3)
    for name, value, error in zip(start, first + scale * best.x, scale, strict=True):
        assert fit.parameters[name].value == pytest.approx(value, abs=0.02 * error)


@pytest.mark.parametrize(
    "spelling",
    [
        {"cut": VETO},
        {"cut": "abs(m-125)>5"},
        {"cut": "!(m>120 && m<130)"},
        {"cut": "(m-125)^2 >= 25 && pt > 3"},
        {"cut": "pt > 3 && m < 120 || m > 130 && pt > 3"},
        {"cut": "!(pt < 3 || TMath::Abs(m - 125) < 5)"},
        {"cut": "((m<120) | (m>130)) & (pt > 3)"},
        {"cut": "(m < 120 && pt > 1 && half > 1) || (half > 1 && pt > 1 && m > 130)"},
        {"cut": f"(({VETO}) && pt > 1) == 1"},
        {"cut": "floor(m / 10) != 12"},
        {"cut": "m < 125 ? m < 120 : m > 130"},
        {"cut": f"({VETO}) && (m > 50 || pt > 20) && m != 110"},
        {"source": {"cut": VETO}},
        {"cut": "pt > 3", "source": {"weight": "(m < 120) + (m > 130)"}},
        {"source": {"weight": f"(pt > 3) * ({VETO})"}},
        {"source": {"weight": "abs(m - 125) < 5 ? 0 : pt > 3"}},
        {"variable": "mev / 1000", "cut": "abs(mev - 125000) > 5000"},
        {"variable": "mev / 1000", "cut": "abs(mev / 1000 - 125) > 5"},
        {"variable": "sqrt(sq(mev)) * 0.001", "cut": "abs(sq(mev) - 15.65e9) > 1.25e9"},
        {"variable": "half + rest", "cut": "abs(half + rest - 125) > 5 && half > 10"},
        {"variable": "half + rest", "cut": "half > 130 - rest || rest + half < 120"},
        {"cut": VETO, "source": {"replace": {"m": "mev / 1000"}}},
        {"range": [[130, 160], [100, 120]]},
        {"range": [[100, 120], [125, 160]], "cut": "abs(m - 127) > 3"},
    ],
    ids=str,
)
def test_every_spelling_gives_the_same_windows(spelling):
    assert windows(analysis(table(300), **spelling)) == SIDEBANDS


@pytest.mark.parametrize(
    "cut",
    ["pt > 3", "m > 0 && pt > 3", "m > 100 && m < 160", "TMath::Finite(m)", "m > 50 || pt > 9"],
)
def test_a_cut_that_leaves_the_range_whole_changes_nothing(cut):
    assert windows(analysis(table(300), cut=cut)) is None


def test_aliases_and_files_are_looked_into(tmp_path, monkeypatch):
    events = table(300)
    (tmp_path / "a.csv").write_text("m [GeV],n\n" + "".join(f"{m},1\n" for m in events["m"]))
    channel = {"variable": "m [GeV]", "cut": "abs(`m [GeV]` - 125) > 5"}
    assert windows(analysis(data=str(tmp_path / "a.csv"), **channel)) == SIDEBANDS
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {"mev": float}).extend({"mev": events["mev"]})
    data = {"file": tmp_path / "a.root", "tree": "t"}
    assert windows(analysis(data=data, variable="mev/1e3", cut="abs(mev-125e3)>5e3")) == SIDEBANDS
    monkeypatch.setattr(
        EventTable, "aliases", {"gev": "mev / 1000", "sideband": "abs(gev - 125) > 5"}
    )
    assert windows(analysis(events, variable="gev", cut="sideband && pt > 3")) == SIDEBANDS


def test_random_cuts_allow_exactly_the_values_that_pass():
    rng = np.random.default_rng(0)
    x = rng.uniform(*SPAN, 2000)

    def random_cut(depth):
        if not depth:
            centre = round(rng.uniform(*SPAN), 2)
            reach = round(10 ** rng.uniform(-1, 1.3), 2)
            return f"abs(m - {centre}) > {reach}", np.abs(x - centre) > reach
        (left, a), (right, b) = random_cut(depth - 1), random_cut(depth - 1)
        forms = [("({}) && ({})", a & b), ("({}) || !({})", a | ~b), ("({}) * ({})", a & b)]
        form, passed = forms[rng.integers(3)]
        return form.format(left, right), passed

    for _ in range(10):
        cut, passed = random_cut(2)
        found = allowed_values(parse("m", DRAW), parse(f"({cut}) && pt > 1", DRAW), SPAN)
        assert np.array_equal(inside(x, found), x[passed])


@pytest.mark.parametrize(
    ("variable", "cut", "span", "allowed"),
    [
        ("m", "(m - 3.0969)^2 > 1e-8", (0, 1000), [(0, 3.0968), (3.097, 1000)]),
        ("log10(m)", "m > 100", (0, 3), [(2, 3)]),
        ("1/m", "m > 4", (0, 1), [(0, 0.25)]),
        ("abs(eta)", "eta > 1 || eta < -1", (0, 3), [(1, 3)]),
        ("abs(eta)", "eta > 0", (0, 3), [(0, 3)]),
        ("pt[0]", "pt[0] > 60 && pt[1] > 70 && Sum$(pt > 20) > 1", (50, 90), [(60, 90)]),
    ],
)
def test_narrow_windows_functions_and_arrays(variable, cut, span, allowed):
    found = allowed_values(parse(variable, DRAW), parse(cut, DRAW), span)
    assert np.array(found) == pytest.approx(np.array(allowed), abs=1e-12)


@pytest.mark.parametrize(
    "channel",
    [
        {"cut": "m > 120 || pt > 30"},
        {"cut": "abs(m - 125) > 0.1 * pt"},
        {"cut": "m < 130 ? pt > 10 : pt > 20"},
        {"source": {"weight": "(m > 120) + (m < 120) * (pt > 30)"}},
        {"variable": "mev / half * 60", "cut": "mev > 1000 * half"},
        {"cut": "abs(mev - 125000) > 5000"},
        {"cut": "mev > 110000", "bins": BINS},
    ],
    ids=str,
)
def test_a_cut_that_mixes_the_variable_with_other_columns_is_refused(channel):
    with pytest.raises(InputError, match="cannot be separated from"):
        hepinfer.load(analysis(**channel))


def test_a_sculpted_spectrum_keeps_the_vetoes_that_separate():
    given = analysis(table(300), cut=f"pt / m > 0.1 && ({VETO})", sculpted=True)
    assert windows(given) == SIDEBANDS


def test_sources_may_share_out_the_range_but_not_differ_in_it():
    events = table(300)
    parts = [{"events": events, "cut": cut} for cut in ("m < 120", "m > 130", "pt > 3")]
    assert windows(analysis(data=parts[:2])) == SIDEBANDS
    with pytest.raises(InputError, match="different cuts"):
        hepinfer.load(analysis(data=parts[1:]))


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        ({"cut": "m > 200"}, "leaves nothing"),
        ({"range": [[100, 130], [120, 160]]}, "overlap"),
        ({"range": SIDEBANDS, "bins": BINS}, "130, but bins cannot be split"),
        ({"cut": VETO, "bins": BINS, "data": {"counts": [9] * 15}}, "part of the bin from 128"),
        ({"cut": VETO, "bins": BINS, "samples": {"b": FALLING, "t": [9] * 15}}, "part of the bin"),
        ({"range": SIDEBANDS, "bins": BINS, "samples": {"t": [9] * 15}}, "channel of shapes"),
    ],
)
def test_bad_windows_are_refused(channel, message):
    with pytest.raises(InputError, match=message):
        hepinfer.load(analysis(table(300), **channel))


@pytest.mark.parametrize(
    ("cut", "intervals", "count"),
    [(VETO, SIDEBANDS, 3000), ("m > 110", [(110, 160)], 3000), (VETO, SIDEBANDS, 60_000)],
)
def test_unbinned_fits_agree_with_scipy(cut, intervals, count):
    events = table(count, count // 10)
    m = inside(events["m"], intervals)
    fit = hepinfer.fit(analysis(events, {"b": FALLING, "s": PEAK}, cut=cut))
    start = {"B": 0.8 * count, "k": -0.025, "mu": count / 10, "mass": 131}
    agree(fit, lambda *x: unbinned_nll(m, *x, intervals), start)


@pytest.mark.parametrize("binning", [{}, {"bins": BINS}])
def test_a_formula_need_not_be_defined_in_a_veto(binning):
    formula = {"shape": "formula", "formula": "exp(k*x) + 0*sqrt(abs(x-125) - 4)", "yield": "B"}
    written = hepinfer.fit(analysis(samples={"b": formula}, cut=VETO, **binning))
    built_in = hepinfer.fit(analysis(cut=VETO, **binning))
    assert written.twice_nll == pytest.approx(built_in.twice_nll, abs=1e-4)


def test_bins_that_are_vetoed_in_part_or_in_whole():
    events = table(3000, 300)
    counts = np.histogram(inside(events["m"]), EDGES)[0]
    model = hepinfer.load(analysis(events, {"b": FALLING, "s": PEAK}, cut=VETO, bins=BINS))
    fit = hepinfer.fit(model)
    start = {"B": 2400, "k": -0.025, "mu": 300, "mass": 131}
    agree(fit, lambda *x: -stats.poisson.logpmf(counts, expected(EDGES, *x)).sum(), start)
    assert hepinfer.gof(model, method="asymptotic").dof == 15 - 2 - 4
    channel = hepinfer.yields(model).channels["c"]
    best = [fit.parameters[name].value for name in start]
    assert channel.postfit.total.values == pytest.approx(expected(EDGES, *best), rel=1e-4)
    assert channel.vetoes == ((120, 130),)
    points = hepinfer.yields(model).plot().axes[0].containers[-1][0].get_ydata()
    assert np.flatnonzero(np.isnan(np.array(points, dtype=float))).tolist() == [5, 6]


def test_a_range_of_intervals_leaves_out_bins_of_histograms():
    edges = np.linspace(*SPAN, 13)
    counts = np.histogram(table()["m"], edges)[0]
    samples = {"b": FALLING, "flat": {"source": [20] * 12}}
    fit = hepinfer.fit(analysis(samples=samples, data=counts, bins=edges, range=SIDEBANDS))
    kept = expected(edges, 1, -1) > 0

    def nll(B, k):
        return -stats.poisson.logpmf(counts, expected(edges, B, k) + 20)[kept].sum()

    agree(fit, nll, {"B": 2200, "k": -0.025})


@pytest.mark.parametrize("unbinned", [False, True])
def test_a_template_with_the_same_cut_is_not_cut_twice(unbinned):
    simulated = table(0, 500, seed=2)
    samples = {"b": FALLING, "s": {"source": {"events": simulated}, "factor": "mu"}}
    channel = {"cut": VETO, "bins": BINS, "unbinned": unbinned, "mc_statistics": False}
    events = table(3000, 300)
    fit = hepinfer.fit(analysis(events, samples, **channel))
    template = np.histogram(inside(simulated["m"]), EDGES)[0]
    m = inside(events["m"])
    owner = np.digitize(m, EDGES) - 1
    widths = in_sidebands(lambda x: x, EDGES)

    def nll(B, k, mu):
        if not unbinned:
            rates = expected(EDGES, B, k) + mu * template
            return -stats.poisson.logpmf(np.bincount(owner), rates).sum()
        area = in_sidebands(lambda x: np.exp(k * x) / k, np.array(SPAN))
        density = B * np.exp(k * m) / area + mu * template[owner] / widths[owner]
        return B + mu * template.sum() - np.log(density).sum()

    agree(fit, nll, {"B": 2400, "k": -0.025, "mu": 0.6})


def test_a_hole_in_templates_at_several_masses_is_refused():
    templates = {mass: {"events": table(0, 500, mass)} for mass in (115, 130, 145)}
    samples = {"b": FALLING, "s": {"templates": templates, "factor": "mu"}}
    with pytest.raises(InputError, match="would move with the mass"):
        hepinfer.load(analysis(samples=samples, cut=VETO, bins=BINS))
    model = hepinfer.load(analysis(samples=samples, source={"cut": VETO}, bins=BINS))
    seen = model.terms[0].yields(model.point({"mass": 130, "mu": 1})[None, model.columns[0]])
    assert seen[0][0, 1].sum() == pytest.approx(250, rel=0.15)


def test_toys_and_asimov_data_of_a_blind_channel_keep_out_of_the_veto():
    truth = {"B": 2000, "k": -0.025, "mu": 400, "mass": 131}
    top = {"parameters": {name: {"start": value} for name, value in truth.items()}}
    samples = {"b": FALLING, "s": PEAK}
    model = hepinfer.load(
        analysis(samples=samples, top=top, cut=VETO, blind=True, data="absent.csv")
    )
    right = expected(EDGES, *truth.values())
    values, weights = model.expected(model.point(truth)).parts[0][0].T
    assert weights[(values > 120) & (values < 130)].sum() == 0
    assert weights.sum() == pytest.approx(right.sum(), rel=1e-6)
    toys = model.simulate(model.point(truth), np.random.default_rng(0), 40).parts[0]
    counts = np.histogram(toys[:, :, 0], EDGES, weights=toys[:, :, 1])[0]
    assert len(inside(toys[:, :, 0][toys[:, :, 1] > 0])) == counts.sum()
    assert (np.abs(counts - 40 * right) <= 4 * np.sqrt(40 * right)).all()


def test_events_on_the_ends_of_a_window_count_as_the_cut_says():
    events = {"m": np.round(table(500)["m"])}
    model = hepinfer.load(analysis(events, cut="m <= 120 || m >= 130"))
    passed = np.sum((np.abs(events["m"] - 125) >= 5) & (events["m"] < 160))
    assert hepinfer.fit(model).parameters["B"].value == pytest.approx(passed, rel=1e-4)
    assert sum(hepinfer.yields(model).channels["c"].observed) == passed
    assert np.isfinite(hepinfer.gof(model, method="asymptotic").statistic)


@pytest.mark.parametrize("binning", [{}, {"bins": {"count": 120, "range": SPAN}}])
def test_a_search_skips_a_veto_and_its_trials(binning):
    events = table(seed=3)
    model = searched(events, 0.7, cut="abs(m - 130) > 12", **binning)
    found = hepinfer.search(model, method="upcrossings", rice=True)
    reach = 0.7 * stats.norm.isf(0.05)
    assert np.array(found.curve.gaps) == pytest.approx(
        np.array([[118 + reach, 142 - reach]]), abs=0.01
    )
    assert not inside(np.array([found.mass, *found.curve.masses]), found.curve.gaps).size
    assert found.global_.z < 2.5
    with pytest.raises(NoAnswerError, match="remove over 95% of the signal"):
        hepinfer.search(model.with_parameters(range={"mass": (125, 135)}))


def test_each_side_of_a_veto_adds_its_own_trials():
    peaks = [table(1500, 70, mass, seed=mass)["m"] for mass in (110, 150)]
    model = searched({"m": np.concatenate(peaks)}, 1.5, cut="abs(m - 130) > 12")
    limits = {"limits": True, "limit_points": 4, "limit_method": "asymptotic"}
    found = hepinfer.search(model, method="upcrossings", rice=True, **limits)
    assert set(found.curve.gaps[0]) <= set(found.limits.masses)
    assert not inside(np.array(found.limits.masses), found.curve.gaps).size
    halves = [
        hepinfer.search(
            model.with_parameters(range={"mass": span}), method="upcrossings", rice=True
        )
        for span in [(105, 125), (135, 155)]
    ]
    assert found.q0 == pytest.approx(max(half.q0 for half in halves), abs=1e-3)
    z = np.sqrt(found.q0)
    # Rice's formula: each part adds its local p-value and its upcrossings.
    lengths = [(h.global_.p - h.local.p) * np.exp(h.q0 / 2) for h in halves]
    both = 2 * stats.norm.sf(z) + sum(lengths) * np.exp(-z * z / 2)
    assert found.global_.p == pytest.approx(both, rel=0.02)


def test_the_methods_of_a_search_agree_on_a_peak_beside_a_veto():
    events = table(3000, 110, mass=141)
    model = searched(events, cut="abs(m - 130) > 10")
    found = hepinfer.search(model, method="importance", precision=0.05, seed=1)
    m = inside(events["m"], [(100, 120), (140, 160)])

    def lowest(*start):
        def nll(x):
            return unbinned_nll(m, *x, intervals=[(100, 120), (140, 160)])

        return optimize.minimize(nll, start, method="Nelder-Mead").fun

    assert found.q0 == pytest.approx(
        2 * (lowest(2000, -0.02) - lowest(2000, -0.02, 90, 141)), abs=0.01
    )
    for method in ("upcrossings", "gaussian-process"):
        other = hepinfer.search(model, method=method, precision=0.05, seed=1)
        assert other.global_.p == pytest.approx(found.global_.p, rel=0.3)
    assert found.cross_checks["Rice's formula"].p == pytest.approx(found.global_.p, rel=0.3)


def test_a_fit_does_not_hide_its_peak_in_a_veto():
    # A few events just beside the veto are best explained by the far tail of a huge peak.
    events = {"m": np.append(table(seed=3)["m"], [142.001, 142.002, 142.003, 142.004])}
    model = searched(events, 0.7, cut="abs(m - 130) > 12")
    fit = hepinfer.fit(model)
    found = hepinfer.search(model, method="upcrossings", rice=True)
    assert any("hides the peak" in note for note in fit.notes)
    assert fit.parameters["mass"].value == pytest.approx(found.mass, abs=0.01)
    assert fit.parameters["mu"].value == pytest.approx(found.strength, rel=0.01)
