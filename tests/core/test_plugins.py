"""Third-party plugins, installed as real distributions in a folder on the path."""

import pytest

import hepinfer
from hepinfer.plugin.registry import registry
from support import command

GOOD = '''
from pathlib import Path
from hepinfer.plugin import Backend, Extension, LimitOptions, hookimpl
from hepinfer.results.limit import Limit

class Options(LimitOptions):
    per_event: float = 1.0
    """Limit for each observed event."""

def run(model, options):
    count = model.spec.channels[0].observed.sum()
    return Limit(poi=model.poi, cl=options.cl, limit=options.per_event * count, error=0)

def read(path):
    import hepinfer
    return hepinfer.load(observed=float(Path(path).read_text()), background=1).spec

@hookimpl
def hepinfer_plugin():
    common = dict(question="limit", summary="A test.", run=run)
    return [
        Backend(name="linear", api_version=1, options=Options, **common),
        Backend(name="asymptotic", api_version=1, **common),
        Backend(name="ancient", api_version=0, **common),
        Backend(name="late", question="limit", api_version=1, summary="", run="absent_library:run"),
        Extension(kind="format", name="count", api_version=1, summary="",
                  build=read, suffixes=(".count",)),
    ]
'''


@pytest.fixture
def third_party(tmp_path, monkeypatch):
    (tmp_path / "good_plugin.py").write_text(GOOD)
    (tmp_path / "broken_plugin.py").write_text("import absent_library")
    info = tmp_path / "extras-3.1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: extras\nVersion: 3.1\n")
    (info / "entry_points.txt").write_text(
        "[hepinfer]\nbroken = broken_plugin\ngood = good_plugin\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry.cache_clear()
    yield
    registry.cache_clear()


pytestmark = pytest.mark.usefixtures("third_party")
COUNTING = ("--observed", 10, "--background", 10, "--signal", 2)


def test_one_declaration_serves_command_python_and_listing():
    found = command("limit", *COUNTING, "--method", "linear", "--per-event", 3, "--json").json
    assert (found["limit"], found["method"], found["versions"]["extras"]) == (30, "linear", "3.1")
    assert hepinfer.limit(observed=2, background=1, method="linear", per_event=4).limit == 8
    assert "Limit for each observed event." in " ".join(command("limit", "--help").out.split())
    assert "--per-event" in command("plugins").out


def test_broken_duplicate_and_outdated_plugins_harm_nothing():
    failures = " ".join(why for _, why in hepinfer.plugins().failures)
    for cause in (
        "No module named 'absent_library'",
        "already provided by 'frequentist'",
        "for plugin API 0",
    ):
        assert cause in failures
    assert command("limit", *COUNTING, "--method", "asymptotic", "--json").json[
        "limit"
    ] == pytest.approx(3.770, abs=1e-3)


@pytest.mark.parametrize(
    ("method", "cause"), [("ancient", "for plugin API 0"), ("late", "absent_library")]
)
def test_asking_for_a_broken_backend_fails(method, cause):
    outcome = command("limit", *COUNTING, "--method", method)
    assert outcome.status == 2
    assert cause in outcome.err


def test_a_plugin_adds_a_format(tmp_path):
    (tmp_path / "seven.count").write_text("7")
    assert hepinfer.fit(tmp_path / "seven.count").parameters["s"].value == pytest.approx(6)
