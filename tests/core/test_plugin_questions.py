"""A plugin adds a question, and the core knows no plugin's methods."""

import ast
import json
import os
import re
import subprocess
import sys
from typing import get_args

import pytest

import hepinfer
from hepinfer.plugin import backends
from hepinfer.plugin.descriptors import Need
from hepinfer.plugin.questions import QUESTIONS
from support import ROOT, command, installed_plugins, templates

MANUAL = (ROOT / "docs" / "plugins.md").read_text()
OWNER = "\n".join(re.findall(r"^```python\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL))
# Its name sorts first, so it loads before the plugin whose question it answers.
GUEST = """
from dataclasses import dataclass
from hepinfer.plugin import Backend, Question, answer, hookimpl
from hepinfer.results.base import Result

@dataclass(frozen=True, kw_only=True)
class Total(Result):
    kind = "event-total"
    events: float

@dataclass(frozen=True, kw_only=True)
class Impostor(Result):
    kind = "limit"

def total(model, options):
    return Total(events=float(model.observed.parts[0].sum()))

def question(name, method="sum", **more):
    return Question(name=name, api_version=1, summary="A test.", default_method=method, **more)

def backend(question, name, run):
    return Backend(name=name, question=question, api_version=1, summary="", run=run)

@hookimpl
def hepinfer_questions():
    return [
        question("event-total", result="a_guest:Total", asimov_signal=3.0),
        question("impostor", result=Impostor),
        question("orphan", "absent"),
        *map(question, ["limit", "run", "load", "model", "Bad Name"]),
    ]

@hookimpl
def hepinfer_plugin():
    return [
        backend("event-total", "sum", total),
        backend("impostor", "sum", lambda model, options: Impostor()),
        backend("sensitivity", "guest", lambda model, options: answer("sensitivity", model, z=1)),
        backend("sensitivity", "wrong", total),
    ]
"""
COUNTING = ("--observed", 100, "--background", 50)  # the error of the signal is √100


@pytest.fixture
def plugins(tmp_path):
    with installed_plugins(tmp_path, a_guest=GUEST, b_owner=OWNER):
        yield


def in_new_process(code, path):
    environment = dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join([str(path), os.environ.get("PYTHONPATH", "")])
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=path, capture_output=True, text=True
    )


@pytest.mark.usefixtures("plugins")
class TestNewQuestion:
    def test_is_a_command_and_a_function(self):
        found = command("sensitivity", *COUNTING, "--z", 3, "--json").json
        assert (found["kind"], found["method"], found["z"]) == ("sensitivity", "gaussian", 3)
        assert found["standard_error"] == pytest.approx(10, rel=1e-3)
        assert "The signal strength that would be seen." in command("--help").out
        assert "The significance to reach." in command("sensitivity", "--help").out
        assert hepinfer.sensitivity(observed=100, background=50, z=2).z == 2
        assert hepinfer.ask("event-total", observed=4, background=1).events == 4
        assert hepinfer.event_total(observed=4, background=2, asimov="prefit").events == 5
        assert not hasattr(hepinfer, "no_such_question")

    def test_takes_methods_from_a_plugin_that_loads_earlier(self):
        assert hepinfer.sensitivity(observed=100, background=50, method="guest").z == 1

    def test_is_a_section_of_the_report(self, tmp_path):
        analysis = templates([100], "mu", {"mu": [1], None: [50]})
        analysis["questions"] = [{"sensitivity": {"z": 3}}, "event-total", "event-total"]
        run = hepinfer.run(analysis, tmp_path / "out", workers=1)
        assert list(run.results) == ["sensitivity", "event-total", "event-total_2"]
        page = (tmp_path / "out" / "report.html").read_text()
        for text in ("would be seen at 3σ", "Signal needed", "against the signal strength"):
            assert text in page
        assert (tmp_path / "out" / "plots" / "sensitivity.pdf").exists()
        assert hepinfer.load_result(tmp_path / "out" / "results.json").results == run.results

    def test_is_opened_by_a_new_process(self, tmp_path):
        hepinfer.event_total(observed=4, background=1).save(tmp_path / "total.json")
        code = "import hepinfer; print(hepinfer.load_result('total.json').events)"
        assert in_new_process(code, tmp_path).stdout == "4.0\n"

    def test_cannot_take_a_name_in_use(self):
        failures = " ".join(why for _, why in hepinfer.plugins().failures)
        for cause in (
            "question 'limit' is already provided by 'frequentist'",
            "question 'run' is in use",
            "question 'load' is in use",
            "question 'model' is in use",
            "'Bad Name' is not lower-case",
            "default method 'absent' of 'orphan'",
        ):
            assert cause in failures

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (("sensitivity", "--method", "wrong"), "gave a Total, not a Sensitivity"),
            (("impostor",), "has the kind 'limit'"),
            (("orphan",), "has no method 'absent'"),
        ],
    )
    def test_refuses_a_faulty_answer(self, arguments, message):
        outcome = command(*arguments, *COUNTING)
        assert outcome.status == 2
        assert message in outcome.err

    def test_the_format_of_the_manual_works(self):
        fit = hepinfer.fit({"counts": {"sr": [[12, 4, 2]]}}, efficiency=0.5)
        assert fit.parameters["mu"].value == pytest.approx(5, abs=1e-3)


def test_a_result_of_an_absent_plugin_is_refused_and_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "named_in_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "r.json").write_text(json.dumps({"format_version": 1, "kind": "named_in_file:R"}))
    with pytest.raises(hepinfer.InputError, match=r"r\.json: .* Install the plugin that wrote it"):
        hepinfer.load_result(tmp_path / "r.json")
    assert "named_in_file" not in sys.modules


def test_every_need_has_a_recommended_method():
    methods = [backend for question in QUESTIONS for backend in backends(question).values()]
    assert {need for backend in methods for need in backend.recommended_for} == set(get_args(Need))


def without_docstrings(path):
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return tree


def test_the_core_names_no_method():
    methods = {name for question in QUESTIONS for name in backends(question)}
    # Methods that are also words of the core: keys, labels, and the name of the CLs plot.
    words = {"all", "auto", "central", "cls", "counts", "fit", "posterior", "toys"}
    core = ROOT / "src" / "hepinfer"
    named = []
    for path in core.rglob("*.py"):
        package = path.relative_to(core).parts[0]
        # The kit takes methods as its references, and the verbs are written from the registry.
        if package == "testing" or path.parent == core / "api" / "verbs":
            continue
        tree = without_docstrings(path)
        found = re.findall(
            r"(?:--method |method ?[=!]=? ?'|'method': ')([\w-]+)", ast.unparse(tree)
        )
        if package in ("api", "cli", "plugin", "posterior", "report", "results"):
            constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
            found += [value for value in constants if value not in words]
        named += [f"{path.relative_to(core)}: {name}" for name in found if name in methods]
    assert named == []
