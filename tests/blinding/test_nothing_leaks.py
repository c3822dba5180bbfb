"""Two inputs that differ only inside a blind window give the same bytes everywhere."""

import hashlib
import json
import time

import numpy as np
import pytest
import uproot
import yaml

import hepinfer
from blinding.roofit_sidebands import SPAN, sample
from hepinfer.plugin.questions import QUESTIONS
from support import command

WINDOW = (120.5, 129.5)  # it cuts two bins in part
BINS = {"count": 30, "range": list(SPAN)}
# The cut meets invalid arithmetic, and empties a stretch that makes the reader look for holes.
CUT = "sqrt(q) >= 0 && q < 5"
CHANNELS = {
    "events": {"unbinned": True, "range": list(SPAN), "data": "data.csv", "cut": CUT},
    "filled": {"bins": BINS, "data": "data.csv", "cut": CUT},
    "histogram": {"rebin": 2, "data": {"file": "data.root", "histogram": "h"}},
}
SAMPLES = {
    "b": {"shape": "exponential"},
    "s": {"shape": "gaussian", "mean": "mass", "sigma": 2, "yield": "mu"},
}
PRIOR = ["--prior", "uniform:0:200"]
AT_MASS = ["--mass", "125"]
ASKED = {
    "fit": [],
    "scan": [*AT_MASS, "--points", "3"],
    "limit": [*AT_MASS, "--method", "asymptotic"],
    "significance": [*AT_MASS, "--method", "asymptotic"],
    "interval": [*AT_MASS, "--method", "profile"],
    "search": ["--method", "upcrossings", "--rice"],
    "sample": [*AT_MASS, "--precision", "0.2"],
    "evidence": [*AT_MASS, *PRIOR, "--precision", "0.2"],
    "predict": [*AT_MASS, "--precision", "0.2"],
    "impacts": AT_MASS,
    "yields": AT_MASS,
    "gof": [*AT_MASS, "--method", "asymptotic"],
    "coverage": [*AT_MASS, "--using", "asymptotic", "--toys", "10", "--points", "1"],
    "compare": [*AT_MASS, "--question", "significance", "--skip", "toys"],
    "bias": [*AT_MASS, "--function", "bernstein:2", "--toys", "10"],
    "spurious": [*AT_MASS, "--function", "bernstein:2"],
    "ftest": ["--sidebands", "--max-degree", "1", "--toys", "10"],
}


def write_inputs(folder, kind, hidden):
    """The same sidebands, and in the window ``hidden`` events, some of them faulty."""
    rng = np.random.default_rng(hidden)
    mass = sample()[:2000]
    mass = mass[(mass < WINDOW[0]) | (mass >= WINDOW[1])]
    quality = np.where(np.abs(mass - 157) < 1, 9.0, 1.0)
    quality[::100] = -1
    mass = np.concatenate([mass, rng.uniform(*WINDOW, hidden)])
    quality = np.concatenate([quality, rng.choice([-1, 1, 9], hidden)])
    weight = np.concatenate([np.ones(len(mass) - hidden), rng.choice([1, 2.5, np.nan], hidden)])
    order = np.argsort(mass)
    folder.mkdir()
    table = np.column_stack([mass, quality, weight])[order]
    np.savetxt(folder / "data.csv", table, delimiter=",", header="m,q,w", comments="")
    with uproot.recreate(folder / "data.root") as file:
        file["h"] = np.histogram(mass, 60, SPAN, weights=np.nan_to_num(weight))
    channel = CHANNELS[kind] | {"variable": "m", "blind": list(WINDOW), "samples": SAMPLES}
    if kind != "histogram":
        channel["data"] = {"file": "data.csv", "weight": "w"}
    top = {"parameters": {"mass": {"range": [122, 128]}}, "search_over": "mass"}
    (folder / "a.yaml").write_text(yaml.safe_dump({"channels": {"c": channel}, **top}))


@pytest.fixture
def in_both(tmp_path, monkeypatch):
    """Calls a function in the folders of an empty window and of a full one, with time stopped."""
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
    monkeypatch.setattr("hepinfer.runtime.clock.now", lambda: 0.0)

    def call(kind, function):
        found = []
        for hidden in (0, 5000):
            folder = tmp_path / str(hidden)
            write_inputs(folder, kind, hidden)
            monkeypatch.chdir(folder)
            monkeypatch.setenv("HEPINFER_CACHE", str(folder / "cache"))
            found.append(function(folder))
        return found

    return call


def test_every_verb(in_both):
    assert {*ASKED, "sweights"} == QUESTIONS.keys()  # a blind model has no sWeights
    lines = [[verb, "a.yaml", *words, "--json"] for verb, words in ASKED.items()]

    def outputs(folder):
        outcomes = [command(*line, "--workers", "1") for line in lines]
        assert [outcome.err for outcome in outcomes if outcome.status] == []
        return outcomes

    first, second = in_both("filled", outputs)
    assert first == second


