"""Messages name flags in the command, and keywords in Python."""

import ast
import pickle
import re

import pytest

import hepinfer
from hepinfer.parallel import Runner
from hepinfer.plugin import Options
from hepinfer.results.limit import Limit
from hepinfer.wording import for_reader, with_flags
from support import BUNDLED, ROOT, command

COUNT = {"observed": 3, "background": 1}
ANALYSIS = str(BUNDLED / "histograms" / "analysis.yaml")
FLAG = re.compile(r"(?<![\w-])--(?!help)[a-z]")


class ThirdPartyOptions(Options):
    wall_clearance: float = 2.0
    smoother: str = "box"
    polish: bool = True


@pytest.fixture(autouse=True, scope="module")
def options_of_all_plugins():
    hepinfer.plugins()
    hepinfer.load(**COUNT)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use --method toys.", 'Use method="toys".'),
        ("Use --method toys or asymptotic.", 'Use method="toys" or "asymptotic".'),
        ("Use --method cls, toys or exact.", 'Use method="cls", "toys" or "exact".'),
        ("Use --method hmc, or a larger --precision.", 'Use method="hmc", or a larger precision=.'),
        ("Use --method hmc or fix it.", 'Use method="hmc" or fix it.'),
        ("--method hpd leaves those out.", 'method="hpd" leaves those out.'),
        ("Use --toys or --method rule-of-thumb.", 'Use toys= or method="rule-of-thumb".'),
        ("Use another --method.", "Use another method=."),
        ("Bound it (--fix, --range).", "Bound it (fix=, range=)."),
        ("Try --range mu=0:5.", 'Try range={"mu": (0, 5)}.'),
        ("(--range r=-inf:1e3)", '(range={"r": (float("-inf"), 1e3)})'),
        ("--fix M=VALUE", 'fix={"M": VALUE}'),
        ("--fix g[0]=1.5 --fix b=-2.", 'fix={"g[0]": 1.5, "b": -2}.'),
        ("--priors k=uniform:LOW:HIGH, or", 'priors={"k": "uniform:LOW:HIGH"}, or'),
        ("give --prior uniform:0:10.", 'give prior="uniform:0:10".'),
        ("Give --contour X --contour Y.", "Give contour=[X, Y]."),
        ("with --no-expected.", "with expected=False."),
        (
            "Leave out --expected, or use --asimov for",
            "Leave out expected=True, or use asimov= for",
        ),
        ("(--asimov prefit)", '(asimov="prefit")'),
        ("--alternative needs a background", "alternative= needs a background"),
        (
            "[--background-error S [--constraint gaussian|lognormal]]",
            '[background_error=S [constraint="gaussian" or "lognormal"]]',
        ),
        ("Use `interval --method hpd`.", 'Use `interval(model, method="hpd")`.'),
        ("`hepinfer sample --seed 1 --draws 9`", "`hepinfer.sample(model, seed=1, draws=9)`"),
        ("See `hepinfer plugins`.", "See `hepinfer.plugins`."),
        ("Use `--cl 0.9`.", "Use `cl=0.9`."),
        ("Lower --wall-clearance 3 or --no-polish.", "Lower wall_clearance=3 or polish=False."),
        ("Use --smoother gauss instead.", 'Use smoother="gauss" instead.'),
        ("The data's --mass isn't the model's.", "The data's mass= isn't the model's."),
        ("my --fix a.yaml: has no mass. Use --fix.", "my --fix a.yaml: has no mass. Use fix=."),
    ],
)
def test_flags_become_keywords(written, read):
    assert for_reader(written) == read
    assert for_reader(read) == read
    with with_flags():
        assert for_reader(written) == written


@pytest.mark.parametrize(
    "text",
    [
        "There is no channel '--fix', and none called 'a --method toys'.",
        "Cannot read a--fix, runs/--mass/a, --range.yaml or --seed/a.",
        "--fix: no such file.",
        "a --mass 3.txt:4: is wrong.",
        "The formula a--fix[1] is wrong.",
        "There is no --such-option, --no-mass, --fixed or --samples.",
        "Run `combine --mass 125`, `pip install --force x` or `hepinfer init --signal s`.",
        "See `hepinfer limit --help`, and use `search`.",
    ],
)
def test_names_and_other_programs_stay(text):
    assert for_reader(text) == text


