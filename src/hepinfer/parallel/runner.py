"""Runs independent tasks on local cores or a Dask cluster, with progress and checkpoints."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.parallel.checkpoints import Checkpoint, Output
from hepinfer.parallel.progress import ProgressBar
from hepinfer.runtime.process_state import one_blas_thread
from hepinfer.wording import flags_wanted, with_flags

if TYPE_CHECKING:
    from hepinfer.parallel.cluster import Cluster
    from hepinfer.plugin.options import Options

Work = Callable[[Any, Any, np.random.Generator], Output]
"""A module-level function ``work(shared, task, rng)`` that does one task."""
_Job = tuple[Any, tuple[int, ...]]

# Tasks shorter than this spend their time in Python, where threads only get in each other's way.
_MIN_THREADED_SECONDS = 0.004
_inside_task = contextvars.ContextVar("inside_task", default=False)


class Runner:
    """Maps a function over tasks so that the numbers do not depend on where they run.

    Each task gets a random stream of its own, fixed by the seed, the ``label``, the number of
    earlier `map` calls and the task's position. So split work by the problem, never by the
    number of workers; tasks of 20 ms to a few seconds are best. Finished tasks of a long run are
    saved, and the same call resumes from them. Local workers are threads, which compiled kernels
    and NumPy keep busy; runners inside a task run serially.

    Use it as a context manager, which shows progress on a terminal and closes connections.

    Parameters
    ----------
    options
        A method's options, for their ``seed``, ``workers`` and ``scheduler``.
    shared
        What all tasks read, such as the model. It must not be changed, and must pickle.
    label
        What the progress bar calls the work. It also selects the random streams.
    """

    def __init__(self, options: Options, shared: Any, label: str) -> None:
        self.options = options
        self.shared = shared
        self.label = label
        self._calls = 0
        self._nested = _inside_task.get()
        self._run = functools.partial(_run, flags_wanted())
        self._task_seconds: float | None = None
        self._stack = contextlib.ExitStack()
        self._checkpoint = Checkpoint(shared, enabled=not self._nested)
        self._bar = self._stack.enter_context(ProgressBar(label))
        self._done = 0
        self._total = 0

    def __enter__(self) -> Runner:
        if not self._nested:
            # One BLAS thread keeps sums in one order, and leaves the cores to the tasks.
            self._stack.enter_context(one_blas_thread())
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:  # first, since closing a connection to a lost cluster may fail
            self._checkpoint.close(interrupted=error is not None)
        finally:
            self._stack.close()

    def map(self, work: Work, tasks: Iterable[Any]) -> list[Output]:
        """``work(shared, task, rng)`` for each task, in order.

        Parameters
        ----------
        work
            A module-level function that returns a dict of arrays, numbers or strings.
        tasks
            What differs between the calls, such as a number of toys. Each must pickle.
        """
        stream = (self.options.seed, zlib.crc32(self.label.encode()), self._calls)
        self._calls += 1
        jobs = [(task, (*stream, position)) for position, task in enumerate(tasks)]
        outputs = {i: self._checkpoint.find(work, job) for i, job in enumerate(jobs)}
        missing = [i for i, output in outputs.items() if output is None]
        self._total += len(missing)
        remote = self.options.scheduler is not None and not self._nested
        execute = self._on_cluster if remote else self._locally
        finished = execute(work, [jobs[i] for i in missing])
        with contextlib.closing(finished):  # type: ignore[type-var]
            for position, output in finished:
                outputs[missing[position]] = output
                self._checkpoint.record(work, jobs[missing[position]], output)
                self._done += 1
                if not self._nested:
                    self._bar.show(self._done, self._total)
        return [output for output in outputs.values() if output is not None]

    def _locally(self, work: Work, jobs: Sequence[_Job]) -> Iterator[tuple[int, Output]]:
        workers = 1 if self._nested else self.options.workers or cores()
        first = 0
        # Tasks run here, and are timed, until threads prove to be worth starting.
        while first < len(jobs):
            if workers > 1 and len(jobs) - first > 1 and self._threads_help():
                break
            began = time.perf_counter()
            output = self._run(work, self.shared, jobs[first])
            self._task_seconds = time.perf_counter() - began
            yield first, output
            first += 1
        if first < len(jobs):
            pool = ThreadPoolExecutor(workers)
            try:
                futures = {
                    pool.submit(self._run, work, self.shared, jobs[i]): i
                    for i in range(first, len(jobs))
                }
                for future in as_completed(futures):
                    yield futures.pop(future), future.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _threads_help(self) -> bool:
        return self.options.workers is not None or (self._task_seconds or 0) > _MIN_THREADED_SECONDS

    def _on_cluster(self, work: Work, jobs: Sequence[_Job]) -> Iterator[tuple[int, Output]]:
        return self._cluster.map(functools.partial(self._run, work), jobs)

    @functools.cached_property
    def _cluster(self) -> Cluster:
        from hepinfer.parallel.cluster import Cluster

        return self._stack.enter_context(Cluster(self.options.scheduler, self.shared))


def _run(flags: bool, work: Work, shared: Any, job: _Job) -> Output:
    task, stream = job
    token = _inside_task.set(True)
    try:
        with with_flags(flags):  # a worker words its messages for the caller's reader
            output = work(shared, task, np.random.default_rng(stream))
    finally:
        _inside_task.reset(token)
    return {name: np.asarray(value) for name, value in output.items()}


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
