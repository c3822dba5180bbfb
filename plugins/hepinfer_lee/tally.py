"""Means of random draws, made in batches until they are precise enough."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hepinfer.numerics.arrays import Array
from hepinfer.parallel import Runner, Work
from hepinfer_lee.options import ToyOptions

DEFAULT_PRECISION = 0.03
_FEWEST = 1000
_TASKS_AT_ONCE = 256


def summed(values: Array, **counts: Any) -> dict[str, Any]:
    """What a task returns of its draws' ``values``, with other things that it counted."""
    return {"toys": len(values), "sum": values.sum(), "squares": (values**2).sum(), **counts}


@dataclass
class Tally:
    """Running sums over the outputs of tasks. Of ``shortfall`` the largest is kept."""

    sums: Counter[str] = field(default_factory=Counter)
    shortfall: float = 0.0

    def add(self, output: dict[str, Any]) -> None:
        """Take in one task's output."""
        numbers = {name: value.item() for name, value in output.items()}
        self.shortfall = max(self.shortfall, numbers.pop("shortfall", 0.0))
        self.sums.update(numbers)

    @property
    def count(self) -> int:
        """The number of draws."""
        return self.sums["toys"]

    @property
    def mean(self) -> float:
        """Their mean."""
        return self.sums["sum"] / self.count

    @property
    def relative_error(self) -> float:
        """The standard error of the mean, as a share of it."""
        if not self.sums["sum"] > 0:
            return math.inf
        return math.sqrt(max(self.sums["squares"] / self.sums["sum"] ** 2 - 1 / self.count, 0.0))


def run(
    runner: Runner,
    work: Work,
    options: ToyOptions,
    *,
    batch: int,
    most: int,
    setting: Callable[[Tally], Any] = lambda tally: None,
) -> Tally:
    """Run tasks ``(draws, setting)`` until the precision is reached, or ``most`` draws are made."""
    tally = Tally()
    precision = options.precision or DEFAULT_PRECISION
    wanted = options.toys or min(_FEWEST, most)
    while tally.count < wanted:
        count = min(wanted - tally.count, batch * _TASKS_AT_ONCE)
        tasks = [(min(batch, count - done), setting(tally)) for done in range(0, count, batch)]
        for output in runner.map(work, tasks):
            tally.add(output)
        if not options.toys:
            ratio = (tally.relative_error / precision) ** 2
            # An error from few draws is itself rough, so the sample grows in stages.
            growth = 1.0 if ratio <= 1 else min(1.04 * ratio, 8.0)
            wanted = min(math.ceil(growth * tally.count), most)
    return tally
