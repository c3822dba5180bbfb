"""Histograms from ntuples: every file is read once, whatever is asked of it."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hepinfer.errors import InputError
from hepinfer.expressions import quoted
from hepinfer.inputs.draw.program import Chain, Selection, chained
from hepinfer.inputs.draw.selecting import notes
from hepinfer.inputs.fill_cache import FillCache
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tally import FillJob, FillTally, tally
from hepinfer.model.specification.whole import MAX_BINS
from hepinfer.parallel.progress import ProgressBar
from hepinfer.parallel.runner import cores

# Beyond this many threads, the parts of the work that are Python set the pace.
MOST_WORKERS = 8
_FILES_PER_THREAD = 4  # with fewer, threads that take whole files would wait for the largest


@dataclass(frozen=True, eq=False)
class Request:
    """A histogram of ``variable``, weighted by ``(cut)*(weight)`` as in ``TTree::Draw``.

    A variation gives the ``nominal_weights`` and all ``nominal_expressions``; see `Selection`.
    Entries in the ``blind`` intervals of the variable reach neither the sums nor the cache.
    """

    ntuple: Ntuple
    variable: str
    edges: Any
    cut: str | None = None
    weight: str | None = None
    nominal_weights: tuple[str, ...] | None = None
    nominal_expressions: tuple[str, ...] = ()
    blind: tuple[tuple[float, float], ...] = ()

    @classmethod
    def total(cls, ntuple: Ntuple, weight: str | None, cut: str | None = None) -> Request:
        """A request whose one bin is the sum of weights, of which each entry has one.

        Parameters
        ----------
        ntuple
            The events.
        weight, cut
            Expressions whose product is summed.
        """
        return cls(ntuple, "0", (0.0, 1.0), cut, weight, nominal_weights=())

    @functools.cached_property
    def job(self) -> FillJob:
        """What decides the sums, checked, and equal for requests that can share them."""
        count = np.size(self.edges) - 1
        if count > MAX_BINS:
            raise InputError(f"{self.name}: has more than {MAX_BINS:,} bins. Use fewer.")
        checked: Any = Histogram.from_arrays(np.zeros(max(count, 1)), None, self.edges, self.name)
        # A variation that keeps the weight needs no check, and may share the nominal's job.
        varied = self.weight and self.weight not in (self.nominal_weights or ())
        nominal_weights = self.nominal_weights if varied else None
        kept = {self.variable, self.cut or self.variable} <= {*self.nominal_expressions}
        expressions = () if kept else self.nominal_expressions
        selection = Selection((self.variable,), self.cut, self.weight, nominal_weights, expressions)
        return FillJob(selection._replace(blind=self.blind), tuple(checked.edges.tolist()))

    @property
    def name(self) -> str:
        """The histogram as messages call it."""
        return f"{quoted(self.variable)} in {self.ntuple.name}"

    def histogram(self, total: FillTally) -> Histogram:
        """The histogram that this request asked for.

        Parameters
        ----------
        total
            Its sums over all files.
        """
        sums, squares = total.sums.T.copy()
        axes = (np.array(self.job.edges),)
        remarks = total.notes + notes(self.name, total.invalid)
        return Histogram(sums, squares, axes, self.name, self.variable, notes=remarks)


def fill(
    requests: Sequence[Request], *, cache: bool = True, workers: int | None = None
) -> list[Histogram]:
    """The histogram of each request, with flow, and with notes on any invalid arithmetic.

    Parameters
    ----------
    requests
        The histograms. Those of one file are filled in one pass.
    cache
        Whether to reuse and keep the sums on disk.
    workers
        The number of threads; by default the cores, up to `MOST_WORKERS`.
    """
    totals = tallies(requests, cache=cache, workers=workers)
    return [request.histogram(total) for request, total in zip(requests, totals, strict=True)]


def tallies(requests: Sequence[Request], *, cache: bool, workers: int | None) -> list[FillTally]:
    """The sums behind `fill`.

    Parameters
    ----------
    requests
        The histograms. Those of one file are filled in one pass.
    cache
        Whether to reuse and keep the sums on disk.
    workers
        The number of threads; by default the cores, up to `MOST_WORKERS`.
    """
    by_ntuple: dict[Any, list[Request]] = {}
    for request in requests:
        by_ntuple.setdefault(request.ntuple.key, []).append(request)
    files: dict[Any, _File] = {}
    files_of: dict[Any, list[_File]] = {}
    for key, group in by_ntuple.items():
        jobs = dict.fromkeys(request.job for request in group)
        ntuple = group[0].ntuple
        for part, chain in chained(ntuple, any(job.selection.needs_chain for job in jobs)):
            file = files.setdefault((part.key, chain), _File(part, chain, {}, {}))
            file.jobs.update(jobs)
            files_of.setdefault(key, []).append(file)
    _complete(list(files.values()), cache, workers or min(cores(), MOST_WORKERS))
    parts = ([file.done[r.job] for file in files_of[r.ntuple.key]] for r in requests)
    return [functools.reduce(operator.add, part) for part in parts]


class _File(NamedTuple):
    ntuple: Ntuple
    chain: Chain | None
    jobs: dict[FillJob, None]
    done: dict[FillJob, FillTally]


def _complete(files: list[_File], cache: bool, workers: int) -> None:
    """Find each file's tallies in the cache, or fill and store them."""
    # Threads take whole files if there are enough, and otherwise the chunks of each in turn.
    by_file = len(files) >= _FILES_PER_THREAD * workers
    across = workers if by_file else 1
    within = 1 if by_file else workers
    bar = ProgressBar("Filling histograms")
    lock = threading.Lock()
    over = threading.Event()
    done = np.zeros(len(files))

    def advance(number: int, fraction: float) -> None:
        if over.is_set():
            raise CancelledError  # An error or an interrupt elsewhere: stop this thread too.
        with lock:
            done[number] = min(1.0, done[number] + fraction)
            bar.show(done.sum(), len(files))

    def complete(number: int, file: _File) -> None:
        store = FillCache(file.ntuple, file.chain, enabled=cache)
        file.done.update(store.get(file.jobs))
        if jobs := [job for job in file.jobs if job not in file.done]:
            sums = tally(file.ntuple, file.chain, jobs, within, functools.partial(advance, number))
            fresh = dict(zip(jobs, sums, strict=True))
            store.put(fresh)
            file.done.update(fresh)
        advance(number, 1.0)

    with bar, ThreadPoolExecutor(across) as pool:
        try:
            if across > 1:
                list(pool.map(complete, range(len(files)), files))
            else:
                for number, file in enumerate(files):
                    complete(number, file)
        finally:
            over.set()
