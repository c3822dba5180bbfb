"""One pass over one file that fills every histogram asked of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hepinfer.arrays import Array
from hepinfer.inputs.draw.program import Chain, Draw, Program, Selection
from hepinfer.inputs.draw.selecting import Selector
from hepinfer.inputs.ntuple import Ntuple
from hepinfer.inputs.tables.base import Share

NAN_VARIABLE = "a variable that is NaN, which goes to the overflow as in ROOT"


class Job(NamedTuple):
    """A histogram to fill, with the edges of each of the selection's variables."""

    selection: Selection
    axes: tuple[tuple[float, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Cells on each axis, with flow."""
        return tuple(len(edges) + 1 for edges in self.axes)


@dataclass
class Tally:
    """Each cell's sum of weights and of their squares, and counts of invalid arithmetic."""

    sums: Array
    invalid: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.sums + other.sums, self.invalid + other.invalid)


class Task(NamedTuple):
    """The jobs of one share of one file."""

    ntuple: Ntuple
    chain: Chain | None
    jobs: Sequence[Job]
    share: Share


def tally(task: Task, advance: Callable[[float], None] = lambda _: None) -> list[Tally]:
    """Run a task, telling ``advance`` what fraction of the file each block was."""
    tallies = [Tally(np.zeros((np.prod(job.shape), 2))) for job in task.jobs]
    # Equal edges become one array, by whose identity their bins are shared.
    bounds = {edges: np.array([-np.inf, *edges, np.inf]) for job in task.jobs for edges in job.axes}
    axes = [[bounds[edges] for edges in job.axes] for job in task.jobs]
    with task.ntuple.open() as table, np.errstate(all="ignore"):
        program = Program(table, task.chain)
        draws = [program.draw(job.selection) for job in task.jobs]
        order = _by_cut(draws)
        for block in Selector.over(program, task.share):
            for group in order:
                located: dict[Any, tuple[Array, int]] = {}
                for number in group:
                    _fill(block, draws[number], axes[number], tallies[number], located)
            advance(table.progress(block.chunk))
    return tallies


def _by_cut(draws: Sequence[Draw]) -> list[list[int]]:
    """Jobs that differ only in their weights, which find their bins once."""
    groups: dict[Any, list[int]] = {}
    for number, draw in enumerate(draws):
        groups.setdefault((draw.cut, draw.variables), []).append(number)
    return list(groups.values())


def _fill(
    block: Selector, draw: Draw, axes: list[Array], total: Tally, located: dict[Any, Any]
) -> None:
    from hepinfer.inputs.fill_kernel import accumulate, locate

    selected = block.select(draw)
    rows = selected.rows.view(np.uint64)
    key = tuple(map(id, (selected.rows, *axes)))
    if key not in located:
        cells, pairs = np.zeros(len(rows), np.uint32), zip(selected.variables, axes, strict=True)
        located[key] = cells, sum(locate(values, rows, bounds, cells) for values, bounds in pairs)
    cells, any_nan = located[key]
    accumulate(cells, rows, selected.weights, total.sums)
    if not np.isfinite(total.sums.sum()):
        block.check_weights(draw, selected)
    total.invalid.update(selected.invalid)
    if any_nan:
        nan = np.isnan([values[rows] for values in selected.variables]).any(axis=0)
        total.invalid += {NAN_VARIABLE: int(np.count_nonzero(selected.weights[rows[nan]]))}
