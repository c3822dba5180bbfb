"""Histograms from ntuples: every file is read once, whatever is asked of it."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from hepinfer.inputs.tables.base import Share
from hepinfer.inputs.tally import Job, Tally, Task, tally

MAX_CELLS = 10**7


@dataclass(frozen=True, eq=False)
class Request:
    """A histogram of ``variable``, weighted by ``(cut)*(weight)`` as in ``TTree::Draw``.

    For several dimensions, ``variable`` is a tuple and ``edges`` holds those of each.
    """

    ntuple: Ntuple
    variable: str | tuple[str, ...]
    edges: Any
    cut: str | None = None
    weight: str | None = None

    @classmethod
    def total(cls, ntuple: Ntuple, weight: str | None, cut: str | None = None) -> Request:
        """A request whose one bin is the sum of weights."""
        return cls(ntuple, "0", (0.0, 1.0), cut, weight)

    @functools.cached_property
    def job(self) -> Job:
        single = isinstance(self.variable, str)
        variables = (str(self.variable),) if single else tuple(self.variable)
        axes = [np.asarray(edges, float) for edges in ([self.edges] if single else self.edges)]
        if math.prod(edges.size for edges in axes) > MAX_CELLS:
            raise InputError(f"{self.name}: has more than {MAX_CELLS:,} bins. Use fewer.")
        for edges in axes:
            Histogram.from_arrays(np.zeros(max(edges.size - 1, 1)), None, edges, self.name)
        selection = Selection(variables, self.cut, self.weight)
        return Job(selection, tuple(tuple(edges.tolist()) for edges in axes))

    @property
    def label(self) -> str:
        return self.variable if isinstance(self.variable, str) else ", ".join(self.variable)

    @property
    def name(self) -> str:
        return f"{quoted(self.label)} in {self.ntuple.name}"

    def histogram(self, total: Tally) -> Histogram:
        sums, squares = (column.reshape(self.job.shape).copy() for column in total.sums.T)
        axes = tuple(np.array(edges) for edges in self.job.axes)
        remarks = notes(self.name, total.invalid)
        return Histogram(sums, squares, axes, self.name, self.label, notes=remarks)


def fill(
    requests: Sequence[Request], *, cache: bool = True, workers: int | None = None
) -> list[Histogram]:
    """The histogram of each request, with flow, and with notes on any invalid arithmetic."""
    totals = tallies(requests, cache=cache, workers=workers)
    return [request.histogram(total) for request, total in zip(requests, totals, strict=True)]


def tallies(requests: Sequence[Request], *, cache: bool, workers: int | None) -> list[Tally]:
    """The sums behind `fill`."""
    by_ntuple: dict[Any, list[Request]] = {}
    for request in requests:
        by_ntuple.setdefault(request.ntuple.key, []).append(request)
    files: dict[Any, _File] = {}
    files_of: dict[Any, list[_File]] = {}
    for key, group in by_ntuple.items():
        jobs, ntuple = dict.fromkeys(request.job for request in group), group[0].ntuple
        for part, chain in chained(ntuple, any(job.selection.needs_chain for job in jobs)):
            file = files.setdefault((part.key, chain), _File(part, chain, {}, {}))
            file.jobs.update(jobs)
            files_of.setdefault(key, []).append(file)
    _complete(list(files.values()), cache, workers)
    return [
        _sum(file.done[request.job] for file in files_of[request.ntuple.key])
        for request in requests
    ]


class _File(NamedTuple):
    ntuple: Ntuple
    chain: Chain | None
    jobs: dict[Job, None]
    done: dict[Job, Tally]


def _sum(parts: Iterable[Tally]) -> Tally:
    return functools.reduce(operator.add, parts)


def _complete(files: list[_File], cache: bool, workers: int | None) -> None:
    """Find each file's tallies in the cache, or fill and store them."""
    pending = []
    for file in files:
        store = FillCache(file.ntuple, file.chain, enabled=cache)
        file.done.update(store.get(file.jobs))
        if jobs := [job for job in file.jobs if job not in file.done]:
            pending.append((file, store, jobs))
    with _progress(len(pending)) as advance:
        for number, (file, store, jobs) in enumerate(pending):
            results = tally(Task(file.ntuple, file.chain, jobs, Share()), advance)
            fresh = dict(zip(jobs, results, strict=True))
            store.put(fresh)
            file.done.update(fresh)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[float], None]]:
    yield lambda _: None
