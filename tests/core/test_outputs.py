"""No output is lost to another writer, and none replaces a file that is not its own."""

import contextlib
import errno
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uproot

import hepinfer
from hepinfer.inputs import writing
from hepinfer.results.sample import Sample
from hepinfer.runtime import locks
from support import command

COUNT = ("--observed", 3, "--background", 1)
ADDING = """
import sys, hepinfer
hepinfer.histogram({"x": [0.5]}, variable="x", bins=(1, 0, 1))
print(flush=True)
sys.stdin.read()
for i in range(8):
    name = f"job{sys.argv[2]}/h{i}"
    events = {"x": [0.5] * i}
    hepinfer.histogram(events, variable="x", bins=(1, 0, 1), output=sys.argv[1], name=name)
"""


def add(path, name, entries):
    events = {"x": np.full(entries, 0.5)}
    hepinfer.histogram(events, variable="x", bins=(1, 0, 1), output=path, name=name)


def contents(path):
    with uproot.open(path) as file:
        return {key: h.values()[0] for key, h in file.items(filter_classname="TH1D")}


def test_processes_that_add_to_one_file_lose_nothing(tmp_path):
    path = tmp_path / "all.root"
    (tmp_path / "link.root").symlink_to(path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        jobs = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-c", ADDING, name, job], **pipes)
            )
            for job, name in {"0": path, "1": path, "2": tmp_path / "link.root"}.items()
        ]
        for job in jobs:
            job.stdout.readline()
        for job in jobs:
            job.stdin.close()
    assert [job.returncode for job in jobs] == [0, 0, 0]
    assert contents(path) == {f"job{job}/h{i};1": i for job in range(3) for i in range(8)}
    assert {other.name for other in tmp_path.iterdir()} == {"all.root", "link.root"}


@pytest.mark.parametrize("system_has_locks", [True, False])
def test_threads_that_add_to_one_file_lose_nothing(tmp_path, monkeypatch, system_has_locks):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if not system_has_locks:
        monkeypatch.setattr(locks, "_flock", unsupported)
    path = tmp_path / "all.root"
    path.touch()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: add(path, f"h{i}", i), range(1, 13)))
    assert contents(path) == {f"h{i};1": i for i in range(1, 13)}
    assert list(tmp_path.iterdir()) == [path]


def test_what_another_program_adds_meanwhile_is_kept(tmp_path, monkeypatch):
    add(path := tmp_path / "all.root", "first", 1)
    convert = writing._th1

    def interfering(histogram):
        with uproot.update(path) as file:
            file["theirs"] = np.histogram([0.5, 0.5], [0, 1])
        return convert(histogram)

    monkeypatch.setattr(writing, "_th1", interfering)
    with pytest.raises(hepinfer.InputError, match="another program"):
        add(path, "ours", 1)
    assert contents(path) == {"first;1": 1, "theirs;1": 2}


def test_the_newest_cycle_comes_first_where_root_looks_for_it(tmp_path):
    with uproot.recreate(path := tmp_path / "all.root") as file:
        for entries in (1, 2):
            file["theirs"] = np.histogram([0.5] * entries, [0, 1])
    names = ["h", "region/deep/h", "long" * 80]
    for entries in (1, 2, 3):
        for name in names:
            add(path, name, entries)
    found = contents(path)  # in the order of the file's lists
    for name in names:
        cycles = [(key, value) for key, value in found.items() if key.startswith(f"{name};")]
        assert cycles == [(f"{name};3", 3), (f"{name};2", 2), (f"{name};1", 1)]
    assert list(found)[:2] == ["theirs;2", "theirs;1"]


def test_a_second_run_into_a_directory_in_use_is_refused(tmp_path):
    working = threading.Event()
    proceed = threading.Event()

    def pause(step):
        working.set()
        proceed.wait(60)

    options = {"background": 1, "questions": "limit", "output": tmp_path, "report": False}
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(hepinfer.run, observed=3, progress=pause, **options)
        working.wait(60)
        second = command("run", *COUNT, "-o", tmp_path)
        proceed.set()
    assert (second.status, "another hepinfer is writing" in second.err) == (2, True)
    assert hepinfer.load_result(tmp_path / "results.json")["limit"] == first.result()["limit"]
    hepinfer.run(observed=4, **options).check()


@pytest.mark.skipif(sys.platform == "win32", reason="has no flock")
def test_a_killed_run_does_not_block_its_directory(tmp_path):
    code = "import os, sys; from hepinfer.report.directory import Directory\n"
    code += "with Directory(sys.argv[1]): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == -signal.SIGKILL
    hepinfer.run(observed=3, background=1, questions="limit", output=tmp_path, report=False)
    assert {path.name for path in tmp_path.iterdir()} == {"results.json", ".hepinfer-files.json"}


@pytest.mark.parametrize("name", ["model.json", "model.json.gz"])
def test_export_replaces_an_earlier_export(tmp_path, name):
    for observed in (3, 4):
        hepinfer.export(None, tmp_path / name, observed=observed, background=1)
    assert hepinfer.load(tmp_path / name).spec.channels[0].observed.tolist() == [4]


def test_export_replaces_another_file_only_by_force(tmp_path):
    path = tmp_path / "theirs.json"
    workspace = hepinfer.export(None, observed=7, background=2)
    for content in ("notes", "[1]", '{"a": 1}', json.dumps(workspace, indent=4)):
        path.write_text(content)
        outcome = command("export", *COUNT, "-o", path)
        assert (outcome.status, "--force" in outcome.err, path.read_text()) == (2, True, content)
    assert command("export", path, "-o", path, "--force").status == 2
    assert command("export", *COUNT, "-o", path, "--force").status == 0
    assert json.loads(path.read_text())["observations"][0]["data"] == [3]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.json", '{"channels": []}'),
        ("patch.json", '[{"op": "remove", "path": "/channels/0"}]'),
        ("report.html", "<p>"),
    ],
)
def test_save_replaces_no_model_or_report(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    assert command("limit", *COUNT, "--save", path).status == 2
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("limit", *COUNT, "--save"), "limit.json"),
        (("export", *COUNT, "-o"), "model.json"),
        (("export", *COUNT, "-o"), "model.root"),
    ],
)
def test_an_output_is_written_again_unless_it_is_protected(tmp_path, arguments, name):
    path = tmp_path / name
    assert [command(*arguments, path).status for _ in range(2)] == [0, 0]
    path.chmod(0o444)
    outcome = command(*arguments, path)
    assert (outcome.status, "write-protected" in outcome.err) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
def test_an_answer_that_cannot_be_saved_is_still_printed():
    outcome = command("limit", *COUNT, "--save", "/dev/full", "--json")
    assert (outcome.status, json.loads(outcome.out)["kind"]) == (2, "limit")


@pytest.mark.parametrize("name", ["draws.nc", "draws.npz"])
def test_draws_replace_only_draws(tmp_path, name):
    arrays = {"names": ("a",), "draws": np.zeros((2, 5, 1)), "chains": 2, "length": 5}
    sample = Sample(poi=None, prior="flat", parameters={}, error=0.0, **arrays)
    sample.save_draws(path := tmp_path / name)
    sample.save_draws(path)
    with path.open("wb") as stream:
        np.savez(stream, events=[1.0])
    before = path.read_bytes()
    with pytest.raises(hepinfer.InputError, match="no earlier draws"):
        sample.save_draws(path)
    assert path.read_bytes() == before