@pytest.mark.parametrize(
    ("verb", "model", "options", "flags", "keywords"),
    [
        ("limit", None, {"observed": 3}, "--background-error S", "background_error=S"),
        ("limit", None, {**COUNT, "prior": "flat"}, "--method bayes or", 'method="bayes" or "'),
        ("limit", None, {**COUNT, "inject": 1}, "Add --asimov", "Add asimov="),
        ("limit", None, {**COUNT, "mass": 125}, "Use --fix.", "Use fix=."),
        ("limit", None, {**COUNT, "fix": "s=1"}, "(--poi)", "(poi=)"),
        ("limit", None, {**COUNT, "range": "s=1:5"}, "with --range", "with range="),
        ("limit", ANALYSIS, {"method": "exact"}, "--method cls", 'method="cls"'),
        ("fit", None, {**COUNT, "contour": "s"}, "--contour X --contour Y", "contour=[X, Y]"),
        ("scan", None, {**COUNT, "span": "-5:1"}, "Change --span", "Change span="),
        ("coverage", None, {**COUNT, "span": "3:1"}, "--span must", "span= must"),
        ("evidence", None, COUNT, "--prior uniform:LOW:HIGH", 'prior="uniform:LOW:HIGH"'),
        ("predict", None, {**COUNT, "method": "plug-in"}, "--method counts", 'method="counts"'),
        (
            "fit",
            None,
            {"observed": 1, "background": 0, "background_error": 1, "constraint": "lognormal"},
            "--constraint gaussian",
            'constraint="gaussian"',
        ),
    ],
)
def test_real_errors_in_both_forms(verb, model, options, flags, keywords):
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert flags in command(verb, *filter(None, [model]), *arguments).err
    with pytest.raises(hepinfer.HepinferError) as raised:
        getattr(hepinfer, verb)(model, **options)
    assert keywords in str(raised.value)
    assert not FLAG.search(f"{raised.value} {raised.value!r}")


def test_a_missing_file_keeps_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("--fix", "--mass.yaml", "a --method toys.yaml"):
        with pytest.raises(hepinfer.InputError, match=re.escape(name)):
            hepinfer.load(name)


def test_notes_and_recorded_refusals_in_both_forms(tmp_path):
    empty = ("--observed", 0, "--background", 5, "--method", "classical")
    saved = tmp_path / "limit.json"
    notes = command("limit", *empty, "--json", "--save", saved).json["notes"]
    assert "--method exact" in notes[0]
    assert list(hepinfer.load_result(saved).notes) == notes
    found = hepinfer.limit(observed=0, background=5, method="classical")
    assert 'method="exact", or `interval(model, method="feldman-cousins")`' in found.notes[0]
    run = hepinfer.run(**COUNT, questions=["evidence"])
    assert 'prior="uniform:LOW:HIGH"' in run.failures["evidence"].message
    assert not FLAG.search(f"{hepinfer.plugins()} {hepinfer.plugins().to_json()}")


def test_a_plugins_reason_and_notes_are_worded_once():
    notes = ("Raise --wall-clearance.", "Raise wall_clearance=.")
    found = Limit(poi="s", cl=0.9, limit=1.0, error=0.0, reason="--polish is on", notes=notes)
    assert (found.reason, found.notes) == ("polish=True is on", notes[1:])


def test_an_error_is_worded_where_it_is_read():
    error = pickle.loads(pickle.dumps(hepinfer.InputError("Use --fix.")))
    assert str(error) == "Use fix=."
    with with_flags():
        assert str(error) == "Use --fix."


def refuse(shared, task, rng):
    return {"failure": str(hepinfer.InputError("Use --fix."))}


@pytest.mark.parametrize(("flags", "wanted"), [(True, "Use --fix."), (False, "Use fix=.")])
def test_workers_write_for_the_callers_reader(flags, wanted):
    with with_flags(flags), Runner(Options(workers=2), None, "wording") as runner:
        outputs = runner.map(refuse, range(4))
    assert {str(output["failure"]) for output in outputs} == {wanted}


def messages(path):
    """The strings in a file, apart from docstrings, with a word for each value filled in."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    passed = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            passed.update(node.values)
            parts = [part.value if isinstance(part, ast.Constant) else "X" for part in node.values]
            yield "".join(parts)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in passed:
            yield node.value


def test_no_message_in_the_source_keeps_a_flag_in_python():
    only_for_commands = {"cli", "testing", "draft.py", "wording.py"}
    paths = [*(ROOT / "src").rglob("*.py"), *(ROOT / "plugins").glob("hepinfer_*/**/*.py")]
    flagged = [
        message
        for path in paths
        if only_for_commands.isdisjoint(path.relative_to(ROOT).parts)
        for message in messages(path)
        if FLAG.search(message)
    ]
    assert len(flagged) > 50
    assert [message for message in flagged if FLAG.search(for_reader(message))] == []
