"""Formats are recognised by content, and a plugin's are on a par with the built-in ones."""

import gzip
import json
import os
import sys
import threading

import numpy as np
import pytest
import uproot

import hepinfer
from hepinfer import InputError
from support import command, installed_plugins

PLUGIN = '''
import numpy as np
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import Channel
from hepinfer.model.specification import Factor
from hepinfer.model.specification import Sample
from hepinfer.model.specification import Specification
from hepinfer.plugin import Extension, Format, FormatOptions, hookimpl

class Scaled(FormatOptions):
    signal_scale: float = 1.0
    """A factor on the signal."""

class Clashing(FormatOptions):
    seed: int = 1
    """Taken."""

def counting(observed, scale=1.0, name="sr"):
    samples = (Sample("s", np.array([scale]), (Factor("mu"),)), Sample("b", np.array([2.0])))
    channel = Channel(name, np.array([float(observed)]), samples)
    return Specification(parameters=(Parameter("mu", 1.0, 0.0),), channels=(channel,), pois=("mu",))

def read_tally(source, options):
    observed = 0 if source.hides("sr") else source.mapping["tally"]
    return counting(observed, options.signal_scale)

def read_root(source, options):
    import uproot
    with uproot.open(source.path) as file:
        return counting(str(file[source.object_name or "events"]))

def read_shares(sources, options):
    total = sum(source.mapping["share"] for source in sources)
    return [counting(total, name=source.path.stem) for source in sources]

def has(key):
    return lambda source: key in source.mapping

def declare(name, recognise, read=lambda source, options: counting(99), **more):
    return Format(name=name, api_version=1, summary="", recognise=recognise, read=read, **more)

@hookimpl
def hepinfer_plugin():
    return [
        declare("tally", has("tally"), read_tally, options=Scaled),
        declare("rival", has("rival")),
        declare("special", has("special"), refines=("pyhf",)),
        declare("strings", lambda s: "TObjString" in s.root_classes.values(), read_root,
                named_objects=True),
        declare("shares", has("share"), read_shares, together=True),
        declare("faulty", lambda source: source.mapping.get("divisor", 1) ** -1 > 1),
        declare("clashing", has("clash"), options=Clashing),
        Extension(kind="format", name="named", api_version=1, summary="",
                  build=lambda path: counting(len(path.read_text())), suffixes=".named"),
    ]
'''
SAMPLES = [
    {"name": "s", "data": [1.0], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]},
    {"name": "b", "data": [2.0], "modifiers": []},
]
WORKSPACE = {
    "channels": [{"name": "sr", "samples": SAMPLES}],
    "observations": [{"name": "sr", "data": [7]}],
    "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    "version": "1.0.0",
}
CARD = "bin sr\nobservation 7\nbin sr sr\nprocess s b\nprocess 0 1\nrate 1 2\n"
ANALYSIS = """
channels:
  sr:
    data: [7]
    mc_statistics: false
    samples:
      s: {source: [1], factor: mu}
      b: {source: [2]}
"""


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with installed_plugins(tmp_path, formats_plugin=PLUGIN):
        yield


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return name

    return write


def observed(source, **options):
    return [channel.observed for channel in hepinfer.inspect(source, **options).channels.values()]


@pytest.mark.parametrize("name", ["model", "model.txt", "model.json", "model.yaml", "model.xml"])
@pytest.mark.parametrize("content", [WORKSPACE, CARD, ANALYSIS], ids=["pyhf", "card", "analysis"])
def test_the_content_decides_and_not_the_name(write, name, content):
    assert observed(write(name, content)) == [7]


