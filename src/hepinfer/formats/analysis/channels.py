"""From a channel of the file to one of the specification."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.analysis import weights
from hepinfer.formats.analysis.document import Place
from hepinfer.formats.analysis.events import Events
from hepinfer.formats.analysis.mcstats import add_mc_statistics
from hepinfer.formats.analysis.parameters import Parameters
from hepinfer.formats.analysis.schema import ChannelSection, TemplateSample
from hepinfer.formats.analysis.sections import Source, SystematicSection
from hepinfer.formats.analysis.sources import Loader, PendingSum, in_channel
from hepinfer.formats.analysis.systematics import morphs, normalisation, varied_sources
from hepinfer.inputs.histogram import Histogram, are_counts
from hepinfer.inputs.matching import common_bins, in_bins_of, label_notes, labelled_like
from hepinfer.model.blind_windows import with_blind_windows
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import (
    BinFactors,
    Channel,
    Observable,
    Sample,
    ShapeChannel,
    ShapeSample,
    Variation,
)
from hepinfer.model.specification.templates import Modifier
from hepinfer.numerics.arrays import Array

if TYPE_CHECKING:
    from hepinfer.formats.analysis.vetoes import Vetoes

# The systematics of one sample by name, each with the place where it was written.
Systematics = Mapping[str, tuple[SystematicSection, Place]]


class ChannelBuilder:
    """Asks for a channel's histograms when made, and builds it once the loader has filled them."""

    def __init__(
        self,
        name: str,
        section: ChannelSection,
        systematics: Mapping[str, Systematics],
        loader: Loader,
        parameters: Parameters,
    ) -> None:
        self.name = name
        self.section = section
        self.systematics = systematics
        self.loader = loader
        self.parameters = parameters
        self.at = loader.document.at
        self.note = loader.context.note
        self.place: Place = ("channels", name)
        self.templates = {
            key: sample
            for key, sample in section.samples.items()
            if isinstance(sample, TemplateSample)
        }
        self.shapes: dict[str, Any] = {
            key: sample for key, sample in section.samples.items() if key not in self.templates
        }
        self._pending: dict[tuple[Any, ...], tuple[PendingSum, Place]] = {}
        self._histograms: dict[tuple[Any, ...], Histogram] = {}
        self._vetoed_bins: set[int] = set()
        self._has_weighted_bins = False
        edges = (section.bins.edges if section.bins else None) or []
        if section.variable and len(edges) == 3 and edges[0] in range(3, 101):
            self.note(f"Channel {name!r}: 'bins' is read as three edges, not as N, LO, HI.")
        self.unopened = section.blind is True
        self._ask_for_data()
        if section.blind and self.shapes:
            from hepinfer.formats.analysis.same_events import check_sources_apart

            check_sources_apart(section, self.place, loader)
        for key, sample in self.templates.items():
            self._ask_for_template(key, sample)
        for key, shape in self.shapes.items():
            for label, sources in shape.sources().items():
                place = (*self.place, "samples", key, "templates", str(label))
                self._ask((key, label), self._complete(sources), place)
        if self.shapes or section.unbinned:
            self._ask_for_tables()

    def _ask_for_tables(self) -> None:
        from hepinfer.formats.analysis.tabulated import Tables

        self._tables = Tables(self.section, self.loader)
        for key, shape in self.shapes.items():
            self._tables.ask(shape, (*self.place, "samples", key))

    def _complete(self, sources: Sequence[Source]) -> list[Source]:
        return [in_channel(source, self.section) for source in sources]

    def _ask(self, key: tuple[Any, ...], sources: list[Source], place: Place, **more: Any) -> None:
        self._pending[key] = self.loader.histogram(sources, self.section, place, **more), place

    def _ask_for_data(self) -> None:
        if self.unopened:
            return
        blind = self.section.blind_windows
        if blind and not self.shapes:
            raise InputError(
                "Only shapes reach from sidebands into a blind window. Give this channel "
                "'blind: true', and its sidebands a channel of their own."
            )
        if not self.section.data:
            raise InputError("Give this channel 'data', or 'blind: true' for expected results.")
        if not self.section.unbinned:
            sources = self._complete(self.section.data)
            self._ask((), sources, (*self.place, "data"), check=self._as_data, blind=blind)

    def _ask_for_template(self, key: str, sample: TemplateSample) -> None:
        nominal = self._complete(sample.source)
        self._ask((key,), nominal, (*self.place, "samples", key, "source"))
        for name, (section, place) in self.systematics[key].items():
            for direction, side in (("up", section.up), ("down", section.down)):
                if side.sources:
                    with self.at(*place, direction):
                        sources = varied_sources(nominal, side.sources)
                    self._ask((key, name, direction), sources, (*place, direction), nominal=nominal)

    def _as_data(self, part: Histogram) -> Histogram:
        """Refuse data whose errors show that it is not Poisson distributed."""
        values = part.values
        variances = part.variances
        # A bin that was set rather than filled has no variance, which says nothing of weights.
        unlike = (variances > 0) & ~np.isclose(variances, values, rtol=1e-4, atol=0)
        if unlike.any():
            at = unlike.argmax()
            if self.shapes and self.section.takes_weights:
                self._has_weighted_bins = True
                return part
            if self.section.weighted_data != "counts":
                raise InputError(
                    f"The data is weighted: bin {at} of {part.name} holds {values[at]:g} with "
                    f"variance {variances[at]:g}, so it is not a Poisson count. Give unweighted "
                    "data, or set 'weighted_data: counts' if it is pseudo-data from simulation."
                )
            self.note(f"Channel {self.name!r}: weighted data is treated as Poisson counts.")
        return replace(part, notes=tuple(note for note in part.notes if "Sumw2" not in note))

    def build(self) -> Channel | ShapeChannel:
        """The channel, once the loader has filled its histograms."""
        binning = self._collect()
        if self.shapes or self.section.unbinned:
            return self._shape_channel(binning)
        if len(self.section.intervals) > 1:
            raise InputError(
                "Only a channel of shapes takes a 'range' of several intervals. Give each "
                "interval a channel, or veto the events with a 'cut'."
            )
        samples = self._template_samples()
        assert binning is not None
        observed = self._counts(binning)
        label = self._label()
        return Channel(self.name, observed, samples, binning.edges, label, (), self.unopened)

    def _collect(self) -> Histogram | None:
        """Gather the histograms, and return one that has the bins they all share."""
        self._histograms = {
            key: self._pending[key][0].finish(parts) for key, parts in self._matched_parts().items()
        }
        histograms = list(self._histograms.values())
        if self.section.bins and not histograms:
            empty = Source(counts=np.zeros(len(self.section.bins.array) - 1))
            pending = self.loader.histogram([empty], self.section, self.place)
            histograms = [pending.finish(pending.parts())]
        if not histograms:
            return None
        binning = max(histograms, key=lambda h: (bool(h.labels), h.axes[0] is not None))
        for key, histogram in self._histograms.items():
            with self.at(*self._pending[key][1]):
                binning.check_bins(histogram)
        if binning.axes[0] is None and (self.section.range or self.section.rebin):
            raise InputError("'range' and 'rebin' need bin edges. Give the channel its 'bins'.")
        return binning

    def _matched_parts(self) -> dict[tuple[Any, ...], list[Histogram]]:
        """The parts of every sum, with labelled bins in one order and automatic ranges equal."""
        parts = {key: pending.parts() for key, (pending, _) in self._pending.items()}
        for key, varied in parts.items():
            if len(key) == 3:  # a sample, a systematic and a direction
                nominal = itertools.cycle(parts[key[:1]])
                parts[key] = list(map(labelled_like, varied, nominal))
        # The data comes last, so that blinding it does not change the order of the bins.
        every = [part for key in sorted(parts, key=lambda key: not key) for part in parts[key]]
        if not any(part.labels or part.buffer is not None for part in every):
            return parts
        bins = common_bins(every)
        for note in label_notes(every, bins):
            self.note(f"Channel {self.name!r}: {note}")
        for key, (_, place) in self._pending.items():
            with self.at(*place):
                parts[key] = [in_bins_of(part, bins) for part in parts[key]]
        return parts

    def _label(self) -> str:
        titles = (histogram.label for histogram in self._histograms.values())
        return self.section.label or self.section.variable or next(filter(None, titles), "")

    def _counts(self, binning: Histogram) -> Array:
        if self.unopened:
            return np.zeros_like(binning.values)
        data = self._histograms[()]
        if (data.values < 0).any():
            problem = f"Bin {data.values.argmin()} holds {data.values.min():g} events"
            raise self.loader.document.error(
                (*self.place, "data"), f"{problem}. Give the data before any subtraction."
            )
        if not (are_counts(data.values) or self._has_weighted_bins):
            self.note(f"Channel {self.name!r}: the data is not whole counts; taken as Asimov data.")
        chosen = {"flow", "bins", "intervals"} & self.section.model_fields_set
        if not chosen and (outside := data.underflow + data.overflow):
            self.note(
                f"Channel {self.name!r}: underflow and overflow ({outside:g} data events) are "
                "left out of data and simulation alike; 'flow: fold' includes them."
            )
        return data.values

    def _template_samples(self) -> tuple[Sample, ...]:
        samples = []
        for key, sample in self.templates.items():
            histogram = self._histograms[key,]
            if not histogram.values.any():
                self.note(f"Channel {self.name!r}: the sample {key!r} is empty.")
            modifiers = self._modifiers(key)
            if sample.bin_factor:
                with self.at(*self.place, "samples", key, "bin_factor"):
                    modifiers += (self._bin_factors(sample.bin_factor, len(histogram.values)),)
            uncertain = self.section.mc_statistics and sample.mc_statistics
            errors = np.sqrt(histogram.variances) if uncertain else None
            samples.append(Sample(key, histogram.values, modifiers, errors))
        samples, parameters, notes = add_mc_statistics(self.name, samples)
        if taken := [p.name for p in parameters if p.name in self.parameters.declared]:
            raise InputError(f"The parameter {taken[0]!r} exists already. Rename this channel.")
        self.parameters.add(parameters)
        for note in notes:
            self.note(note)
        return tuple(samples)

    def _bin_factors(self, name: str, size: int) -> BinFactors:
        names = [f"{name}[{index}]" for index in range(size)]
        known = self.parameters.declared
        if names[0] in known and (names[-1] not in known or f"{name}[{size}]" in known):
            raise InputError(f"{name!r} has another number of bins elsewhere. Give the same bins.")
        used = tuple(None if i in self._vetoed_bins else each for i, each in enumerate(names))
        self.parameters.add(Parameter(each, 1.0, 0.0) for each in used if each)
        return BinFactors(used)

    def _modifiers(self, key: str) -> tuple[Any, ...]:
        modifiers: list[Modifier] = []
        place: Place = (*self.place, "samples", key, "factor")
        with self.at(*place):
            modifiers += [
                self.parameters.factor(f, place) for f in self.section.samples[key].factor
            ]
        for name, (section, place) in self.systematics[key].items():
            with self.at(*place):
                self.parameters.systematic(name, section.group)
                modifiers += self._effect(key, name, section)
        return tuple(modifiers)

    def _effect(self, key: str, name: str, section: SystematicSection) -> Sequence[Modifier]:
        sides = [self._histograms.get((key, name, direction)) for direction in ("up", "down")]
        if section.up.ratio and section.up.ratio < 0.5:
            self.note(
                f"{name!r} goes up to {section.up.ratio:g} times the nominal yield. "
                f"For a change of that size, write {100 * section.up.ratio:g}%."
            )
        if key in self.shapes or (not any(sides) and section.morph == "split"):
            return [normalisation(name, section)]
        nominal = self._histograms[key,].values
        up, down = (side.values if side else None for side in sides)
        same = [np.array_equal(side.values, nominal) for side in sides if side]
        if nominal.any() and all(same) and not (section.up.ratio or section.down.ratio):
            self.note(f"Channel {self.name!r}: {name!r} does not change {key!r}.")
        try:
            modifiers = morphs(name, section, nominal, up, down)
        except InputError as error:
            raise InputError(f"Sample {key!r} of channel {self.name!r}: {error}") from None
        return [
            replace(m, up_errors=_errors(m.up, sides[0]), down_errors=_errors(m.down, sides[1]))
            if isinstance(m, Variation)
            else m
            for m in modifiers
        ]

    def _shape_channel(self, binning: Histogram | None) -> ShapeChannel:
        from hepinfer.formats.analysis.holes import find_gaps
        from hepinfer.formats.analysis.shapes import ShapeReader
        from hepinfer.formats.analysis.vetoes import Vetoes

        edges = binning.edges if binning else None
        if edges is None and (binning or not self.section.unbinned):
            raise InputError("Shapes need one variable with edges. Give the channel its 'bins'.")
        low, high = (
            (self.section.range or (-math.inf, math.inf)) if edges is None else edges[[0, -1]]
        )
        unbinned = self.section.unbinned or binning is None
        events = Events.none()
        if unbinned and self.section.data and not self.unopened:
            events = self._events(self.section.data, low, high, "data")
        bins = np.array([low, high]) if edges is None else edges
        vetoes = Vetoes(
            self.section, self.loader, bins, binned=bool(self.templates) or not unbinned
        )
        if vetoes.windows:
            self._apply(vetoes)
        templates = self._template_samples()
        observable = Observable(
            name="x",
            low=float(low),
            high=float(high),
            label=self._label(),
            edges=None if unbinned else edges,
            template_edges=edges if unbinned else None,
            windows=tuple(vetoes.windows.intervals) if vetoes.windows else (),
        )
        events = vetoes.events(events)
        observed = self._counts(binning) if binning and not unbinned else events.values
        modifiers = {key: self._modifiers(key) for key in self.shapes}
        histograms = {
            key: {label: self._histograms[key, label] for label in shape.sources()}
            for key, shape in self.shapes.items()
        }
        reader = ShapeReader(self.name, observable, self.parameters, self._tables.read(vetoes))
        shapes = reader.samples(self.shapes, modifiers, histograms, templates)
        channel = ShapeChannel(
            name=self.name,
            observables=(observable,),
            observed=observed[:, None] if unbinned else observed,
            shapes=tuple(self._with_simulation(shape, vetoes, low, high) for shape in shapes),
            samples=templates,
            blinded=self.unopened,
            place=self.loader.document.where(self.place),
        )
        if unbinned:
            channel = weights.with_weights(channel, events, self.section, self.loader.context)
        elif self._has_weighted_bins:
            channel = replace(channel, variances=self._variances(observed))
        elif self.unopened and weights.expects_weighted_bins(self.section):
            channel = replace(channel, variances=np.zeros_like(observed))
        weights.check_sweight_columns(channel, self.section, self.loader.context)
        channel = with_blind_windows(channel, self.section.blind_windows)
        if not self.section.data or self.unopened or self.section.sculpted:
            return channel
        sources = self._complete(self.section.data)
        return replace(channel, gaps=find_gaps(channel, sources, self.loader))

    def _variances(self, observed: Array) -> Array:
        """Σw² of weighted data. A bin that was set rather than filled counts as Poisson."""
        self.note(f"Channel {self.name!r}: the data is weighted, and its errors are taken as √Σw².")
        variances = self._histograms[()].variances
        return np.where(variances > 0, variances, observed)

    def _apply(self, vetoes: Vetoes) -> None:
        """Bring the data and the templates into the windows."""
        self.note(f"Channel {self.name!r}: only {vetoes.describe()} is fitted; the rest is vetoed.")
        for key, histogram in self._histograms.items():
            with self.at(*self._pending[key][1]):
                if key and key[0] in self.shapes:
                    vetoes.check_whole_peaks(self._complete(self.shapes[key[0]].sources()[key[1]]))
                    continue
                if len(key) < 2:  # the data or a nominal template
                    sources = self.templates[key[0]].source if key else self.section.data
                    vetoes.check_partial_bins(histogram, self._complete(sources or ()))
            self._histograms[key] = vetoes.emptied(histogram)
        self._vetoed_bins = set(np.flatnonzero(~vetoes.allowed_bins).tolist())

    def _events(self, sources: Sequence[Source], low: float, high: float, *key: str) -> Events:
        blind = self.section.blind_windows if key == ("data",) else ()
        events = self.loader.events(self._complete(sources), (*self.place, *key), blind)
        return events.take((events.values >= low) & (events.values < high))

    def _with_simulation(self, sample: ShapeSample, vetoes: Vetoes, *span: float) -> ShapeSample:
        section = self.shapes[sample.name]
        if not section.simulation:
            return sample
        low, high = span
        events = self._events(section.simulation, low, high, "samples", sample.name, "simulation")
        return replace(sample, simulation=weights.simulation_of(section, vetoes.events(events)))


def _errors(yields: Array, source: Histogram | None) -> Array | None:
    """The MC errors of a variation's ``yields``, which are a multiple of its ``source``."""
    if source is None or not source.values.any():
        return None
    return np.sqrt(source.variances) * np.abs(yields).sum() / np.abs(source.values).sum()
