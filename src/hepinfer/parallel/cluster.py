"""Runs tasks on a Dask cluster, and only on workers that have the same code.

The scheduler unpickles every task. Tasks therefore travel as bytes, with a function that names
nothing of hepinfer until it runs, so that only the workers need the package.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from importlib import metadata
from pathlib import Path
from typing import Any

import hepinfer
from hepinfer.errors import ClusterError, InputError
from hepinfer.runtime.process_state import one_blas_thread

_SHARED_KEPT = 2  # unpickled inputs, such as models, that a worker keeps for its next tasks


class Cluster(contextlib.ExitStack):
    """A connection to a scheduler; a context manager.

    Parameters
    ----------
    scheduler
        An address, or a Dask client, which stays open.
    shared
        What all tasks read. It is sent once.
    """

    def __init__(self, scheduler: Any, shared: Any) -> None:
        super().__init__()
        try:
            import cloudpickle
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask. Install hepinfer[dask].") from None
        content = cloudpickle.dumps(shared)
        self._client = scheduler
        if isinstance(scheduler, str):
            try:
                client = distributed.Client(scheduler, set_as_default=False)
            except (OSError, ValueError) as error:
                raise ClusterError(
                    f"No Dask scheduler answers at {scheduler!r} ({error}). Check the address."
                ) from None
            self._client = self.enter_context(client)
        # As a task, not scattered data, it is made again if the worker that holds it dies.
        self._shared = self._client.submit(bytes, content, pure=False)

    def map(
        self, function: Callable[[Any, Any], Any], jobs: Sequence[Any]
    ) -> Iterator[tuple[int, Any]]:
        """Each job's position and ``function(shared, job)``, in the order that they finish.

        Parameters
        ----------
        function
            What the workers call. It must pickle.
        jobs
            Its second argument, for each call.
        """
        import cloudpickle
        import distributed

        task_function = _task_function()
        futures = {}
        try:
            for position, job in enumerate(jobs):
                call = cloudpickle.dumps((function, job))
                future = self._client.submit(task_function, self._shared, call, pure=False)
                futures[future] = position
            for future in distributed.as_completed(futures, loop=self._client.loop):
                objection, output = future.result()
                if objection:
                    raise ClusterError(
                        f"{objection}. Install the same hepinfer and plugins on all workers, and "
                        "restart them."
                    )
                yield futures.pop(future), output
        except (CancelledError, distributed.KilledWorker) as error:
            cause = " ".join(str(error).split())[:200]
            raise ClusterError(
                f"The Dask cluster lost a task ({cause}). Check its logs; the same command resumes."
            ) from None
        finally:
            if futures and self._client.status == "running":
                self._client.cancel(list(futures))


def _task_function() -> Callable[[bytes, bytes], tuple[str | None, Any]]:
    """The function that workers call. As a local one that uses no globals, it travels whole.

    Every task checks its worker, since workers may join or restart at any time.
    """
    wanted = installed_code()

    def hepinfer_task(shared: bytes, call: bytes) -> tuple[str | None, Any]:
        import distributed

        worker = f"The Dask worker {distributed.get_worker().address}"
        try:
            import hepinfer
        except ImportError as error:
            return f"{worker} cannot import hepinfer ({error})", None
        try:
            from hepinfer.parallel.cluster import difference, serve
        except ImportError:
            return f"{worker} has hepinfer {hepinfer.__version__}, not {wanted['hepinfer']}", None
        if found := difference(wanted):
            return f"{worker} has {found}", None
        try:
            return None, serve(shared, call)
        except ModuleNotFoundError as error:
            return f"{worker} lacks the module {error.name!r}", None

    return hepinfer_task


def difference(wanted: Mapping[str, str]) -> str | None:
    """How this process's code differs from the client's `installed_code`, if it does.

    Parameters
    ----------
    wanted
        The client's versions, by package.
    """
    for package, found in installed_code().items():
        if wanted.get(package, found) != found:
            return f"{package} {found}, not {wanted[package]}"
    return None


def serve(shared: bytes, call: bytes) -> Any:
    """Run one task on a worker.

    Parameters
    ----------
    shared
        The pickled input of all tasks.
    call
        The pickled function and job.
    """
    function, job = pickle.loads(call)
    with one_blas_thread():
        return function(_unpickled(shared), job)


@functools.lru_cache(_SHARED_KEPT)
def _unpickled(shared: bytes) -> Any:
    return pickle.loads(shared)


@functools.cache
def installed_code() -> dict[str, str]:
    """The version of hepinfer and of each plugin, with a digest of its source.

    The digest tells apart two checkouts or edited copies that have one version number.
    """
    versions = {"hepinfer": hepinfer.__version__}
    for entry in metadata.entry_points(group="hepinfer"):
        if entry.dist is not None:
            versions.setdefault(entry.module.partition(".")[0], entry.dist.version)
    return {name: f"{version} (source {_digest(name)})" for name, version in versions.items()}


def _digest(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None:
        return "missing"
    folders = spec.submodule_search_locations or ()
    # Only names that Python can import: editors and notebooks leave other copies around.
    sources = [
        path
        for folder in folders
        for path in sorted(Path(folder).rglob("*.py"))
        if all(part.isidentifier() for part in path.relative_to(folder).with_suffix("").parts)
    ]
    digest = hashlib.sha256()
    for path in sources or [Path(spec.origin or "")]:
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:8]
