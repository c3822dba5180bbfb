"""What a model holds, and which plugins are installed."""

from __future__ import annotations

from dataclasses import dataclass

from hepinfer.results.base import Result
from hepinfer.results.table import Table
from hepinfer.wording import for_reader, spelt


@dataclass(frozen=True, kw_only=True)
class ChannelOverview:
    """A channel's totals, with every parameter at its start. ``observed`` is none if blinded."""

    bins: int
    observed: float | None
    samples: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class ParameterOverview:
    """A parameter's start, range and constraint."""

    start: float
    low: float
    high: float
    fixed: bool
    constraint: str


@dataclass(frozen=True, kw_only=True)
class ModelOverview(Result):
    """The channels and parameters of a model. ``terms`` describes its other parts."""

    kind = "model"

    pois: tuple[str, ...]
    channels: dict[str, ChannelOverview]
    terms: tuple[str, ...]
    parameters: dict[str, ParameterOverview]

    def summary(self) -> str:
        free = sum(not parameter.fixed for parameter in self.parameters.values())
        bins = sum(channel.bins for channel in self.channels.values())
        parts = [f"Channels: {len(self.channels)}", f"bins: {bins}"] if self.channels else []
        parts += [*self.terms, f"free parameters: {free}"]
        return "; ".join([*parts, f"of interest: {', '.join(self.pois) or 'none'}."])

    def tables(self) -> list[Table]:
        channels = self.channels.items()
        totals = [
            (n, c.bins, "blinded" if c.observed is None else c.observed, sum(c.samples.values()))
            for n, c in channels
        ]
        samples = [
            (name, *sample) for name, channel in channels for sample in channel.samples.items()
        ]
        parameters = [
            (name, p.start, "fixed" if p.fixed else f"[{p.low:g}, {p.high:g}]", p.constraint)
            for name, p in sorted(
                self.parameters.items(), key=lambda item: bool(item[1].constraint)
            )
        ]
        tables = [
            Table("Channels", ("channel", "bins", "observed", "expected"), totals),
            Table("Samples", ("channel", "sample", "expected"), samples),
            Table("Parameters", ("parameter", "start", "range", "constraint"), parameters),
        ]
        return [table for table in tables if table.rows]


@dataclass(frozen=True, kw_only=True)
class Provided:
    """A method, prior, shape or format. ``options`` maps each of its options to its help."""

    question: str
    name: str
    plugin: str
    summary: str
    options: dict[str, str]
    citation: str

    def __post_init__(self) -> None:
        worded = {name: for_reader(text) for name, text in self.options.items()}
        object.__setattr__(self, "options", worded)


@dataclass(frozen=True, kw_only=True)
class Plugins(Result):
    """What the installed plugins provide, and why any failed to load."""

    kind = "plugins"

    backends: tuple[Provided, ...]
    failures: tuple[tuple[str, str], ...]

    def summary(self) -> str:
        count = len({provided.plugin for provided in self.backends})
        provided = f"{len(self.backends)} methods and extensions from {count} plugins"
        return f"{provided}; failures: {len(self.failures)}."

    def tables(self) -> list[Table]:
        tables = []
        if self.failures:
            tables.append(Table("Failed to load", ("plugin", "cause"), self.failures))
        for question in dict.fromkeys(provided.question for provided in self.backends):
            rows: list[tuple[str, ...]] = []
            for p in (p for p in self.backends if p.question == question):
                rows.append((p.name, p.plugin, p.summary))
                own = [spelt(name) for name in p.options if name not in _COMMON]
                if own:
                    rows.append(("", "", " ".join(own)))
            label = "name" if question in ("format", "prior", "shape") else "method"
            tables.append(
                Table(question, (label, "plugin", "summary and options"), rows, whole=True)
            )
        return tables


_COMMON = ("seed", "precision", "workers", "scheduler")
