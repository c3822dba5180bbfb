"""A full disk, a read-only installation and two first runs at once all end cleanly."""

import os
import subprocess
import sys

import pytest

import hepinfer
from support import command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full and rlimits")

COUNT = ("--observed", "3", "--background", "1")
# A module with a kernel of its own, which compiles in a moment.
KERNEL = """
from hepinfer.numerics.compiled import kernel

@kernel
def double(x):
    return 2 * x
"""
NO_SPACE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "


def start(code, folder, stdout=subprocess.PIPE, **variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA")}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code],
        cwd=folder,
        env=inherited | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def doubling(folder, before="", **variables):
    return start(f"{before}import own; print(own.double(21))", folder, **variables)


def check_doubled(process):
    out, err = process.communicate()
    assert (process.returncode, out) == (0, "42\n"), err
    assert all(line.startswith("hepinfer: ") for line in err.splitlines())
    return err


@pytest.fixture
def installation(tmp_path):
    (tmp_path / "own.py").write_text(KERNEL)
    return tmp_path


def test_two_first_runs_at_once_leave_a_usable_cache(installation):
    for process in [doubling(installation), doubling(installation)]:
        check_doubled(process)
    assert "compiling" not in check_doubled(doubling(installation))


def test_a_read_only_installation_caches_in_the_users_folder(installation):
    # A file in the folder's place stops even root, whom permissions do not.
    (installation / "__pycache__").touch()
    check_doubled(doubling(installation, XDG_CACHE_HOME=str(installation / "user")))
    assert list((installation / "user").rglob("*.nbc"))


def test_kernels_run_with_nowhere_to_cache(installation):
    (installation / "__pycache__").touch()
    check_doubled(doubling(installation, XDG_CACHE_HOME=str(installation / "__pycache__")))


def test_a_full_disk_keeps_the_results_of_an_earlier_run(tmp_path):
    hepinfer.run(observed=3, background=1, questions="limit", output=tmp_path, report=False)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    # There is room for the list of files, and none for the results.
    code = NO_SPACE.replace("(0, 0)", "(500, 500)") + (
        "import hepinfer\n"
        "try: hepinfer.run(observed=4, background=1, questions='limit', output='.', report=False)\n"
        "except hepinfer.InputError as error: print(error)"
    )
    out, err = start(code, tmp_path).communicate()
    assert ("results.json: cannot be written" in out, err) == (True, "")
    assert {path.name for path in tmp_path.iterdir()} == before.keys()
    assert (tmp_path / "results.json").read_bytes() == before["results.json"]


def test_a_fault_in_the_code_gets_one_message(tmp_path):
    code = "import hepinfer.cli as cli; cli.main = lambda: 1 / 0; cli.program()"
    process = start(code, tmp_path)
    (line,) = process.communicate()[1].splitlines()
    assert (process.returncode, "unexpected ZeroDivisionError" in line) == (3, True)


def test_output_to_a_full_disk_gets_one_message(tmp_path):
    outcome = command("limit", *COUNT, "--save", "/dev/full")
    assert (outcome.status, "No space left" in outcome.err) == (2, True)
    code = f"import sys, hepinfer.cli; sys.argv[1:] = {['limit', *COUNT]}; hepinfer.cli.program()"
    with open("/dev/full", "w") as full:  # noqa: PTH123
        process = start(code, tmp_path, full)
    (line,) = process.communicate()[1].splitlines()
    assert (process.returncode, "No space left" in line) == (2, True)


def test_kernels_run_on_a_full_disk(installation):
    check_doubled(doubling(installation, NO_SPACE))
