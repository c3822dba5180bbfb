"""The verbs as Python functions: signatures, help and types."""

import inspect
import os
import re
import runpy
import subprocess
import sys
import typing

import pytest

import hepinfer
from hepinfer.formats.options import DataOptions, reading_fields
from hepinfer.plugin import backends
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import registry
from support import ROOT

COUNT = {"observed": 3, "background": 1}

TYPED_PROGRAM = """
from pathlib import Path
from typing import assert_type

import numpy as np

import hepinfer
from hepinfer.results.fit import Fit
from hepinfer.results.limit import Limit, LimitGrid
from hepinfer.results.prediction import Prediction
from hepinfer.results.predictive import PredictedCounts

m = hepinfer.load(Path("a.yaml"), fix={"k": 1}, range={"mu": (0, 5)}, mask=["a", "b"])
assert_type(m, hepinfer.Model)
assert_type(hepinfer.limit(m).limit, float)
assert_type(hepinfer.limit(m, method="third-party", its_option=3, cl=None), Limit)
assert_type(hepinfer.limit("b.json", patch="set.json"), Limit | LimitGrid)
assert_type(hepinfer.limit("b.json", patch="set.json", patch_name="a"), Limit)
assert_type(hepinfer.predict(m), Prediction | PredictedCounts)
assert_type(hepinfer.predict(m, method="counts"), PredictedCounts)
assert_type(hepinfer.predict(m, method="plug-in", at={"x": [1, 2]}), Prediction)
assert_type(hepinfer.fit(m, minos="mu", contour=("mu", "k"), fix="k=1"), Fit)
hepinfer.scan(m, span=(0, 1))
hepinfer.scan(m, parameter=["a", "b"], span=[(0, 1), (2, 3)])
hepinfer.sample(m, method="tempering", betas=np.linspace(0, 1, 5), output=Path("draws.nc"))
hepinfer.limit(m, cl="high")  # wrong
hepinfer.significance(m, toys="many")  # wrong
hepinfer.fit(m, asimov="midfit")  # wrong
hepinfer.fit(m).limit  # wrong
hepinfer.load(observed="three")  # wrong
hepinfer.load(m, fix={"k": "one"})  # wrong
"""


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}


def documented(function):
    section = inspect.getdoc(function).split("Parameters\n")[1].split("\nReturns\n")[0]
    headings = [line for line in section.splitlines() if re.match(r"\w", line)]
    return {name for line in headings for name in line.split(", ")}


def test_the_verbs_are_written_from_todays_options():
    writer = runpy.run_path(str(ROOT / "tools" / "write_verbs.py"))
    for path, source in writer["module_sources"]().items():
        assert path.read_text(encoding="utf-8") == source, "Run: python tools/write_verbs.py"


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_verb_shows_every_built_in_method_and_option(question):
    verb = getattr(hepinfer, question)
    declared = {"method", *reading_fields(), *DataOptions.model_fields}
    for name, backend in backends(question).items():
        if registry().providers[question, name].dist.name == "hepinfer":
            declared |= backend.options.model_fields.keys()
            assert f"- ``{name}``: " in verb.__doc__
    assert keywords(verb).keys() == declared
    assert documented(verb) == {"model", *declared}
    assert all(parameter.default is None for parameter in keywords(verb).values())
    assert not re.search(r"--[a-z]", verb.__doc__)
    assert typing.get_type_hints(verb)["return"] is not typing.Any


def test_load_shows_its_options():
    declared = {"workers", *reading_fields()}
    assert keywords(hepinfer.load).keys() == declared
    assert documented(hepinfer.load) == {"source", *declared}


def test_none_means_the_default_and_the_model_may_be_named():
    model = hepinfer.load(None, **COUNT, fix=None, mask=None)
    found = hepinfer.limit(model=model, method=None, cl=None, prior=None, unheard_of=None)
    assert (found.cl, found.limit) == (0.95, hepinfer.ask("limit", **COUNT).limit)


def test_false_and_zero_are_passed_on():
    found = hepinfer.limit(observed=0, background=0, method="exact", expected=False)
    assert found.limit == pytest.approx(2.9957, abs=1e-4)
    assert not found.expected


@pytest.mark.parametrize("name", ["backgrund", "options", "arguments"])
def test_an_unknown_keyword_is_bad_input(name):
    for function in (hepinfer.limit, hepinfer.load):
        with pytest.raises(hepinfer.InputError, match=f"unknown key '{name}'"):
            function(**COUNT, **{name: 1})


def test_mypy_knows_options_and_results(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(TYPED_PROGRAM)
    flags = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, program.name],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT / "src")},
        capture_output=True,
        text=True,
    )
    flagged = {int(line) for line in re.findall(r"program.py:(\d+): error", checked.stdout)}
    lines = enumerate(TYPED_PROGRAM.splitlines(), start=1)
    assert flagged == {number for number, line in lines if "# wrong" in line}, checked.stdout
