"""What ``hepinfer run`` asks, what it writes, and its exit status."""

import hashlib
import json
import shutil

import pytest
import yaml

import hepinfer
from hepinfer.api.agenda import usual
from hepinfer.report import provenance
from support import BUNDLED, REAL, command

ASYMPTOTIC = {"limit": {"method": "asymptotic"}}


def analysis(folder, questions, signal=(3.0, 1.0)):
    samples = {
        "s": {"source": list(signal), "factor": "mu"},
        "b": {"source": [50.0, 40.0], "systematics": {"rate": "10%"}},
    }
    channel = {"data": [55, 38], "samples": samples, "mc_statistics": False}
    path = folder / "analysis.yaml"
    path.write_text(yaml.safe_dump({"channels": {"sr": channel}, "questions": questions}))
    return path


def listing(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()}


def timeless(stored):
    return {key: value for key, value in stored.items() if key != "seconds"}


def test_the_main_job(tmp_path):
    path = BUNDLED / "histograms" / "analysis.yaml"
    printed = command("run", path, "-o", tmp_path, "--json").json
    assert printed == json.loads((tmp_path / "results.json").read_text())
    answers = printed["results"]
    assert {"fit", "significance", "limit", "limit_bayes", "yields", "impacts"} <= answers.keys()
    for verb in ("fit", "significance", "limit"):
        assert timeless(answers[verb]) == timeless(command(verb, path, "--json").json)
    loaded = hepinfer.load_result(tmp_path / "results.json")
    assert loaded.to_dict() == printed
    assert loaded["limit"].limit == answers["limit"]["limit"]
    checksum = hashlib.sha256((path.parent / "data.root").read_bytes()).hexdigest()
    assert {i.name: i.checksum for i in loaded.inputs}["data.root"] == f"sha256:{checksum}"
    page = (tmp_path / "report.html").read_text()
    assert "could not be drawn" not in page
    assert str(BUNDLED) not in page
    assert page.count("<img") == len(list(tmp_path.glob("plots/*.pdf"))) >= 9


@pytest.mark.real_data
def test_the_higgs_boson_in_four_leptons():
    found = hepinfer.run(REAL / "higgs4l" / "analysis.yaml")
    found.check()
    assert found["fit"].parameters["mu"].value == pytest.approx(0.9217, abs=1e-4)
    assert found["limit_bayes"].limit == pytest.approx(1.772, abs=1e-3)


def test_the_usual_questions_suit_the_model():
    def verbs(*source, **options):
        return [verb for verb, _ in usual(hepinfer.load(*source, **options))]

    search = BUNDLED / "ntuples" / "search.yaml"
    assert "search" in verbs(search)
    assert "significance" not in verbs(search)
    assert "significance" in verbs(search, mass=150)
    assert "limit" not in verbs(search, mass=150, fix={"mu": 20})
    assert "limit" not in verbs(observed=9, background=2, range={"s": (1, 30)})
    assert "impacts" not in verbs(observed=3, background=1)
    assert verbs(observed=1, background=3, background_error=1).count("impacts") == 2


def test_a_blinded_analysis_shows_its_control_regions():
    model = hepinfer.load(BUNDLED / "histograms" / "analysis.yaml", blind="signal_region")
    found = hepinfer.run(model, questions=[q for q in usual(model) if q[0] in ("yields", "gof")])
    assert list(found.results) == ["yields", "yields_masked"]
    assert found["yields_masked"].data == "observed"
    assert {n: sum(c.observed) for n, c in found["yields_masked"].channels.items()} == {
        "control_region": 6131
    }


def test_a_verb_asked_again_gets_its_own_key(tmp_path):
    again = [{"limit": {"method": "asymptotic", "cl": cl}} for cl in (0.9, 0.95, 0.99)]
    found = hepinfer.run(analysis(tmp_path, again), seed=7)
    assert list(found.results) == ["limit", "limit_asymptotic", "limit_asymptotic_2"]
    assert [(r.cl, r.seed) for r in found.results.values()] == [(0.9, 7), (0.95, 7), (0.99, 7)]
    with pytest.raises(hepinfer.InputError, match="Did you mean 'limit'"):
        found["limits"]


@pytest.mark.parametrize(
    ("question", "hint"),
    [
        ("limt", "'limit'"),
        ({"limit": {"method": "asymtotic"}}, "'asymptotic'"),
        ({"scan": {"point": 5}}, "'points'"),
        ({"limit": {"cl": 95}}, "less than 1"),
        ({"fit": {"fix": {"rat": 0}}}, "'rate'"),
        ({"fit": {"asimov": "yes"}}, "'prefit'"),
    ],
)
def test_a_bad_question_is_refused_before_any_work(tmp_path, question, hint):
    outcome = command("run", analysis(tmp_path, ["fit", question]), "-o", tmp_path / "out")
    assert (outcome.status, outcome.out) == (2, "")
    assert hint in outcome.err
    assert "analysis.yaml" in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_question_without_an_answer_loses_no_other(tmp_path):
    path = analysis(tmp_path, [ASYMPTOTIC, {"scan": {"parameter": "rate"}}], signal=(0.0, 0.0))
    alone = command("limit", path, "--method", "asymptotic")
    outcome = command("run", path, "-o", tmp_path)
    assert outcome.status == alone.status != 0
    assert outcome.err.count("\n") == 1
    found = hepinfer.load_result(tmp_path / "results.json")
    assert (list(found.results), list(found.failures)) == (["scan"], ["limit"])
    with pytest.raises(hepinfer.HepinferError, match="No answer to limit"):
        found["limit"]
    assert "No trustworthy answer" in (tmp_path / "report.html").read_text()


