"""What Combine makes of lines that meet: in one card, and in several."""

import math

import pytest

import hepinfer
from hepinfer.model.parameters import GaussianConstraint

TABLE = """\
imax 1
bin {0}
observation 12
bin {0} {0}
process sig bkg
process 0 1
rate 2 10
"""


@pytest.fixture
def cards(tmp_path):
    def write(*endings):
        paths = [tmp_path / f"{channel}.txt" for channel in "abc"[: len(endings)]]
        for path, ending in zip(paths, endings, strict=True):
            path.write_text(TABLE.format(path.stem) + ending.replace("; ", "\n") + "\n")
        return paths

    return write


def parameter(model, name):
    return model.spec.parameters[model.index(name)]


def fixed(model):
    return {item.name for item in model.parameters if item.fixed}


def rates(model, **values):
    return model.expected(model.point(values)).parts[0][0]


def noted(model, text):
    return any(text in note for note in model.spec.notes)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("k extArg 2", (2, -math.inf, math.inf, False)),
        ("k extArg 2 [0,3]", (2, 0, 3, False)),
        ("k extArg 2 [0,inf]", (2, 0, math.inf, False)),
        ("k extArg 2 [const]", (2, -math.inf, math.inf, True)),
        ("k rateParam a sig 2 [2,2]", (2, 2, 2, True)),
        ("k rateParam a sig 1 [0,5]; k extArg 2 [const]", (2, -math.inf, math.inf, True)),
        ("k extArg 2 [1,3]; k rateParam a sig 1 [0,5]", (2, 1, 3, False)),
        ("k extArg 1 [const]; k extArg 2 [1,3]", (2, 1, 3, False)),
        ("k rateParam a sig 1 [0,5]; k rateParam a bkg 2 [1,9]", (2, 1, 9, False)),
        ("k extArg 1 [const]; k param 2 0.25", (2, 1, 3, False)),
        ("k lnN 1.1 -; k param 0 1", (0, -4, 4, False)),
        ("k param 0 1 [-1,2]; k lnN 1.1 -", (0, -1, 2, False)),
    ],
)
def test_the_line_that_decides_a_parameter(cards, line, expected):
    found = parameter(hepinfer.load(cards(f"f rateParam a bkg 2*@0 k; {line}")), "k")
    assert (found.start, found.low, found.high, found.fixed) == expected


def test_an_external_argument_floats(cards):
    paths = cards("k extArg 1; f rateParam a bkg @0 k")
    assert hepinfer.fit(paths, fix={"r": 0}).parameters["k"].value == pytest.approx(1.2, abs=1e-3)


def test_an_overruled_range_is_pointed_out(cards):
    model = hepinfer.load(cards("k rateParam a bkg 1 [0,5]", "k rateParam b bkg 1 [0,2]"))
    assert parameter(model, "k").high == 5
    assert noted(model, "b.txt, line 8: the range or value of 'k' is not used")


@pytest.mark.parametrize(
    ("endings", "sigma"),
    [
        (["x lnN - 1.2; x param 0 0.5"], 1),
        (["x param 0 0.5; x lnN - 1.2"], 0.5),
        (["x param 0 0.5", "x lnN - 1.2"], 1),  # combineCards.py writes the table first
    ],
)
def test_the_first_of_lnn_and_param_gives_the_constraint(cards, endings, sigma):
    model = hepinfer.load(cards(*endings))
    found = parameter(model, "x")
    assert (found.constraint, found.high) == (GaussianConstraint(0, sigma), 2)
    assert noted(model, "the constraint of 'x' is not used")


def test_the_signal_strength_and_the_mass_exist_before_any_line(cards):
    paths = cards("r rateParam a bkg 5; MH extArg 100; f rateParam a sig @0/125 MH")
    model = hepinfer.load(paths, mass=250)
    assert fixed(model) == {"MH"}
    assert rates(model, r=3) == pytest.approx(3 * (2 * 2 + 10))


def test_a_name_that_begins_with_a_digit_is_combines(cards):
    model = hepinfer.load(cards("2018_lumi lnN 1.1 -; nuisance edit freeze theta.*"))
    assert fixed(model) == {"theta2018_lumi"}


