import json
import math
import subprocess
import sys

import pytest

import hepinfer
from hepinfer.results.significance import Significance
from hepinfer.results.table import with_error
from support import BUNDLED, REAL, command, reference_cases

ANALYSIS = BUNDLED / "histograms" / "analysis.yaml"
COUNTING = ("--observed", 10, "--background", 3)


@pytest.mark.parametrize("case", reference_cases("histograms", lambda case: "observed" in case))
def test_the_higgs_boson_in_four_leptons(case):
    path = REAL / case["file"]
    assert command("fit", path, "--json").json["parameters"]["mu"]["value"] == pytest.approx(
        case["poi_hat"], abs=1e-5
    )
    assert command("significance", path, "--method", "asymptotic", "--json").json[
        "z"
    ] == pytest.approx(case["z_asymptotic"], abs=1e-4)
    assert command("limit", path, "--method", "bayes", "--json").json["limit"] == pytest.approx(
        case["bayes_limit_flat"], abs=1e-5
    )


@pytest.mark.parametrize("verb", ["fit", "limit", "significance", "interval", "scan", "inspect"])
def test_results_print_and_load_back(verb, tmp_path):
    result = getattr(hepinfer, verb)(ANALYSIS)
    result.save(tmp_path / "result.json")
    assert hepinfer.load_result(tmp_path / "result.json") == result
    assert result.summary() in command(verb, ANALYSIS).out


def test_every_result_carries_its_provenance():
    found = command("limit", *COUNTING, "--method", "asymptotic", "--seed", 7, "--json").json
    assert (found["method"], found["seed"], found["format_version"]) == ("asymptotic", 7, 1)
    assert found["versions"]["hepinfer"] == hepinfer.__version__
    assert found["seconds"] > 0


def test_infinities_survive_strict_json(tmp_path):
    result = Significance(poi="s", z=math.inf, p=0, log_p=-math.inf, error=0)
    result.save(tmp_path / "z.json")
    json.loads((tmp_path / "z.json").read_text(), parse_constant=pytest.fail)
    assert hepinfer.load_result(tmp_path / "z.json") == result


def test_a_result_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "r.json").write_text('{"format_version": 2, "kind": "limit"}')
    with pytest.raises(hepinfer.InputError, match="newer hepinfer"):
        hepinfer.load_result(tmp_path / "r.json")


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.23456, 0.0312, "1.235 ± 0.031"),
        (15234.2, 412, "15234 ± 412"),
        (6.68e-7, 1.9e-8, "6.68e-07 ± 1.9e-08"),
        (0, 0.5, "0.00 ± 0.50"),
    ],
)
def test_values_are_rounded_to_their_error(value, error, text):
    assert with_error(value, error) == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("limt",), "Did you mean 'limit'"),
        (("limit",), "Give a model file, or a counting experiment"),
        (("limit", "--observed", 3), "--background"),
        (("limit", *COUNTING, "--control", 3), "--tau"),
        (("limit", "--observed", -1, "--background", 3), "'observed'"),
        (("limit", "--observed", "nan", "--background", 3), "'observed'"),
        (("limit", *COUNTING, "--cl", 95), "less than 1"),
        (("limit", *COUNTING, "--method", "asymtotic"), "Did you mean 'asymptotic'"),
        (("limit", *COUNTING, "--method", "asymptotic", "--prior", "flat"), "--method bayes"),
        (("fit", *COUNTING, "--fix", "mu=1"), "no parameter 'mu'"),
        (("fit", *COUNTING, "--fix", "s"), "NAME=VALUE"),
        (("fit", *COUNTING, "--range", "s=3:1"), "is empty"),
        (("fit", ANALYSIS, *COUNTING), "in place of a model"),
        (("fit", ANALYSIS, "--save", ANALYSIS), "is an input"),
        (("fit", "absent.json"), "absent.json: cannot be read"),
        (("fit", "events.root"), "hepinfer init"),
    ],
)
def test_bad_input_gets_one_message_and_status_two(arguments, message):
    outcome = command(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert outcome.err.count("\n") == 1


def test_a_failed_write_keeps_the_old_file(tmp_path):
    from hepinfer.files import atomic

    target = tmp_path / "results.json"
    target.write_text("old")
    with pytest.raises(hepinfer.InputError, match="No space left"), atomic(target) as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_compressed_text_past_the_limit_is_refused_unread(tmp_path):
    import gzip

    from hepinfer.files import read_text

    (tmp_path / "big.json.gz").write_bytes(gzip.compress(b" " * 2**21) * 2000)
    with pytest.raises(hepinfer.InputError, match="more than 1 MiB"):
        read_text(tmp_path / "big.json.gz", 2**20)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "pydantic"}),
        (["limit", *map(str, COUNTING)], {"numba", "uproot", "scipy.stats"}),
        (["scan", *map(str, COUNTING)], {"awkward", "numba.np.arraymath"}),
        (
            ["limit", str(BUNDLED / "histograms" / "analysis.yaml"), "--method", "asymptotic"],
            {"uproot", "scipy.special", "iminuit"},
        ),
    ],
)
def test_quick_commands_import_little(arguments, unwanted):
    command(*arguments)  # any kernels are then cached
    program = "import sys; from hepinfer.cli import main\n"
    program += "assert not main(sys.argv[1:]); print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True
    )
    assert not unwanted & set(printed.stdout.splitlines()[-1].split())
