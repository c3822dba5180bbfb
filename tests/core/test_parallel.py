"""The same seed gives the same numbers on any workers, and after any interruption."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import hepinfer
from hepinfer.parallel import checkpoints
from hepinfer.parallel import runner as parallel
from support import BUNDLED, command

ANALYSIS = BUNDLED / "histograms" / "analysis.yaml"
TOYS = {"method": "toys", "precision": 0.03, "seed": 5}


def numbers(limit):
    return limit.limit, limit.error, limit.expected


@pytest.fixture(scope="module")
def model():
    return hepinfer.load(ANALYSIS)


@pytest.fixture(scope="module")
def serial(model):
    return numbers(hepinfer.limit(model, workers=1, **TOYS))


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


def test_two_workers(model, serial):
    assert numbers(hepinfer.limit(model, workers=2, **TOYS)) == serial
    assert numbers(hepinfer.limit(model, **TOYS | {"seed": 6})) != serial


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port:UserWarning")
class TestDask:
    def test_from_the_command(self, cluster, serial):
        flags = [item for key, value in TOYS.items() for item in (f"--{key}", value)]
        found = command(
            "limit", ANALYSIS, "--scheduler", cluster.scheduler_address, *flags, "--json"
        )
        assert found.json["limit"] == serial[0]

    def test_chains(self, cluster, model):
        options = {"method": "hmc", "precision": 0.05}
        remote = hepinfer.limit(model, scheduler=cluster.scheduler_address, **options)
        assert numbers(remote) == numbers(hepinfer.limit(model, workers=1, **options))

    def test_a_worker_is_killed(self, cluster, model, serial):
        with cluster.get_client() as client:
            victim = next(iter(client.run(os.getpid).values()))
            before = cluster.scheduler.n_tasks

            def kill():
                deadline = time.monotonic() + 60
                while cluster.scheduler.n_tasks < before + 3 and time.monotonic() < deadline:
                    time.sleep(0.001)
                os.kill(victim, signal.SIGKILL)

            killer = threading.Thread(target=kill)
            killer.start()
            found = hepinfer.limit(model, scheduler=client, **TOYS)
            killer.join()
            assert victim not in client.run(os.getpid, on_error="ignore").values()
        assert numbers(found) == serial


@pytest.fixture
def tasks_run(monkeypatch, tmp_path):
    """Counts tasks, with a cache of its own; sets ``stop_after`` to press Ctrl-C."""
    monkeypatch.setenv("HEPINFER_CACHE", str(tmp_path))
    state, run = {"count": 0, "stop_after": None}, parallel._run

    def counted(*arguments):
        if state["count"] == state["stop_after"]:
            raise KeyboardInterrupt
        state["count"] += 1
        return run(*arguments)

    monkeypatch.setattr(parallel, "_run", counted)
    return state


def test_an_interrupted_run_resumes_and_no_other_model_uses_it(model, serial, tasks_run, tmp_path):
    other = model.with_parameters(fix={"k_top": 1.1})
    expected_other = numbers(hepinfer.limit(other, workers=1, **TOYS))
    tasks_run["count"] = 0
    hepinfer.limit(model, workers=1, **TOYS)
    whole = tasks_run["count"]

    tasks_run.update(count=0, stop_after=whole // 2)
    with pytest.raises(KeyboardInterrupt):
        hepinfer.limit(model, workers=1, **TOYS)
    tasks_run["stop_after"] = None
    assert numbers(hepinfer.limit(other, workers=1, **TOYS)) == expected_other

    tasks_run["count"] = 0
    assert numbers(hepinfer.limit(hepinfer.load(ANALYSIS), workers=1, **TOYS)) == serial
    assert tasks_run["count"] == whole - whole // 2
    assert not list(tmp_path.rglob("*.npz"))


def test_interrupted_chains_resume_on_other_workers(model, tasks_run):
    options = {"method": "hmc", "precision": 0.03}
    whole = numbers(hepinfer.limit(model, workers=1, **options)), tasks_run["count"]
    tasks_run.update(count=0, stop_after=2)
    with pytest.raises(KeyboardInterrupt):
        hepinfer.limit(model, workers=1, **options)
    tasks_run["stop_after"] = None
    assert (numbers(hepinfer.limit(model, **options)), tasks_run["count"]) == whole


KILLED = """
import os, signal, sys, hepinfer
from hepinfer.parallel import checkpoints
checkpoints.SAVE_SECONDS = 0
save = checkpoints.Checkpoint._save
checkpoints.Checkpoint._save = lambda self: (save(self), os.kill(os.getpid(), signal.SIGKILL))
hepinfer.limit(sys.argv[1], method="toys", precision=0.03, seed=5, workers=1)
"""


def test_a_killed_process_leaves_a_usable_checkpoint(model, serial, tasks_run, tmp_path):
    hepinfer.limit(model, workers=1, **TOYS)
    whole, tasks_run["count"] = tasks_run["count"], 0
    assert subprocess.run([sys.executable, "-c", KILLED, ANALYSIS]).returncode == -signal.SIGKILL
    (saved,) = tmp_path.rglob("*.npz")
    saved.with_name("damaged.npz").write_bytes(saved.read_bytes()[:100])
    assert numbers(hepinfer.limit(model, workers=1, **TOYS)) == serial
    assert tasks_run["count"] == whole - 1


def test_work_with_a_users_own_code_is_never_saved():
    assert checkpoints._digest((hepinfer.load(observed=3, background=1), 5)) is not None
    assert checkpoints._digest((numbers, 5)) is None