@pytest.mark.parametrize(
    ("endings", "frozen"),
    [
        (["b_k rateParam a bkg 1; b_x lnN - 1.5; nuisance edit freeze b_.*"], {"b_k"}),
        (["b_x lnN - 1.5; nuisance edit freeze b_.*; b_k rateParam a bkg 1"], {"b_x"}),
        (["b_x lnN - 1.5; nuisance edit freeze b_.*; b_y lnN - 1.2"], {"b_x"}),
        (["b_x lnN - 1.5; b_y lnU - 2; b_y flatParam; nuisance edit freeze b_.*"], {"b_y"}),
        (["k rateParam a bkg 1; nuisance edit freeze k; k param 1 0.1"], {"k"}),
        (["x lnN - 1.5; nuisance edit freeze x; nuisance edit rename x y"], {"y"}),
        (["x lnN - 1.5; nuisance edit freeze x", "x lnN - 1.2"], {"x"}),
        (["nuisance edit freeze x.*", "x1 lnN - 1.2", "x2 lnN - 1.2; y lnN 2 -"], {"x1", "x2"}),
        (["b_x lnN - 1.5; nuisance edit freeze b_.*", "b_k rateParam b bkg 1"], {"b_k"}),
        (["nuisance edit freeze y", "x lnN - 1.5; nuisance edit rename x y"], {"y"}),
    ],
)
def test_freeze(cards, endings, frozen):
    assert fixed(hepinfer.load(cards(*endings))) == frozen


@pytest.mark.parametrize(
    ("endings", "values", "expected"),
    [
        (["x lnN - 1.5; nuisance edit rename x y", "x lnN - 1.2"], {"y": 1}, [15, 12]),
        (["x lnN - 1.5", "nuisance edit rename x y"], {"y": 1}, [15, 10]),
        (["x lnN - 1.5; nuisance edit rename x y"] * 2, {"y": 1}, [15, 15]),
        (["x lnN - 1.5; nuisance edit rename * * x y", "x lnN - 1.2"], {"y": 1}, [15, 10]),
        (
            ["x lnN - 1.5; nuisance edit rename x y", "x lnN - 1.2; nuisance edit drop * * x"],
            {"y": 1},
            [15, 10],
        ),
        (
            ["x lnN - 1.5; nuisance edit rename x y; nuisance edit drop bkg a y", "x lnN - 1.2"],
            {"y": 1},
            [10, 12],
        ),
        (  # combineCards.py writes a repeated edit once
            ["x lnN - 1.5" + "; nuisance edit rename * * x y" * 2, "x lnN - 1.2"],
            {"y": 1},
            [15, 10],
        ),
        (
            ["nuisance edit add * * y lnN 2", "x lnN - 1.5; nuisance edit rename * * x y"],
            {"y": 1},
            [20, 15],
        ),
        (
            ["x lnN - 1.5; nuisance edit rename x y; nuisance edit rename y z", ""],
            {"z": 1},
            [15, 10],
        ),
        (  # combineCards.py sorts the edits, and puts the second first
            ["x lnN - 1.5; nuisance edit rename x y", "y lnN - 2; nuisance edit rename y z"],
            {"z": 1},
            [10, 20],
        ),
        (["x lnN - 1.5; y lnN - 2; nuisance edit rename x y"], {"y": 1}, [30]),
        (["x lnN - 1.5; y lnN - 2; nuisance edit rename * * x y"], {"y": 1}, [15]),
        (["x lnN 1.5 -; y lnN - 2; nuisance edit rename * * x y"], {"y": 1}, [10]),
        (
            [
                "k rateParam a bkg 1; k param 1 1; nuisance edit rename k j",
                "f rateParam b bkg k*@0 k",
            ],
            {"j": 2},
            [20, 40],
        ),
    ],
)
def test_rename(cards, endings, values, expected):
    assert rates(hepinfer.load(cards(*endings)), r=0, **values) == pytest.approx(expected)