def test_a_second_run_removes_only_its_own_files(tmp_path):
    out = tmp_path / "out"
    (out / "plots").mkdir(parents=True)
    mine = {"notes.txt": "a", "plots/mine.pdf": "b", "report.html": "c"}
    for name, text in mine.items():
        (out / name).write_text(text)
    first = command("run", analysis(tmp_path, ["scan", ASYMPTOTIC]), "-o", out)
    assert "report.kept1.html" in first.out
    assert {"plots/scan.pdf", "plots/limit_cls.pdf", "tables/scan.tex"} <= listing(out)
    (out / "tables" / "scan.tex").write_text("edited")
    assert command("run", analysis(tmp_path, ["fit"]), "-o", out, "--no-report").status == 0
    kept = {name: (out / name).read_text() for name in listing(out) if "json" not in name}
    assert kept == {
        "notes.txt": "a",
        "plots/mine.pdf": "b",
        "report.kept1.html": "c",
        "tables/scan.kept1.tex": "edited",
    }


def test_an_edited_manifest_reaches_no_other_file(tmp_path):
    path, out = analysis(tmp_path, ["fit"]), tmp_path / "out"
    out.mkdir()
    files = {"../analysis.yaml": hashlib.sha256(path.read_bytes()).hexdigest()}
    (out / ".hepinfer-files.json").write_text(json.dumps({"format_version": 1, "files": files}))
    hepinfer.run(path, out, report=False)
    assert path.exists()


def test_an_output_that_is_a_file_is_refused(tmp_path):
    path = analysis(tmp_path, ["fit"])
    for output in (path, path / "inside"):
        assert command("run", path, "-o", output).status == 2
    assert "channels" in path.read_text()


def test_no_output_names_the_authors_folders(tmp_path):
    secret = tmp_path / "jane doe"
    shutil.copytree(BUNDLED / "histograms", secret / "inputs")
    text = (secret / "inputs" / "analysis.yaml").read_text()
    text = text.replace("file: data.root", f"file: {secret}/inputs/data.root")
    path = secret / "work" / "analysis.yaml"
    path.parent.mkdir()
    path.write_text(text.replace("file: simulation", "file: ../inputs/simulation"))
    missing = ("evidence", {"against": secret / "work" / "missing.yaml"})
    found = hepinfer.run(path, tmp_path / "out", questions=["fit", missing])
    assert [i.name for i in found.inputs] == ["analysis.yaml", "…/data.root", "…/simulation.root"]
    assert "missing.yaml" in found.failures["evidence"].message
    for name in listing(tmp_path / "out"):
        content = (tmp_path / "out" / name).read_bytes()
        assert b"jane doe" not in content, name
        assert tmp_path.name.encode() not in content, name


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "https://me:p@ss/w@example.org/a.root?authz=T#x failed",
            "https://example.org/a.root failed",
        ),
        ("root://me@example.org//eos/a.root?token=T", "root://example.org//eos/a.root"),
        ("in '/home/me/a.root' and C:\\Users\\me\\b.root", "in '…/a.root' and …/b.root"),
        ("sr/top/nominal is (a+b)/c/d / 2", "sr/top/nominal is (a+b)/c/d / 2"),
    ],
)
def test_private_text(text, shown):
    assert provenance.private(text) == shown


def test_a_url_loses_its_login_and_query():
    (found,) = provenance.describe(["https://me:secret@example.org/a b.root?token=secret"])
    assert (found.name, found.checksum) == ("https://example.org/a%20b.root", None)


def test_huge_inputs_get_a_checksum_of_their_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "FULL_CHECKSUM_BYTES", 0)
    (tmp_path / "big").write_bytes(b"a" * 2**20 + b"middle" + b"z" * 2**20)
    (found,) = provenance.describe([str(tmp_path / "big")])
    ends = hashlib.sha256(b"a" * 2**20 + b"z" * 2**20).hexdigest()
    assert (found.size, found.checksum) == (2**21 + 6, f"sha256-of-ends:{ends}")


def test_paths_in_questions_are_relative_to_the_file(tmp_path):
    (tmp_path / "other").mkdir()
    analysis(tmp_path / "other", [])
    asked = {"against": "other/analysis.yaml", "prior": "uniform:0:5"}
    found = hepinfer.run(analysis(tmp_path, [{"evidence": asked}]), tmp_path / "out")
    assert found["evidence"].log_bayes_factor == pytest.approx(0, abs=0.05)
    assert found.options["evidence"] == asked
    for name in ("report.html", "tables/answers.tex", "hepdata/submission.yaml"):
        assert str(tmp_path.parent) not in (tmp_path / "out" / name).read_text()


def test_a_prior_serves_the_bayesian_questions():
    questions = ["evidence", {"limit": {"method": "bayes", "prior": "flat"}}, "fit"]
    found = hepinfer.run(observed=10, background=3, prior="uniform:0:20", questions=questions)
    assert found["evidence"].bayes_factor == pytest.approx(61.6, abs=0.05)
    assert found["limit"].prior == "flat"


def test_a_blinded_run_is_marked_as_expected(tmp_path):
    found = hepinfer.run(analysis(tmp_path, ["yields", ASYMPTOTIC]), blind="sr")
    assert found["yields"].channels["sr"].observed is None
    assert str(found).count("Asimov") == 2
    assert "Asimov" in found["yields"].plot().texts[0].get_text()
