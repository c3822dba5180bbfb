"""Calls that overlap in several threads leave the process as they found it."""

import contextlib
import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib as mpl
import numpy as np
import pytest
import threadpoolctl

import hepinfer
from hepinfer.parallel import Runner, checkpoints
from hepinfer.plugin import Options
from hepinfer.report.painter import paint
from hepinfer.report.plots.canvas import styled
from hepinfer.runtime import process_state


def state():
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    settings = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}
    return pools, settings, list(warnings.filters), logging.getLogger("fontTools").level


def overlap(block, between=lambda: None):
    """Enter ``block()`` in one thread, then in another, and leave in the same order."""
    entered = threading.Event()
    first_left = threading.Event()

    def second():
        with block():
            entered.set()
            first_left.wait(60)
            return between()

    with ThreadPoolExecutor(1) as pool:
        with block():
            other = pool.submit(second)
            entered.wait(0.5)  # a block may make the second thread wait its turn
        first_left.set()
        return other.result()


@pytest.fixture
def two_blas_threads():
    """As if the process had started with two: the thread that set them is gone."""
    process_state._thread_pools.cache_clear()
    limit = process_state._in_passing_thread(lambda: threadpoolctl.threadpool_limits(2))
    yield
    process_state._in_passing_thread(limit.restore_original_limits)


def runner():
    return Runner(Options(), None, "test")


def test_blas_has_one_thread_until_the_last_runner_ends(two_blas_threads):
    before = state()
    assert set(before[0]) == {2}
    assert set(overlap(runner, state)[0]) == {1}
    assert state() == before


def test_a_users_own_limit_on_blas_stays():
    with threadpoolctl.threadpool_limits(2):
        before = state()
        overlap(runner)
        assert state() == before


def test_the_style_of_plots_is_restored():
    before = state()
    assert overlap(styled, lambda: mpl.rcParams["svg.hashsalt"]) == "hepinfer"
    assert state() == before


def test_a_setting_made_during_a_plot_stays():
    with mpl.rc_context(), warnings.catch_warnings():
        with styled():
            mpl.rcParams["image.origin"] = "lower"
            warnings.filterwarnings("ignore", "the user's")
        assert mpl.rcParams["image.origin"] == "lower"
        assert warnings.filters[0][1].pattern == "the user's"


def test_whole_questions_and_their_plots_in_threads(two_blas_threads):
    def work(observed):
        options = {"observed": observed, "background": 3}
        limit = hepinfer.limit(**options, method="asymptotic")
        nested = hepinfer.evidence(
            **options, method="nested", prior="uniform:0:20", precision=0.5, live_points=50
        )
        pictures = [picture.svg for picture in paint(limit).drawn]
        return limit.limit, nested.log_bayes_factor, pictures

    serial = [work(observed) for observed in (4, 5, 6)]
    before = state()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, (4, 5, 6))) == serial
    assert serial[0][2]
    assert state() == before


def saved_run(seed, error=None):
    """A question of two tasks, both saved, which ends in ``error`` if there is one."""
    with checkpoints.resumable(), Runner(Options(seed=seed, workers=1), "model", "test") as runner:
        for task in range(2):
            runner._checkpoint.record("work", (seed, task), {"x": np.array(task)})
        if error:
            raise error


@pytest.fixture
def saved(monkeypatch, tmp_path):
    monkeypatch.setenv("HEPINFER_CACHE", str(tmp_path))
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", -1)
    return lambda: len(list(tmp_path.rglob("*.npz")))


def test_a_question_in_another_thread_does_not_take_over_checkpoints(saved):
    with checkpoints.resumable(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(saved_run, 1, KeyboardInterrupt).exception()
    assert saved() == 2


@pytest.mark.parametrize(
    ("error", "kept"),
    [(MemoryError, 2), (hepinfer.errors.ClusterError, 2), (hepinfer.NoAnswerError, 0)],
)
def test_checkpoints_outlast_accidents_and_other_runs_of_the_model(saved, error, kept):
    with contextlib.suppress(error):
        saved_run(1, error)
    saved_run(2)
    assert saved() == kept
