"""Runs toys in seeded batches, until an answer is precise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting.fine_bins import binned_twin
from hepinfer.model.model import Model
from hepinfer.numerics.arrays import Array
from hepinfer.numerics.stopping import INDEPENDENT_DRAWS, stopped_early
from hepinfer.parallel import Runner
from hepinfer.toys.cost import affordable
from hepinfer.toys.tail_sum import TailSum

if TYPE_CHECKING:
    from hepinfer.plugin.options import Options

Batch = dict[str, Array]
"""What some toys gave, by name. Each array has the toys on its first axis."""
Work = Callable[[Any, Any, int, np.random.Generator], Mapping[str, Any]]

# A batch takes about this long: enough to outweigh the Python around it, and short enough that a
# small round still spreads over the cores.
BATCH_SECONDS = 0.012
# Unbinned toys that are searched in bins share so much work that a smaller batch is no quicker.
MIN_BATCH_IN_BINS = 40
# Memory holds the outputs of this many batches at a time.
BATCHES_AT_ONCE = 64
# Unless told otherwise, a first round has enough toys for a usable error, and a run has a budget
# that bounds its time and memory.
FIRST_ROUND = 1000
BUDGET = 1_000_000  # 8 MB for each number that a toy gives
# Failed fits are kept with the best point found, until they are more than this number and share.
TOLERATED_FAILURES = 10
MAX_FAILED_SHARE = 0.1  # of all toys so far


def _batch_size(model: Model) -> int:
    least = MIN_BATCH_IN_BINS if binned_twin(model) else 4
    return affordable(model, BATCH_SECONDS, least, 4000)


class Toys:
    """Runs ``work(shared, task, size, rng)`` on batches of toys. Use it as a context manager.

    ``work`` is a module-level function that draws ``size`` toys from ``rng``, and returns a dict
    of what they gave, with the `fit_failures` of any fits. The batches depend on the problem and
    never on the workers, so a seed gives the same numbers on any cores or cluster.

    Parameters
    ----------
    options
        The backend's options, for the seed and the workers.
    shared
        What all batches read: the model, or anything that pickles if ``batch_size`` is given.
    label
        Names the progress bar, and sets these random numbers apart from others of the same seed.
    batch_size
        The most toys in a batch. By default it suits toys that are fitted once or twice each.

    Attributes
    ----------
    counts
        The numbers of ``toys``, ``retried_toys`` and ``failed_toys``, for a result's diagnostics.
    notes
        What a reader should know about failed fits and a spent budget, for a result's notes.
    """

    def __init__(
        self, options: Options, shared: Any, label: str, *, batch_size: int | None = None
    ) -> None:
        self.shared = shared
        self.batch_size = batch_size or _batch_size(shared)
        # An even number of batches suits two cores. Whoever gives a size gets as few as it allows,
        # since a batch may have a large cost of its own.
        self._pairs_batches = batch_size is None
        self.counts = {"toys": 0, "retried_toys": 0, "failed_toys": 0}
        self._budget_notes: list[str] = []
        self._runner = Runner(options, shared, label)

    def __enter__(self) -> Toys:
        self._runner.__enter__()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._runner.__exit__(error)

    def draw(self, work: Work, task: Any, size: int) -> Batch:
        """What a fixed number of toys give.

        Parameters
        ----------
        work, task
            The function of a batch, and its second argument.
        size
            The number of toys.
        """
        return joined(self._batches(_run_batch, work, task, size))

    def until_precise(
        self,
        work: Work,
        task: Any,
        error_ratio: Callable[[Batch], float],
        *,
        first: int = FIRST_ROUND,
        budget: float = BUDGET,
    ) -> Batch:
        """What toys give, from as many as any estimate needs. All are held in memory.

        Parameters
        ----------
        work, task
            The function of a batch, and its second argument.
        error_ratio
            Gives the estimate's error over its target, from all toys so far.
        first, budget
            The toys of the first round, and the most in all. If they are equal, that many are
            drawn whatever the error. Otherwise a spent budget is in the `notes`.
        """
        drawn = int(min(first, budget))
        sample = self.draw(work, task, drawn)
        ratio = error_ratio(sample)
        while size := INDEPENDENT_DRAWS.more_draws(drawn, ratio, budget):
            sample = joined([sample, self.draw(work, task, size)])
            drawn += size
            ratio = error_ratio(sample)
        if ratio > 1 and first != budget:
            self._budget_notes.append(stopped_early(drawn))
        return sample

    def p_value(
        self,
        work: Work,
        task: Any,
        precision: float,
        *,
        first: int = FIRST_ROUND,
        budget: float = BUDGET,
        pilot: TailSum | None = None,
        on_batch: Callable[[Batch], None] | None = None,
        next_task: Callable[[], Any] | None = None,
    ) -> TailSum:
        """A tail probability, from as many toys as it needs. Only their sums are held.

        Parameters
        ----------
        work, task
            The function of a batch, and its second argument. It returns ``in_tail``, and for
            weighted toys ``log_weight``, as `TailSum.of` takes them.
        precision
            The relative error to reach. `TailSum.notes` tells if it was not.
        first, budget
            The toys of the first round, and the most in all.
        pilot
            Toys of the same task that are already drawn. They take the place of the first round.
        on_batch
            Is given whatever else each batch returns.
        next_task
            Gives the task of each later round, if that depends on what ``on_batch`` has seen.
        """
        tail = pilot or TailSum()
        size = 0 if pilot else int(min(first, budget))
        while True:
            for batch in self._batches(_run_tail_batch, work, task, size):
                toys, *sums = batch.pop("tail_sum").tolist()
                tail += TailSum(int(toys), *sums)
                if on_batch:
                    on_batch(batch)
            error_ratio = math.inf if tail.empty else tail.relative_error / precision
            size = INDEPENDENT_DRAWS.more_draws(tail.toys, error_ratio, budget)
            if not size:
                return tail
            if next_task:
                task = next_task()

    def refuse_failures(self, tolerated: float) -> None:
        """Raise `NoAnswerError` if too many fits have failed. Every round checks for 10%.

        Parameters
        ----------
        tolerated
            The most toys that may have a failed fit.
        """
        if self.counts["failed_toys"] > tolerated:
            raise NoAnswerError(
                f"The fits of {self.counts['failed_toys']} of {self.counts['toys']} toys failed "
                "even when retried. Fix, bound or constrain the parameters that the data barely "
                "determine (--fix, --range), or use a simpler model."
            )

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know about failed fits and a spent budget."""
        notes = []
        if self.counts["failed_toys"]:
            notes.append(
                f"A fit failed even on retry in {self.counts['failed_toys']} of "
                f"{self.counts['toys']} toys. They are kept, with the best point found."
            )
        return (*notes, *self._budget_notes)

    def _batches(
        self, run: Callable[..., dict[str, Any]], work: Work, task: Any, size: int
    ) -> Iterator[Batch]:
        """The outputs of nearly equal batches that hold ``size`` toys in all."""
        count = math.ceil(size / self.batch_size)
        if self._pairs_batches and count % 2 and count < size:
            count += 1
        for first in range(0, count, BATCHES_AT_ONCE):
            positions = range(first, min(count, first + BATCHES_AT_ONCE))
            jobs = [(work, task, (size + position) // count) for position in positions]
            for output in self._runner.map(run, jobs):
                batch = dict(output)
                for name in self.counts:
                    self.counts[name] += int(batch.pop(name, 0))
                yield batch
        self.refuse_failures(max(TOLERATED_FAILURES, MAX_FAILED_SHARE * self.counts["toys"]))


def joined(batches: Iterable[Batch]) -> Batch:
    """Several batches as one.

    Parameters
    ----------
    batches
        One or more, with the same names. A single number counts as an array of one.
    """
    parts = list(batches)
    return {name: np.concatenate([np.atleast_1d(p[name]) for p in parts]) for name in parts[0]}


def _run_batch(shared: Any, job: tuple[Work, Any, int], rng: np.random.Generator) -> dict[str, Any]:
    work, task, size = job
    return {**work(shared, task, size, rng), "toys": size}


def _run_tail_batch(
    shared: Any, job: tuple[Work, Any, int], rng: np.random.Generator
) -> dict[str, Any]:
    """Sums the toys where they are drawn, so that little is sent back or checkpointed."""
    output = _run_batch(shared, job, rng)
    tail = TailSum.of(np.asarray(output.pop("in_tail")), output.pop("log_weight", 0.0))
    return {**output, "tail_sum": astuple(tail)}
