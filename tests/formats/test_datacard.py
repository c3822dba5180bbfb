import math

import hist
import numpy as np
import pytest
import uproot
from scipy import optimize, special, stats

import hepinfer
from hepinfer.fitting.minimise import minimise
from support import REAL, command, reference_cases
from workspaces import numerical_gradient

COUNTING = """\
imax 1
jmax 1
kmax *
bin a
observation 7
bin a a
process sig bkg
process 0 1
rate 2 10
"""
SHAPES = COUNTING.replace(
    "observation 7", "shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC"
).replace("rate 2 10", "rate -1 -1")
NOMINAL, UP, DOWN = (
    np.array([40.0, 9.0, 1.0]),
    np.array([39.0, 14.0, 2.0]),
    np.array([42.0, 5.0, 0.2]),
)
VARIANCES, SIGNAL = np.array([4.0, 20.0, 3.0]), np.array([1.0, 3.0, 2.0])


@pytest.fixture
def card(tmp_path):
    histograms = {
        "data_obs": ([45, 12, 2],) * 2,
        "sig": (SIGNAL, [0.1, 0.1, 0.0]),
        "bkg": (NOMINAL, VARIANCES),
        "bkg_jesUp": (UP, UP),
        "bkg_jesDown": (DOWN, DOWN),
    }
    with uproot.recreate(tmp_path / "shapes.root") as file:
        for name, content in histograms.items():
            file[name] = hist.Hist(
                hist.axis.Regular(3, 0, 3),
                storage="weight",
                data=np.pad(np.transpose(content).astype(float), ((1, 1), (0, 0))),
            )

    def write(text):
        (tmp_path / "card.txt").write_text(text, newline="")
        return tmp_path / "card.txt"

    return write


def rates(model, **values):
    return model.expected(model.point(values)).parts[0][0]


def step(x):
    return math.copysign(1, x) if abs(x) >= 1 else (3 * x**5 - 10 * x**3 + 15 * x) / 8


def log_normal(up, down, theta):
    a, b = math.log(up), -math.log(down)
    return math.exp(theta * ((a + b) / 2 + step(2 * theta) * (a - b) / 2))


def morph(nominal, up, down, x, smoothing=1):
    return nominal + x / 2 * (up - down + step(x / smoothing) * (up + down - 2 * nominal))


@pytest.mark.parametrize("theta", [-2, -0.5, -0.2, 0.3, 0.5, 1])
def test_asymmetric_log_normal(card, theta):
    model = hepinfer.load(card(COUNTING + "x lnN - 0.9/1.5\n"))
    assert rates(model, r=0, x=theta) == pytest.approx(10 * log_normal(1.5, 0.9, theta))


@pytest.mark.parametrize("theta", [-3.5, -0.6, 0.4, 2])
@pytest.mark.parametrize("strength", [1, 0.5])
def test_shape_is_normalised_floored_and_renormalised(card, theta, strength):
    model = hepinfer.load(card(SHAPES + f"jes shape - {strength}\n"))
    shape = morph(*(h / h.sum() for h in (NOMINAL, UP, DOWN)), strength * theta, strength)
    shape = np.maximum(shape, 1e-9)
    total = 50 * log_normal((UP.sum() / 50) ** strength, (DOWN.sum() / 50) ** strength, theta)
    assert rates(model, r=0, jes=theta) == pytest.approx(total * shape / shape.sum())


@pytest.mark.parametrize("theta", [-2, 0.4])
def test_shapen_morphs_logarithms(card, theta):
    model = hepinfer.load(card(SHAPES + "jes shapeN - 1\n"))
    shape = np.exp(morph(*(np.log(h / h.sum()) for h in (NOMINAL, UP, DOWN)), theta))
    total = 50 * log_normal(UP.sum() / 50, DOWN.sum() / 50, theta)
    assert rates(model, r=0, jes=theta) == pytest.approx(total * shape / shape.sum())


def test_optional_shape_falls_back_to_log_normal(card):
    model = hepinfer.load(card(SHAPES + "jes shape? 1.2 1\n"))
    assert rates(model, jes=1) == pytest.approx(1.2 * SIGNAL + UP)