def test_a_group_reaches_other_cards_and_renamed_parameters(cards):
    model = hepinfer.load(
        cards("all group = x; w flatParam", "x lnN - 2; nuisance edit rename x y")
    )
    assert parameter(model, "y").group == "all"
    assert noted(model, "'w' is no parameter")


def test_a_drop_in_every_channel_may_find_nothing(cards):
    assert noted(hepinfer.load(cards("nuisance edit drop * * x")), "no systematic to drop")


def test_a_wildcard_stays_in_its_card_and_says_so(cards):
    line = "k rateParam * bkg 1"
    model = hepinfer.load(cards(line, "", line))
    assert rates(model, r=0, k=2) == pytest.approx([20, 10, 20])
    assert ["b.txt if it is meant" in note for note in model.spec.notes] == [True, True]
    assert hepinfer.load(cards(line, line)).spec.notes == ()


def test_a_product_of_models_says_that_edits_do_not_cross(cards):
    first, second = map(hepinfer.load, cards("x lnN - 2; nuisance edit rename x y", "x lnN - 2"))
    assert first.spec.notes == ()
    assert noted(first * second, "a.txt, line 9: this line does not act on the other models")


def test_a_quotient_of_integers_is_an_integer(cards):
    model = hepinfer.load(cards("k extArg 3; f rateParam a bkg (1/2*@0+0.5) k"))
    assert rates(model, r=0) == pytest.approx(5)
    assert noted(model, "line 9: '1/2' divides integers and is 0")


@pytest.mark.parametrize("entries", ["1.1 0.03", "- 0.3", "- 0.1/0.2"])
def test_a_factor_that_may_be_a_relative_error_is_pointed_out(cards, entries):
    assert noted(hepinfer.load(cards(f"x lnN {entries}")), "For an uncertainty of")


def test_a_tiny_factor_can_be_asked_for(cards):
    model = hepinfer.load(cards("x lnN - 33.3333/0.03"))
    assert rates(model, r=0, x=1) == pytest.approx(0.3)
    assert model.spec.notes == ()


@pytest.mark.parametrize(
    ("endings", "message"),
    [
        (["x lnN - 0.9 / 1.15"], "spaces around /"),
        (["x lnN - 0.9 /1.15 from theory"], "spaces around /"),
        (["x lnN 0.9/ 1.15"], "spaces around /"),
        (["x lnN 0.03 0.1"], "3%, write 1.03; if that factor is meant, write 33.3333/0.03"),
        (["nuisance edit add * * x lnN 0.03"], "write 1.03"),
        (["nuisance edit freeze x; x lnN - 2"], "nothing to freeze in the lines above"),
        (["f rateParam a bkg 2*@0 r; nuisance edit freeze f"], "'f' is a formula"),
        (["f rateParam a bkg 2*@0 r; f rateParam a sig 1"], "'f' is taken"),
        (["k rateParam a bkg 1; nuisance edit rename k j"], "'k' is no systematic"),
        (["x lnU - 2; x param 0 1"], "another type or constraint"),
        (["x param 0 1", "x param 1 1"], "another type or constraint"),
        (["k rateParam a bkg 1 [3,2]"], "not a range"),
    ],
)
def test_lines_without_a_clear_meaning_are_refused(cards, endings, message):
    with pytest.raises(hepinfer.InputError, match=message):
        hepinfer.load(cards(*endings))


@pytest.mark.parametrize(
    "stray", ["bin1 bin2", "Rate of the 2018 data", "Shapes are not used here", "x lnN - 1.5"]
)
def test_a_stray_line_above_the_rates_is_skipped_with_a_note(cards, stray):
    [path] = cards("end")
    path.write_text(path.read_text().replace("observation", f"{stray}\nobservation"))
    model = hepinfer.load(path)
    assert model.names == ("r",)
    assert noted(model, f"line 3: {stray!r}")
    assert noted(model, "line 9: 'end'")


