"""From a channel with ``variables`` or ``conditional`` columns to one of the specification."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.analysis.channels import ChannelBuilder, Systematics
from hepinfer.formats.analysis.document import Place
from hepinfer.formats.analysis.events import Events
from hepinfer.formats.analysis.holes import find_gaps
from hepinfer.formats.analysis.joint_shapes import JointReader
from hepinfer.formats.analysis.parameters import Parameters
from hepinfer.formats.analysis.schema import ChannelSection
from hepinfer.formats.analysis.shape_schema import DensitySection
from hepinfer.formats.analysis.sources import Loader, in_channel
from hepinfer.formats.analysis.tabulated import Tables
from hepinfer.formats.analysis.vetoes import Vetoes
from hepinfer.formats.analysis.weights import check_sweight_columns, with_weights
from hepinfer.inputs.histogram import EDGE_TOLERANCE, Histogram
from hepinfer.model.specification import Channel, Observable, ShapeChannel
from hepinfer.numerics.arrays import Array

# Asimov data, cells and the check for negative densities are grids, which grow beyond this.
MAX_VARIABLES = 4
# ROOT's histograms have no more axes.
MAX_BINNED_VARIABLES = 3


class JointChannelBuilder(ChannelBuilder):
    """A `ChannelBuilder` for several observables. Each has its range and vetoes as if alone."""

    def __init__(
        self,
        name: str,
        section: ChannelSection,
        systematics: Mapping[str, Systematics],
        loader: Loader,
        parameters: Parameters,
    ) -> None:
        self.alone = _one_by_one(section)
        super().__init__(name, section, systematics, loader, parameters)

    def _ask_for_tables(self) -> None:
        self._tables_of = {name: Tables(each, self.loader) for name, each in self.alone.items()}
        for key, shape in self.shapes.items():
            self._ask_within(shape, (*self.place, "samples", key), next(iter(self.alone)))

    def _ask_within(self, section: DensitySection, place: Place, inherited: str) -> None:
        variable = str(section.arguments.get("variable", inherited))
        if section.shape in ("sum", "product"):
            for key, part in section.parts.items():
                self._ask_within(part, (*place, "parts", key), variable)
        elif variable in self._tables_of:  # any other is refused with its sample
            self._tables_of[variable].ask(section, place)

    def _label(self) -> str:
        labels = (each.label or each.variable or "" for each in self.alone.values())
        return self.section.label or " × ".join(labels)

    def _collect(self) -> Histogram | None:
        binning = super()._collect()
        axes = tuple(each.bins.array if each.bins else None for each in self.alone.values())
        if binning is None:
            if any(edges is None for edges in axes):
                return None
            empty = np.zeros([len(edges) + 1 for edges in axes if edges is not None])
            return Histogram(empty, empty, axes)
        if len(binning.axes) != len(axes):
            raise InputError(
                f"{binning.name} has {binning.describe_bins()}, but the channel has {len(axes)} "
                "variable(s). Give histograms with one axis for each, in the same order."
            )
        if not self.section.variables:
            return binning
        shape = [n if e is None else len(e) - 1 for n, e in zip(binning.shape, axes, strict=True)]
        asked = replace(Histogram.from_arrays(np.zeros(shape)), axes=axes, name="'variables'")
        binning.check_bins(asked)
        pairs = zip(axes, binning.axes, strict=True)
        return replace(binning, axes=tuple(own if e is None else e for e, own in pairs))

    def build(self) -> Channel | ShapeChannel:
        if not (self.shapes or self.section.unbinned) and any(
            each.intervals for each in self.alone.values()
        ):
            raise InputError("Templates alone take no 'range' in 'variables'. Give only 'bins'.")
        return super().build()

    def _shape_channel(self, binning: Histogram | None) -> ShapeChannel:
        section = self.section
        simulated = any(shape.simulation for shape in self.shapes.values())
        if simulated:
            raise InputError(
                "'simulation' needs a channel with one 'variable' and no 'conditional' columns. "
                "Remove it, or fit one variable."
            )
        if self._has_weighted_bins:
            raise InputError(
                "Weighted data in 'variables' must be single events. Give an ntuple or a table, "
                "and 'unbinned: true'."
            )
        binned = bool(self.templates) or not section.unbinned
        if binned and (binning is None or any(edges is None for edges in binning.axes)):
            raise InputError("Give each variable its 'bins', or the channel 'unbinned: true'.")
        axes = binning.axes if binning else (None,) * len(self.alone)
        pairs = zip(self.alone, axes, strict=True)
        found = [self._observable(name, edges, binned) for name, edges in pairs]
        observables = [observable for observable, _ in found]
        if binned:
            self._empty_vetoed_cells([vetoes for _, vetoes in found])
        events = Events.none()
        if binning and not section.unbinned:
            observed = self._counts(binning)
        else:
            events = self._rows([vetoes for _, vetoes in found])
            observed = events.values
            columns = observed.T[len(observables) :]
            observables += map(_conditional, section.conditional, columns)
        templates = self._template_samples()
        modifiers = {key: self._modifiers(key) for key in self.shapes}
        tables = {}
        for observable, vetoes in found:
            tables.update(self._tables_of[observable.name].read(vetoes))
        reader = JointReader(self.name, observables, self.parameters, tables)
        shapes = reader.samples(self.shapes, modifiers, {key: {} for key in self.shapes}, templates)
        channel = ShapeChannel(
            name=self.name,
            observables=tuple(observables),
            observed=observed,
            shapes=shapes,
            samples=templates,
            blinded=bool(section.blind),
            place=self.loader.document.where(self.place),
        )
        if section.unbinned:
            channel = with_weights(channel, events, section, self.loader.context)
        check_sweight_columns(channel, section, self.loader.context)
        return self._with_gaps(channel)

    def _observable(
        self, name: str, edges: Array | None, binned: bool
    ) -> tuple[Observable, Vetoes]:
        section = self.alone[name]
        if edges is None and section.bins:
            edges = section.bins.array
        if edges is None or (section.range and not binned):
            edges = np.array(section.range or (-np.inf, np.inf))
        if not np.isfinite(edges).all():
            raise InputError(f"The variable {name!r} needs a finite 'range: [low, high]'.")
        slack = EDGE_TOLERANCE * np.diff(edges).min()
        ends = section.range if self.section.variables else None
        if ends and np.abs(edges[[0, -1]] - ends).max() > slack:
            raise InputError(
                f"The 'range' of {name!r} differs from its bins, which reach from {edges[0]:g} to "
                f"{edges[-1]:g}. Give the histograms in their final bins."
            )
        vetoes = Vetoes(section, self.loader, edges, binned=binned)
        if vetoes.windows:
            self.note(f"Channel {self.name!r}: only {vetoes.describe()} of {name!r} is fitted.")
        observable = Observable(
            name=name,
            low=float(edges[0]),
            high=float(edges[-1]),
            label=section.label or section.variable or name,
            edges=None if self.section.unbinned else edges,
            template_edges=edges if self.section.unbinned and binned else None,
            windows=tuple(vetoes.windows.intervals) if vetoes.windows else (),
        )
        return observable, vetoes

    def _empty_vetoed_cells(self, axes: list[Vetoes]) -> None:
        allowed = []
        for name, vetoes in zip(self.alone, axes, strict=True):
            windows = vetoes.windows or vetoes.asked
            if len(windows.split(vetoes.edges)) > len(vetoes.edges):
                raise InputError(
                    f"The cut allows {vetoes.describe()} of {name!r}, which ends inside a bin. Put "
                    "bin edges on the ends of the cut."
                )
            allowed.append(windows.contain_bins(vetoes.edges))
        cells = functools.reduce(np.multiply.outer, allowed)
        kept = np.pad(cells, 1, constant_values=True)
        for key, each in self._histograms.items():
            self._histograms[key] = replace(
                each, sums=each.sums * kept, squares=each.squares * kept
            )
        self._vetoed_bins = set(np.flatnonzero(~cells).tolist())

    def _rows(self, axes: list[Vetoes]) -> Events:
        """The variables and conditional columns of the events that are in all the windows."""
        texts = [each.variable or name for name, each in self.alone.items()]
        texts += self.section.conditional
        if self.section.blind or not self.section.data:
            return replace(Events.none(), values=np.zeros((0, len(texts))))
        sources = self._complete(self.section.data)
        events = self.loader.events(sources, (*self.place, "data"), variables=texts)
        kept = np.ones(len(events.values), dtype=bool)
        for values, vetoes in zip(events.values.T, axes, strict=False):
            kept &= (values >= vetoes.span[0]) & (values < vetoes.span[1])
            if vetoes.windows:  # an event on the upper end of a cut is moved inside
                moved = vetoes.windows.nearest(values)
                kept &= vetoes.asked.nearest(values) == values
                kept &= np.abs(moved - values) <= vetoes.sliver
                values[:] = moved
        return events if kept.all() else events.take(kept)

    def _with_gaps(self, channel: ShapeChannel) -> ShapeChannel:
        if not self.section.data or self.section.blind or self.section.sculpted:
            return channel
        observables = list(channel.observables)
        extent = [len(each.edges) - 1 for each in observables if each.edges is not None]
        for i, section in enumerate(self.alone.values()):
            if channel.unbinned:
                observed = channel.observed[:, i : i + 1]
            else:
                cells = np.moveaxis(channel.observed.reshape(extent), i, 0)
                observed = cells.reshape(extent[i], -1).sum(axis=1)
            along = replace(channel, observables=(observables[i],), observed=observed)
            sources = [in_channel(source, section) for source in self.section.data]
            observables[i] = replace(observables[i], gaps=find_gaps(along, sources, self.loader))
        gaps = observables[0].gaps if len(observables) == 1 else ()
        return replace(channel, observables=tuple(observables), gaps=gaps)


def _conditional(name: str, column: Array) -> Observable:
    ends = np.array([column.min(), column.max()] if len(column) else [0.0, 1.0])
    return Observable(name, ends[0], ends[1], name, template_edges=ends, conditional=True)


def _one_by_one(section: ChannelSection) -> dict[str, ChannelSection]:
    """For each variable, the channel as if it had no other."""
    given = {"variable", "bins", "intervals", "rebin"} & section.model_fields_set
    if section.variables and (given or any(source.variable for source in section.data or ())):
        key = min(given, default="variable").replace("intervals", "range")
        raise InputError(f"With 'variables', each has its own {key!r} or none. Remove this one.")
    if section.conditional and not section.unbinned:
        raise InputError("'conditional' columns belong to single events. Add 'unbinned: true'.")
    if section.blind and (section.conditional or section.blind is not True):
        raise InputError(
            "A channel of several observables is blind as a whole or not at all, and then has no "
            "'conditional' columns. Describe each as one of its 'variables', with 'blind: true'."
        )
    most = MAX_VARIABLES if section.unbinned else MAX_BINNED_VARIABLES
    if len(section.variables) > most:
        raise InputError(f"The channel has more than {most} variables. Use fewer.")
    alone = {
        name: section.model_copy(
            update={**dict(each), "variable": each.variable or name, "variables": {}}
        )
        for name, each in section.variables.items()
    }
    alone = alone or {"x": section}
    if not all(each.variable for each in alone.values()):
        raise InputError("Give the channel the 'variable' that its shapes describe.")
    names = [*alone, *section.conditional]
    texts = [*(each.variable for each in alone.values()), *section.conditional]
    for name, text in zip(names, texts, strict=True):
        if not name.isidentifier() or name == "pi":
            raise InputError(f"Formulas cannot call a column {name!r}. Give it a plain name.")
        if names.count(name) > 1 or texts.count(text) > 1:
            raise InputError(f"{name!r} is a variable or conditional column twice. Keep one.")
    return alone