def test_auto_statistics_chooses_as_combine_does(card):
    model = hepinfer.load(card(SHAPES + "* autoMCStats 10\n"))
    kinds = {
        p.name.removeprefix("prop_bina_"): type(p.constraint).__name__[0]
        for p in model.parameters[1:]
    }
    assert kinds == {"bin0": "G", "bin1_sig": "G", "bin1_bkg": "P", "bin2_bkg": "G"}
    moved = rates(
        model,
        r=3,
        prop_bina_bin0=1,
        prop_bina_bin1_bkg=2,
        prop_bina_bin1_sig=1,
        prop_bina_bin2_bkg=1,
    )
    shifts = [math.sqrt(4 + 9 * 0.1), 9 + 3 * math.sqrt(0.1), math.sqrt(3)]
    assert moved == pytest.approx(NOMINAL + 3 * SIGNAL + shifts)


@pytest.mark.parametrize(
    "lines",
    [
        "jes shape - 0.7\nx lnN 1.1 0.8/1.3\n",
        "jes shapeN - 1\n* autoMCStats 10\n",
        "jes shape - 1\nk rateParam a bkg 1\n* autoMCStats 0\n",
        "jes shape - 1\nk rateParam a sig sqrt(@0)*@1 f,r\n"
        "f rateParam a bkg @0+@1^2 c,jes\nc param 1 -0.1/+0.3\n",
    ],
)
def test_derivatives_are_exact(card, lines):
    model = hepinfer.load(card(SHAPES + lines))
    x = model.start + np.random.default_rng(1).uniform(-0.4, 0.4, len(model.names))
    assert model.gradient(x)[1][0] == pytest.approx(
        numerical_gradient(model.log_likelihood, x), abs=1e-6
    )
    second = numerical_gradient(lambda at: model.gradient(at)[1], x)
    assert model.hessian(x)[0] == pytest.approx(-second, abs=1e-4)


def test_a_minimum_where_a_template_meets_its_floor(card):
    path = card(SHAPES + "jes shape - 1\n")
    with uproot.update(path.parent / "shapes.root") as file:
        file["data_obs"] = np.array([60.0, 8.0, 0.0]), np.arange(4.0)
        file["bkg_jesUp"] = np.array([37.0, 9.0, 4.0]), np.arange(4.0)
        file["bkg_jesDown"] = np.array([43.0, 9.0, -2.0]), np.arange(4.0)
    fit = hepinfer.fit(path, fix={"r": 0.01})
    assert fit.valid
    assert fit.parameters["jes"].value == pytest.approx(-1 / 3, abs=1e-3)


@pytest.fixture
def sparse(card):
    """Its last bin has no data, and a Gaussian shift that can make its total negative."""
    path = card(SHAPES + "* autoMCStats 10\n")
    with uproot.update(path.parent / "shapes.root") as file:
        file["data_obs"] = np.array([36.0, 3.0, 0.0]), np.arange(4.0)
    return hepinfer.load(path, range={"r": (-2, 5)})


def test_a_total_below_the_threshold_stops_at_zero(sparse):
    shifts = np.array([-1 / math.sqrt(3), -1, -3])
    values = [
        sparse.log_likelihood(sparse.point({"r": 0, "prop_bina_bin2_bkg": s})) for s in shifts
    ]
    assert np.diff(np.ravel(values)) == pytest.approx(np.diff(-(shifts**2) / 2))


@pytest.mark.parametrize("r", [-1.0, -0.5, 0.0, 1.0, 3.0])
def test_fits_on_either_side_of_a_totals_floor(sparse, r):
    def profile(nll, low, high):
        return optimize.minimize_scalar(nll, bounds=(low, high), options={"xatol": 1e-10}).fun

    # The other bins do not depend on this one's shift, so its minimum can be found alone.
    def own(shift):
        return max(1 + 2 * r + math.sqrt(3) * shift, 0) - stats.norm.logpdf(shift)

    for objective in (None, sparse.curvature):
        fit = minimise(sparse, fix={"r": r}, objective=objective)
        assert fit.converged[0]
        assert own(fit.x[0, sparse.index("prop_bina_bin2_bkg")]) == pytest.approx(
            profile(own, -7, 7), abs=1e-6
        )