@pytest.mark.parametrize("kind", CHANNELS)
def test_the_specification_messages_and_cache(in_both, kind):
    def outputs(folder):
        spec = hepinfer.load("a.yaml").spec
        answers = [command(verb, "a.yaml", "--sidebands", "--json") for verb in ("fit", "yields")]
        assert [outcome.err for outcome in answers if outcome.status] == []
        answers += [command("inspect", "a.yaml"), command("export", "a.yaml", "-o", "w.json")]
        cached = []
        for path in (folder / "cache").rglob("*.npz"):
            with np.load(path) as archive:
                cached.append(
                    (archive["sums"].tobytes(), json.loads(archive["index"][()])["contents"])
                )
        assert len(cached) == (kind != "histogram")
        with np.printoptions(threshold=10**6, precision=17):
            return repr(spec), answers, cached

    first, second = in_both(kind, outputs)
    assert first == second


def test_every_file_of_a_run(in_both):
    def files(folder):
        questions = [("yields", {"sidebands": True}), ("limit", {"method": "asymptotic"})]
        hepinfer.run("a.yaml", "out", questions=questions, mass=125, workers=1).check()
        data = (folder / "data.csv").read_bytes()
        found = {}
        for path in sorted((folder / "out").rglob("[!.]*.*")):
            content = path.read_bytes()
            for provenance in (hashlib.sha256(data).hexdigest(), len(data), f"{len(data):,}"):
                content = content.replace(str(provenance).encode(), b"")
            found[path.name] = hashlib.sha256(content).hexdigest()
        return found

    first, second = in_both("events", files)
    assert {"results.json", "report.html", "submission.yaml"} < first.keys()
    assert first == second


def test_a_run_checks_the_sidebands_by_default(tmp_path):
    write_inputs(tmp_path / "in", "histogram", 10)
    run = hepinfer.run(tmp_path / "in" / "a.yaml", fix={"mu": 0, "mass": 125}, precision=0.3)
    real = [key for key, result in run.results.items() if result.data == "sidebands"]
    assert real == ["fit_sidebands", "yields_sidebands", "gof"]
    assert "Asimov" in run["fit"].data


@pytest.mark.parametrize("kind", ["events", "filled"])
def test_a_faulty_event_is_not_placed_by_its_number(in_both, kind):
    def message(folder):
        with (folder / "data.csv").open("a") as table:
            table.write("159.5,1,nan\n")
        return command("fit", "a.yaml").err

    first, second = in_both(kind, message)
    assert first == second
    assert "an entry at 159.5" in first


def test_a_faulty_bin_does_not_show_its_count():
    data = {"counts": [9, 4711, 7], "errors": [3, -1, 2]}
    channel = {"bins": [100, 120, 130, 160], "blind": [120, 130], "samples": SAMPLES, "data": data}
    with pytest.raises(hepinfer.InputError, match=r"bin 1 has the variance -1\. Give"):
        hepinfer.load({"channels": {"c": channel}})


def with_background(folder, kind, background, **changes):
    write_inputs(folder, kind, 0)
    analysis = yaml.safe_load((folder / "a.yaml").read_text())
    analysis["channels"]["c"]["samples"]["b"] = background
    analysis["channels"]["c"] |= changes
    (folder / "a.yaml").write_text(yaml.safe_dump(analysis))
    return folder / "a.yaml"


@pytest.mark.parametrize(
    ("kind", "background"),
    [
        ("events", {"shape": "kernel", "source": "data.csv"}),
        ("events", {"shape": "histogram", "bins": BINS, "source": "../in/d*.csv"}),
        ("events", {"shape": "exponential", "simulation": {"file": "data.csv", "cut": "m < 150"}}),
        ("filled", {"source": "data.csv"}),
        ("histogram", {"shape": "histogram", "source": "data.root:h"}),
    ],
)
def test_a_sample_is_not_made_from_the_blind_data(tmp_path, kind, background):
    with pytest.raises(hepinfer.InputError, match="holds events of the channel's blind data"):
        hepinfer.load(with_background(tmp_path / "in", kind, background))


def test_nor_from_data_that_are_blind_as_a_whole(tmp_path):
    background = {"shape": "kernel", "source": {"file": "data.csv", "weight": "w"}}
    with pytest.raises(hepinfer.InputError, match="holds events of the channel's blind data"):
        hepinfer.load(with_background(tmp_path / "in", "events", background, blind=True))


def test_other_events_of_the_same_file_may_give_a_shape(tmp_path):
    background = {"shape": "kernel", "source": {"file": "data.csv", "cut": "Entry$ % 2 == 0"}}
    data = {"file": "data.csv", "cut": "Entry$ % 2 == 1"}
    path = with_background(tmp_path / "in", "events", background, data=data, cut=None)
    assert hepinfer.fit(path, sidebands=True).valid
