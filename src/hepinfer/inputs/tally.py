"""One pass over one file that fills every histogram asked of it."""

from __future__ import annotations

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hepinfer.inputs.draw.program import Chain, Draw, Program, Selection
from hepinfer.inputs.draw.selecting import Selector
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tables.base import Chunk
from hepinfer.numerics.arrays import Array

NAN_VARIABLE = "a variable that is NaN, which goes to the overflow as in ROOT"
Output = TypeVar("Output")


class FillJob(NamedTuple):
    """A histogram of a selection's one variable."""

    selection: Selection
    edges: tuple[float, ...]


@dataclass
class FillTally:
    """Sums of weights and of their squares, a row a bin with flow; counts of invalid arithmetic.

    ``notes`` are those of the files. ``self_contained`` is false if a friend's file was read too.
    """

    sums: Array
    invalid: Counter[str] = field(default_factory=Counter)
    notes: tuple[str, ...] = ()
    self_contained: bool = True

    @classmethod
    def empty(cls, job: FillJob) -> FillTally:
        """The sums before any entry.

        Parameters
        ----------
        job
            The histogram, which gives the number of bins.
        """
        return cls(np.zeros((len(job.edges) + 1, 2)))

    def __add__(self, other: FillTally) -> FillTally:
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        self_contained = self.self_contained and other.self_contained
        return FillTally(
            self.sums + other.sums, self.invalid + other.invalid, notes, self_contained
        )


def _in_order(
    function: Callable[[Any], Output], items: Iterable[Any], workers: int
) -> Generator[Output]:
    """`map` on threads, which takes items no faster than it can start them."""
    if workers == 1:
        yield from map(function, items)
        return
    running: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def tally(
    ntuple: Ntuple,
    chain: Chain | None,
    jobs: Sequence[FillJob],
    workers: int,
    advance: Callable[[float], None],
) -> list[FillTally]:
    """Fill from one file, telling ``advance`` each further fraction of it that is done.

    Chunks are summed in their order, so the number of workers changes no digit.

    Parameters
    ----------
    ntuple
        The events of one file.
    chain
        Its place among the other files, if an expression needs that.
    jobs
        The histograms to fill.
    workers
        The number of threads.
    advance
        Called after each chunk.
    """
    # Freeing one large block makes glibc keep freed memory for reuse. Otherwise every block's
    # arrays are paged in afresh, which takes as long as the arithmetic on them.
    np.empty(31 * 2**20, np.uint8)
    totals = [FillTally.empty(job) for job in jobs]
    with ntuple.open(threads=workers > 1) as table:
        filler = _Filler(Program(table, chain), jobs)
        chunks = table.chunks(filler.program.leaves)
        with contextlib.closing(_in_order(filler.fill, chunks, workers)) as parts:
            for fraction, part in parts:
                totals = [total + more for total, more in zip(totals, part, strict=True)]
                advance(fraction)
    self_contained = not table.reads_other_files
    return [replace(total, notes=table.notes, self_contained=self_contained) for total in totals]


class _Filler:
    def __init__(self, program: Program, jobs: Sequence[FillJob]) -> None:
        self.program = program
        self.jobs = jobs
        self.draws = [program.draw(job.selection) for job in jobs]
        # Jobs that differ only in their weights find their bins once.
        groups: dict[tuple[Any, ...], list[int]] = {}
        for number, (job, draw) in enumerate(zip(jobs, self.draws, strict=True)):
            groups.setdefault((draw.cut, draw.variables, job.edges), []).append(number)
        self.groups = [
            (np.array([-np.inf, *edges, np.inf]), group) for (*_, edges), group in groups.items()
        ]

    def fill(self, read: Callable[[], Chunk]) -> tuple[float, list[FillTally]]:
        chunk = read()
        tallies = [FillTally.empty(job) for job in self.jobs]
        with np.errstate(all="ignore"):
            for block in Selector.over(self.program, chunk):
                for bounds, group in self.groups:
                    _fill(block, bounds, [(self.draws[i], tallies[i]) for i in group])
        return self.program.table.progress(chunk), tallies


def _fill(block: Selector, bounds: Array, group: list[tuple[Draw, FillTally]]) -> None:
    from hepinfer.inputs.fill_kernel import accumulate, locate

    rows = None
    for draw, total in group:
        selected = block.select(draw)
        (values,) = selected.variables
        # An array among the weights makes a loop, and so rows, of its own.
        if selected.rows is not rows:
            rows = selected.rows
            cells = np.empty(len(selected.rows), np.uint32)
            any_nan = locate(values, rows.view(np.uint64), bounds, cells)
        accumulate(cells, rows.view(np.uint64), selected.weights, total.sums)
        if not np.isfinite(total.sums.sum()):
            block.check_weights(draw, selected)
        total.invalid.update(selected.invalid)
        if any_nan:
            weights = selected.weights[rows[np.isnan(values[rows])]]
            total.invalid += {NAN_VARIABLE: int(np.count_nonzero(weights))}