def test_toys_beside_a_totals_floor_converge(sparse):
    toys = sparse.simulate(sparse.point({"r": 0}), np.random.default_rng(0), 300)
    assert minimise(sparse, toys, fix={"r": 0.1}).converged.all()


def test_an_empty_sideband_is_valid(card):
    model = hepinfer.load(card(COUNTING.replace("rate 2 10", "rate 2 0") + "side gmN 0 - 0.5\n"))
    assert rates(model, r=0) == pytest.approx(0.5)
    direct = hepinfer.significance(observed=7, control=0, tau=2, method="asymptotic")
    assert hepinfer.significance(model, method="asymptotic").z == pytest.approx(direct.z)


def test_groups_and_frozen_parameters(card):
    lines = (
        "x lnN 1.1 -\ny[nofloat] lnN - 1.2\nz lnU - 2\nall group = x z\nnuisance edit freeze z\n"
    )
    found = {p.name: (p.group, p.fixed) for p in hepinfer.load(card(COUNTING + lines)).parameters}
    assert found == {
        "r": (None, False),
        "x": ("all", False),
        "y": (None, False),
        "z": ("all", True),
    }
    assert hepinfer.load(card(COUNTING + lines), free="z").free.all()


@pytest.mark.parametrize(
    ("edits", "values", "total"),
    [
        ("drop b.* * x|y", {"x": 1, "y": 1}, 2 * 1.1 + 10),
        ("drop bkg a absent ifexists", {"x": 1}, 2 * 1.1 + 12),
        ("rename bkg a x z", {"x": 1}, 2 * 1.1 + 10),
        ("rename bkg a x z", {"z": 1}, 2 + 12),
        ("rename x z", {"z": 1}, 2 * 1.1 + 12),
        ("rename sig * x y", {"y": 1}, 2 * 1.1 + 13),
        ("add sig a y lnN 0.8/1.4", {"y": -1}, 2 * 0.8 + 10 / 1.3),
        ("add * * x lnN 1.5 overwrite", {"x": 1}, 18),
        ("rename x z\nnuisance edit drop sig * z", {"z": 1}, 2 + 12),
    ],
)
def test_edits(card, edits, values, total):
    model = hepinfer.load(card(f"{COUNTING}x lnN 1.1 1.2\ny lnN - 1.3\nnuisance edit {edits}\n"))
    values = {name: value for name, value in values.items() if name in model.names}
    assert rates(model, **values) == pytest.approx(total)


def test_a_renamed_shape_keeps_its_histograms(card):
    model = hepinfer.load(card(SHAPES + "jes shape - 1\nnuisance edit rename jes scale\n"))
    assert rates(model, r=0, scale=1) == pytest.approx(UP)


def test_repeated_lines_each_act_and_are_pointed_out(card):
    model = hepinfer.load(card(COUNTING + "x lnN - 1.2\nk rateParam * bkg 3\n" * 2))
    assert rates(model, r=0, x=1) == pytest.approx(10 * 1.2**2 * 3**2)
    assert ["several" in note for note in model.spec.notes] == [True, True]


@pytest.mark.parametrize(("statistics", "weight"), [("", 5.1), ("* autoMCStats -1\n", 5.0)])
def test_a_sideband_scales_a_template(card, statistics, weight):
    model = hepinfer.load(card(SHAPES + "side gmN 10 - 5.1\n" + statistics))
    assert rates(model, r=0, side=8) == pytest.approx(8 * weight * NOMINAL / 50)


def test_histogram_mode_two_morphs_raw_templates(card):
    model = hepinfer.load(card(SHAPES + "jes shape - 1\n* autoMCStats -1 0 2\n"))
    assert rates(model, r=0, jes=0.4) == pytest.approx(morph(NOMINAL, UP, DOWN, 0.4))


