"""Only the workers of a Dask cluster need hepinfer, and they need the same one."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import hepinfer
from support import command

pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

TOYS = ("limit", "--observed", 3, "--background", 1, "--method", "toys", "--precision", 0.05)
ABSENT = "raise ModuleNotFoundError('No module named hepinfer')"


@contextlib.contextmanager
def dask(program, *arguments, first=None):
    """One of Dask's programs on this machine, which looks for packages in ``first`` first."""
    path = os.pathsep.join(filter(None, [first and str(first), os.environ.get("PYTHONPATH")]))
    line = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments]
    line += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    variables = os.environ | {"PYTHONPATH": path}
    with subprocess.Popen(line, env=variables, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def package(folder, source):
    (folder / "hepinfer").mkdir()
    (folder / "hepinfer" / "__init__.py").write_text(source)


def worker(address, first=None):
    return dask("worker", address, "--no-nanny", "--nthreads", "1", first=first)


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The address of a scheduler that has no hepinfer."""
    folder = tmp_path_factory.mktemp("scheduler")
    package(folder, ABSENT)
    announcement = folder / "address.json"
    with dask("scheduler", "--port", "0", "--scheduler-file", announcement, first=folder):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError):
                address = json.loads(announcement.read_text())["address"]
                break
            time.sleep(0.05)
        yield address


def test_the_scheduler_needs_no_hepinfer(scheduler):
    with worker(scheduler):
        remote = command(*TOYS, "--json", "--scheduler", scheduler).json
    local = command(*TOYS, "--json").json
    assert (remote["limit"], remote["error"]) == (local["limit"], local["error"])


def refusal(scheduler, folder):
    with worker(scheduler, folder):
        outcome = command(*TOYS, "--scheduler", scheduler)
    assert (outcome.status, outcome.out) == (2, "")
    assert "The Dask worker tcp://127.0.0.1" in outcome.err
    return outcome.err


@pytest.mark.parametrize(
    ("source", "message"),
    [(ABSENT, "cannot import hepinfer"), ("__version__ = '0.1.0'", "has hepinfer 0.1.0, not")],
)
def test_a_worker_with_no_or_an_old_hepinfer_is_refused(scheduler, tmp_path, source, message):
    package(tmp_path, source)
    assert message in refusal(scheduler, tmp_path)


def test_a_worker_with_other_code_under_the_same_version_is_refused(scheduler, tmp_path):
    copy = tmp_path / "hepinfer"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(hepinfer.__file__).parent, copy, ignore=ignored)
    with (copy / "normal.py").open("a") as source:
        source.write("EDITED = True\n")
    assert f"has hepinfer {hepinfer.__version__} (source " in refusal(scheduler, tmp_path)