def test_compressed_files_and_pipes_are_read(tmp_path):
    (tmp_path / "w.gz").write_bytes(gzip.compress(json.dumps(WORKSPACE).encode()))
    assert observed("w.gz") == [7]
    os.mkfifo("pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=(CARD,), daemon=True).start()
    assert observed("pipe") == [7]


def test_a_plugin_reads_json_and_mappings_with_its_own_option(write, monkeypatch):
    for module in ("run", "tools"):  # their commands list the options known at their import
        monkeypatch.delitem(sys.modules, f"hepinfer.cli.{module}", raising=False)
    write("t.json", {"tally": 10, "measurements": []})
    fit = command("fit", "t.json", "--signal-scale", 4, "--json").json
    assert fit["parameters"]["mu"]["value"] == pytest.approx(2, abs=1e-4)
    assert observed({"tally": 5}) == [5]
    assert hepinfer.load("t.json").spec.inputs == ("t.json",)
    run = hepinfer.run("t.json", questions=["fit"], signal_scale="4")
    assert run.model_options == {"signal_scale": 4}
    for verb in ("limit", "run", "inspect", "export"):
        assert "A factor on the signal." in " ".join(command(verb, "--help").out.split())
    assert "--signal-scale" in command("plugins").out


def test_a_format_is_told_which_data_to_leave_unopened():
    assert observed({"tally": "unreadable"}, blind="sr") == [None]


def test_a_plugin_reads_root_files_by_their_classes():
    with uproot.recreate("model.root") as file:
        file["events"] = "11"
        file["other"] = "13"
    with uproot.recreate("histograms") as file:
        file["h"] = np.histogram([1, 2, 3])
    assert observed("model.root") == [11]
    assert observed("model.root:other") == [13]
    assert hepinfer.inspect("histograms").kind == "contents"
    with pytest.raises(InputError, match="hepinfer init"):
        hepinfer.load("histograms")
    with pytest.raises(InputError, match="reads whole files"):
        hepinfer.load("model.root:other", format="tally")


def test_files_can_be_read_together(write):
    assert observed([write("a.json", {"share": 3}), write("b.json", {"share": 5})]) == [8, 8]


def test_two_claims_need_a_choice_unless_one_is_more_specific(write):
    write("both.json", {"tally": 4, "rival": 1})
    outcome = command("fit", "both.json")
    assert outcome.status == 2
    assert "'tally' and 'rival' each recognise it. Choose one with --format" in outcome.err
    assert observed("both.json", format="tally") == [4]
    assert observed(WORKSPACE | {"special": 1}) == [99]
    assert observed(WORKSPACE | {"special": 1}, format="pyhf") == [7]


def test_a_format_known_by_name_keeps_its_files_whatever_they_resemble(write):
    assert observed(write("card.named", CARD)) == [len(CARD)]
    assert observed(write("card", CARD)) == [7]


def test_json_is_parsed_once_for_all_formats(write, monkeypatch):
    write("w.json", WORKSPACE)
    texts = []
    loads = json.loads
    monkeypatch.setattr(json, "loads", lambda text, **more: texts.append(text) or loads(text))
    hepinfer.load("w.json")
    assert texts.count(json.dumps(WORKSPACE)) == 1


def test_a_faulty_format_harms_no_other():
    assert observed(WORKSPACE | {"divisor": 0}) == [7]
    assert any("'seed' of format 'clashing'" in why for _, why in hepinfer.plugins().failures)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("notes.txt", "Some words.", {}, "not a model in any installed format"),
        ("other.json", {"a": 1}, {}, "not a model in any installed format"),
        ("other.json", {"divisor": 0}, {}, "Format 'faulty' failed on it"),
        ("cut.json", json.dumps(WORKSPACE)[:-9], {}, "not valid JSON"),
        ("cut.txt", json.dumps(WORKSPACE)[:-9], {}, "not valid JSON"),
        ("part.json", {"channels": []}, {}, "'observations' is missing"),
        ("cut.card", CARD.replace("rate 1 2", ""), {}, "a `rate` line"),
        ("typo.yaml", "chanels: {}", {}, "Did you mean 'channels'"),
        ("w.json", WORKSPACE, {"format": "pyfh"}, "Did you mean 'pyhf'"),
        ("w.json", WORKSPACE, {"signal_scale": 2}, "used only with one tally file"),
        ("w.json", WORKSPACE, {"pach": "p"}, "Did you mean 'patch'"),
        ("t.json", {"tally": 1}, {"patch": "p"}, "used only with one pyhf workspace"),
        ("t.json", {"tally": 1}, {"signal_scale": "x"}, "Option 'signal_scale'"),
    ],
)
def test_bad_input_gets_its_own_message(write, name, content, options, message):
    with pytest.raises(InputError, match=message):
        hepinfer.load(write(name, content), **options)


def test_free_text_and_names_do_not_make_a_file_ambiguous(tmp_path):
    (tmp_path / "card.dat").write_text("regression: second version\n" + CARD)
    assert observed(tmp_path / "card.dat") == [7]
    samples = "".join(f"      {name} one: [2]\n" for name in ("bin", "rate", "process"))
    (tmp_path / "a.yaml").write_text(f"channels:\n  c:\n    data: [7]\n    samples:\n{samples}")
    assert observed(tmp_path / "a.yaml") == [7]