def test_shapen_keeps_its_sum_in_histogram_mode_two(card):
    model = hepinfer.load(card(SHAPES + "jes shapeN - 1\n* autoMCStats -1 0 2\n"))
    assert rates(model, r=0, jes=1) == pytest.approx(UP * NOMINAL.sum() / UP.sum())


@pytest.mark.parametrize("kind", ["shape", "shapeN"])
def test_the_other_names_of_a_morph(card, kind):
    first = rates(hepinfer.load(card(SHAPES + f"jes {kind} - 1\n")), jes=0.4)
    assert rates(hepinfer.load(card(SHAPES + f"jes {kind}2 - 1\n")), jes=0.4) == pytest.approx(
        first
    )


def test_a_counting_channel_has_no_mc_statistics(card):
    assert hepinfer.load(card(COUNTING + "* autoMCStats 0\n")).names == ("r",)


@pytest.mark.parametrize("stored", ["2018", "theta2018"])
def test_histograms_of_a_name_that_begins_with_a_digit(card, stored):
    path = card(SHAPES + "2018 shape - 1\n")
    with uproot.update(path.parent / "shapes.root") as file:
        file[f"bkg_{stored}Up"] = UP, np.arange(4.0)
        file[f"bkg_{stored}Down"] = DOWN, np.arange(4.0)
    assert rates(hepinfer.load(path), r=0, theta2018=1) == pytest.approx(UP)


def test_shapes_may_lie_in_the_working_directory(card, tmp_path, monkeypatch):
    (tmp_path / "cards").mkdir()
    card(SHAPES).rename(tmp_path / "cards" / "card.txt")
    monkeypatch.chdir(tmp_path)
    assert rates(hepinfer.load("cards/card.txt"), r=0) == pytest.approx(NOMINAL)


