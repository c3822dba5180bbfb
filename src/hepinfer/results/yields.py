"""Expected counts before and after the fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from hepinfer.results.base import Result
from hepinfer.results.table import Cell, Table, show, with_error


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Expected counts by bin and their ``sum``, with uncertainties from the parameters."""

    values: tuple[float, ...]
    errors: tuple[float, ...]
    sum: float
    sum_error: float


@dataclass(frozen=True, kw_only=True)
class Curve:
    """Events per unit of the variable in narrow bins, with the ``errors`` of their ``total``."""

    edges: tuple[float, ...]
    samples: dict[str, tuple[float, ...]]
    total: tuple[float, ...]
    errors: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Every sample of a channel and their ``total``, at one point of the parameters.

    The parts of a sum are ``samples`` called SAMPLE.PART, and ``sums`` has each such SAMPLE as a
    whole. A channel of shapes also has a ``curve``.
    """

    samples: dict[str, Counts]
    total: Counts
    sums: dict[str, Counts] = field(default_factory=dict)
    curve: Curve | None = None

    def rows(self) -> list[tuple[str, Counts]]:
        """The samples, each sum before its first part, and then the total."""
        found: dict[str, Counts] = {}
        for name, counts in self.samples.items():
            found |= {key: each for key, each in self.sums.items() if name.startswith(f"{key}.")}
            found[name] = counts
        return [*found.items(), ("total", self.total)]


@dataclass(frozen=True, kw_only=True)
class ChannelYields:
    """One channel, or its projection on one of several variables.

    Attributes
    ----------
    observed
        The data; ``None`` for a blinded channel, and NaN in a blind window.
    edges, label
        The bins, or ``None`` if they are unlabelled, and the title of their axis.
    signals
        The samples that the parameter of interest scales.
    vetoes, blind
        The intervals of the variable in which no events are counted, and those that are hidden.
    in_windows, in_sidebands
        The post-fit prediction with a bin for each ``blind`` window, and with one for all the rest.
    observed_errors
        √Σw² in each bin, if the data is weighted.
    channel
        The channel of shapes that this is a projection of, if any.
    """

    prefit: Stack
    postfit: Stack
    observed: tuple[float, ...] | None
    edges: tuple[float, ...] | None = None
    label: str = ""
    signals: tuple[str, ...] = ()
    vetoes: tuple[tuple[float, float], ...] = ()
    blind: tuple[tuple[float, float], ...] = ()
    in_windows: Stack | None = None
    in_sidebands: Stack | None = None
    observed_errors: tuple[float, ...] | None = None
    channel: str = ""

    def pulls(self, *, prefit: bool = False) -> tuple[float, ...]:
        """Each bin's distance from the model in σ of the data; NaN where it is blind or vetoed.

        Parameters
        ----------
        prefit
            Whether the model is taken at its start values, and not at the best fit.
        """
        import numpy as np

        from hepinfer.results.pulls import deviance_pulls, poisson_pulls, weighted_pulls

        expected = np.array((self.prefit if prefit else self.postfit).total.values)
        counts = np.array(self.observed or np.full(len(expected), np.nan), dtype=float)
        counts[(expected == 0) & (counts == 0)] = np.nan
        if self.observed_errors is not None:
            variances = np.square(self.observed_errors)
            return tuple(weighted_pulls(counts, variances, expected).tolist())
        is_whole = not np.nansum(np.abs(counts - np.rint(counts)))
        return tuple((poisson_pulls if is_whole else deviance_pulls)(counts, expected).tolist())


@dataclass(frozen=True, kw_only=True)
class Yields(Result):
    """The yields of every binned channel."""

    kind = "yields"

    channels: dict[str, ChannelYields]

    def distinct(self) -> dict[str, ChannelYields]:
        """Each channel once, since its projections on several variables hold the same events."""
        found: dict[str, ChannelYields] = {}
        for name, each in self.channels.items():
            found.setdefault(each.channel or name, each)
        return found

    def summary(self) -> str:
        channels = self.distinct().values()
        fitted = sum(channel.postfit.total.sum for channel in channels)
        noun = "channels" if len(channels) > 1 else "channel"
        text = f"The fit expects {show(fitted)} events in {len(channels)} {noun}"
        match [channel.in_windows.total for channel in channels if channel.in_windows]:
            case [hidden]:
                return f"{text}, with {with_error(hidden.sum, hidden.sum_error)} where it is blind."
        return f"{text}."

    def tables(self) -> list[Table]:
        return [_table(name, channel) for name, channel in self.distinct().items()]


def _table(name: str, channel: ChannelYields) -> Table:
    seen: Cell = "blinded"
    if channel.observed is not None:
        seen = sum(count for count in channel.observed if not math.isnan(count))
        if channel.observed_errors is not None:
            seen = with_error(seen, math.hypot(*(e for e in channel.observed_errors if e > 0)))
    stacks = {"pre-fit": channel.prefit, "post-fit": channel.postfit}
    data: list[Cell] = [seen, seen]
    if channel.in_windows and channel.in_sidebands:
        stacks |= {"in sidebands": channel.in_sidebands, "where blind": channel.in_windows}
        data = [None, None, seen, "blinded"]
    rows: list[tuple[Cell, ...]] = [
        (cells[0][0], *(with_error(counts.sum, counts.sum_error) for _, counts in cells))
        for cells in zip(*(stack.rows() for stack in stacks.values()), strict=True)
    ]
    return Table(f"Yields in {name}", ("sample", *stacks), [*rows, ("data", *data)])