# The outcomes are those of Combine's DatacardParser and combineCards.py.
@pytest.mark.parametrize(
    ("endings", "start"),
    [
        (["j rateParam a bkg 1; k rateParam a sig 2; k rateParam a bkg 3"], 3),
        (["j rateParam * * 1; k rateParam a bkg 3; k rateParam a sig 2"], 2),
        (["k rateParam a sig 2; k rateParam a bkg 3"], 2),
        (["k rateParam a sig 2; k rateParam a bkg 3", "k rateParam b bkg 4"], 3),
        (["k rateParam a sig 2", "k rateParam b bkg 4"], 2),
    ],
)
def test_of_several_rate_parameters_the_first_column_decides(cards, endings, start):
    assert parameter(hepinfer.load(cards(*endings)), "k").start == start


def test_in_a_combination_a_later_line_of_the_table_replaces_its_namesake(cards):
    first, second = cards("u lnN 1.5 -; u lnN - 1.1; u lnN - -", "")
    assert rates(hepinfer.load(first), u=1) == pytest.approx(3 + 11)
    combined = hepinfer.load([first, second])
    assert rates(combined, u=1)[0] == pytest.approx(2 + 11)
    assert noted(combined, "replaces line 8")


@pytest.mark.parametrize("edit", ["rename * a u v", "add sig a u lnN 1.2 overwrite"])
def test_an_edit_of_part_of_a_repeated_line_is_refused(cards, edit):
    with pytest.raises(hepinfer.InputError, match="several lines in the table"):
        hepinfer.load(cards(f"u lnN 1.5 -; u lnN - 1.1; nuisance edit {edit}"))


@pytest.mark.parametrize(
    ("endings", "message"),
    [
        (["rename * * x x"], "renames 'x' to itself"),
        (["rename x x"], "renames 'x' to itself"),
        (["add * * y lnN 1.4; rename * * x y"], "'y' has several lines"),
        (["rename * * x y; add * * y lnN 1.4 overwrite", ""], "'y' has several lines"),
        (["add sig a y lnN 1.4; rename bkg a x y; rename y z"], "'y' has several lines"),
        (["rename x w; rename * * w z"], "'w' has several lines"),
        (["rename x y; drop * * y", ""], "and drop nothing"),
    ],
)
def test_edits_that_combine_applies_only_in_part_are_refused(cards, endings, message):
    edits = (f"; {ending}".replace("; ", "; nuisance edit ") * bool(ending) for ending in endings)
    with pytest.raises(hepinfer.InputError, match=message):
        hepinfer.load(cards(*(f"x lnN - 1.5; w lnN 1.2 -{lines}" for lines in edits)))


@pytest.fixture
def top_cards(cards):
    def write(edit, *others):
        paths = cards(f"x lnN 2 2; x2 lnN 3 3; nuisance edit {edit}", *others)
        paths[0].write_text(paths[0].read_text().replace("sig bkg", "tt ttH"))
        return paths

    return write


@pytest.mark.parametrize(
    "edit", ["drop tt|ttH * x", "drop * * x|x2", "freeze x|x2", "drop t.*? * x"]
)
def test_a_pattern_whose_first_match_falls_short_is_refused(top_cards, edit):
    with pytest.raises(hepinfer.InputError, match=r"in Combine, the pattern .* misses"):
        hepinfer.load(top_cards(edit))


def test_patterns_that_combine_matches_in_full(top_cards):
    for pattern in ("ttH|tt", "(tt|ttH)$"):
        assert "x" not in hepinfer.load(top_cards(f"drop {pattern} * x")).names
    assert fixed(hepinfer.load(top_cards("freeze (x|x2)"))) == {"x", "x2"}


def test_a_plus_in_a_channel_pattern_is_part_of_the_name(cards):
    with pytest.raises(hepinfer.InputError, match="no process matches"):
        hepinfer.load(cards("x lnN 2 2; nuisance edit drop sig .+ x"))


@pytest.mark.parametrize(
    ("edit", "missed"), [("drop * * x", True), ("drop tt a x", True), ("drop tt * x", False)]
)
def test_an_edit_that_combinecards_would_garble_acts_and_says_so(top_cards, edit, missed):
    model = hepinfer.load(top_cards(edit, "x lnN 2 2"))
    assert (rates(model, x=1) - rates(model, r=0, x=1))[0] == pytest.approx(2)
    assert noted(model, "combineCards.py rewrites its patterns") == missed