def test_a_constraint_reaches_a_factor_of_another_card(card, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text(COUNTING.replace(" a", " b") + "k rateParam b bkg 1\n")
    first = card(COUNTING + "k param 1 0.1\n")
    assert "'k' acts on no process" in hepinfer.load(first).spec.notes[0]
    both = hepinfer.load([first, other])
    assert (both.spec.parameters[both.index("k")].constraint.sigma, both.spec.notes) == (0.1, ())


def test_cards_combine_as_one_card_that_combinecards_would_write(card, tmp_path):
    formula = "k rateParam {} bkg @0*@1 j,e\n"
    free = "j rateParam {} bkg 1\ne extArg 2\n"
    other = tmp_path / "other.txt"
    other.write_text(COUNTING.replace("n 7", "n 9") + free.format("a") + "x lnN - 1.2\n")
    first = card(COUNTING + formula.format("a") + "x lnN 1.1 -\n")
    both = hepinfer.load([first, other])
    assert hepinfer.load([first, other], blind="a").blinded == ("ch1", "ch2")
    assert hepinfer.load([first, other], blind="ch2").blinded == ("ch2",)
    with pytest.raises(hepinfer.InputError, match="given twice"):
        hepinfer.load([other, other])
    text = "bin ch1 ch2\nobservation 7 9\nbin ch1 ch1 ch2 ch2\nprocess sig bkg sig bkg\n"
    text += "process 0 1 0 1\nrate 2 10 2 10\nx lnN 1.1 - - 1.2\n"
    one = hepinfer.load(card(text + formula.format("ch1") + free.format("ch2")))
    point = {"r": 0.7, "x": 0.4, "j": 0.6}
    assert both.log_likelihood(both.point(point)) == one.log_likelihood(one.point(point))


def test_hidden_channels_are_not_read(card):
    blind = hepinfer.load(card(SHAPES + "* autoMCStats 5\n"), blind="a")
    with uproot.update(blind.spec.inputs[1]) as file:
        del file["data_obs"]
    limit = hepinfer.limit(blind.spec.inputs[0], blind="a", method="asymptotic")
    assert limit.limit == hepinfer.limit(blind, method="asymptotic").limit
    two = "shapes * a FAKE\nshapes * b absent.root w:$PROCESS\nbin a b\nobservation 7 -1\n"
    two += "bin a b\nprocess sig bkg\nprocess 0 1\nrate 2 1\n"
    two += "j rateParam b bkg 1\nk rateParam b bkg (2 * @0) j\n"
    assert hepinfer.load(card(two), mask="b").names == ("r",)


def test_untidy_cards_give_the_same_model(card):
    clean = COUNTING + "x lnN 1.1 1.2\n"
    expected = hepinfer.fit(card(clean)).twice_nll
    for text in (
        clean.replace("\n", "\r\n"),
        clean.replace("\n", "\r"),
        "\ufeffMy search, v2\n\n" + clean.replace(" ", "\t"),
        clean.replace("lnN", "LNN").replace("rate", "Rate"),
    ):
        assert hepinfer.fit(card(text)).twice_nll == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COUNTING + "x trG 0.1 -\n", "line 10: 'trG' lines are not supported"),
        (COUNTING + "pdf discrete\n", "'discrete' lines"),
        (COUNTING + "nuisance edit flip * * a\n", "edit flip"),
        (COUNTING + "x lnN 1.1 -\nnuisance edit drop sig a y\n", "no systematic to drop"),
        (COUNTING + "x lnN 1.1 -\nnuisance edit add * * x lnN 2 addq\n", "already acts"),
        (COUNTING + "x lnN 1.1 -\nnuisance edit freeze (x+)+y\n", "too intricate"),
        (COUNTING + "x lnN - 1.1 1.2\n", "3 entries for 2 columns"),
        (COUNTING + "k rateParam a bkg 1 0,5\n", "no formula"),
        (COUNTING + "k rateParam a bkg @0 r\nk rateParam a sig @0^2 r\n", "defined otherwise"),
        (COUNTING + "x lnN 1.1\n", "1 entries for 2 columns"),
        (COUNTING + "x lnN 1,1 -\n", "'1,1' is not a number"),
        (COUNTING + "x gmN 4 - 0.5\n", "is not the rate"),
        (COUNTING + "k rateParam a bgk 1\n", "no process matches"),
        (COUNTING + "k rateParam a bkg @0 j\nj rateParam a sig @0 k\n", "depends on itself"),
        pytest.param(
            COUNTING + "".join(f"k{i + 1} rateParam a bkg @0 k{i}\n" for i in range(70)),
            "more than 64 formulas",
            id="chain",
        ),
        (COUNTING + "jes shape - 1\n", "needs an Up and a Down"),
        (COUNTING.replace("kmax *", "kmax 2") + "x lnN 1.1 -\n", "kmax is 2"),
        ("shpes * * shapes.root $PROCESS\n" + COUNTING, "Did you mean 'shapes'"),
        (SHAPES.replace("$PROCESS ", "w:$PROCESS "), "RooWorkspace"),
        (SHAPES.replace("$PROCESS ", "$PROCESS$MASS "), "--mass"),
        (SHAPES.replace("rate -1 -1", "rate -1 60"), "has rate 60"),
        (SHAPES + "jer shape - 1\n", "Did you mean 'bkg_jesUp'"),
        ("", "not a datacard"),
    ],
)
def test_bad_cards_are_refused_with_their_cause(card, text, message):
    outcome = command("fit", card(text))
    assert outcome.status == 2
    assert message in outcome.err
    assert "card.txt" in outcome.err


@pytest.mark.parametrize("case", reference_cases("datacards", lambda case: "poi_hat" in case))
def test_combines_intervals(case):
    path = REAL / "datacards" / case["file"]
    model = hepinfer.load(
        path, mass=case.get("mass"), mask=case.get("masked", ()), range={"r": (-5, 5)}
    )
    found = hepinfer.interval(model, method="profile")
    # Combine prints three decimals, and MIGRAD's tolerance leaves its best value 0.01σ loose.
    assert [found.low, found.high] == pytest.approx(
        np.add(case["poi_hat"], case["minos"]), abs=2e-3
    )
    assert found.estimate == pytest.approx(case["poi_hat"], abs=0.01 * case["minos"][1])


@pytest.mark.parametrize("case", reference_cases("datacards", lambda case: "limit" in case))
def test_combines_asymptotic_limit(case):
    found = hepinfer.limit(REAL / "datacards" / case["file"], method="asymptotic")
    assert found.limit == pytest.approx(case["limit"], rel=5e-3)
    assert found.expected[1:4] == pytest.approx(case["expected_limits"][1:4], rel=5e-3)
    # Combine's outer bands are the 2.5% and 97.5% quantiles. Each is the median at another level.
    for band, quantile in ((0, 0.025), (4, 0.975)):
        level = 2 * special.ndtr(special.ndtri(1 - 0.05 * quantile) + special.ndtri(quantile)) - 1
        other = hepinfer.limit(REAL / "datacards" / case["file"], method="asymptotic", cl=level)
        theirs = case["expected_limits"][band]  # found to 0.5%, and given to three decimals
        assert other.expected[2] == pytest.approx(theirs, abs=5e-3 * theirs + 5e-4)


@pytest.mark.parametrize("case", reference_cases("datacards", lambda case: "bayes_limit" in case))
def test_combines_bayesian_limit(case):
    # Combine's flat prior ends where the range of r does.
    found = hepinfer.limit(REAL / "datacards" / case["file"], method="bayes", prior="uniform:0:20")
    error = math.hypot(found.error, case.get("bayes_limit_error", 0.005 * case["bayes_limit"] / 3))
    assert found.limit == pytest.approx(case["bayes_limit"], abs=3 * error)


@pytest.mark.real_data
def test_every_public_card_fits_or_says_why_not():
    refused = {}
    for path in sorted((REAL / "datacards").rglob("*.txt")):
        mass = 200 if "longexercise" in str(path) or "template-analysis_" in path.name else 125
        try:
            fit = hepinfer.fit(path, mass=mass)
            refused |= {} if fit.valid else {path.name: fit.notes[0]}
        except hepinfer.InputError as error:
            refused[path.name] = str(error)
    # The one-bin control regions have two free factors, and only fit in combination.
    assert {name for name, cause in refused.items() if "RooWorkspace" not in cause} == {
        "htt_zmm_8_13TeV.txt",
        "htt_zmm_9_13TeV.txt",
    }
    assert len(refused) == 6


def test_in_a_combination_a_process_has_its_shapes_before_a_channel(card, tmp_path):
    lines = "shapes * a shapes.root $PROCESS\nshapes bkg * shapes.root bkg_jesUp"
    first = card(SHAPES.replace("shapes * * shapes.root $PROCESS $PROCESS_$SYSTEMATIC", lines))
    second = tmp_path / "other.txt"
    second.write_text(COUNTING.replace(" a", " b"))
    assert hepinfer.load(first).spec.channels[0].samples[1].nominal == pytest.approx(NOMINAL)
    combined = hepinfer.load([first, second]).spec
    assert combined.channels[0].samples[1].nominal == pytest.approx(UP)
    assert any("In the card alone, line 5 does" in note for note in combined.notes)


@pytest.mark.parametrize(("other", "morphs"), [("shape - 1", True), ("shape - -", False)])
def test_a_log_normal_is_an_optional_shape_if_another_card_has_a_shape(card, other, morphs):
    first = card(SHAPES + "jes lnN 1.2 1\n")
    second = first.with_name("second.txt")
    second.write_text(SHAPES + f"jes {other}\n")
    model = hepinfer.load([first, second])
    assert rates(model, jes=1)[:3] == pytest.approx(1.2 * SIGNAL + (UP if morphs else NOMINAL))
    assert any("is a shape in another card" in note for note in model.spec.notes) == morphs


def test_a_shape_still_needs_its_templates_beside_a_log_normal(card):
    first = card(SHAPES + "jes shape 1 1\n")
    second = first.with_name("second.txt")
    second.write_text(COUNTING + "jes lnN 1.2 -\n")
    with pytest.raises(hepinfer.InputError, match="sig_jesUp"):
        hepinfer.load([first, second])
