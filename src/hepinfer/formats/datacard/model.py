"""From a parsed datacard and its histograms to a specification."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from hepinfer.errors import InputError
from hepinfer.formats.checks import check_formulas, check_parameters, weighted_data_notes
from hepinfer.formats.datacard.card import RateColumn, parse
from hepinfer.formats.datacard.definitions import Definitions
from hepinfer.formats.datacard.effects import Effect, Effects
from hepinfer.formats.datacard.joining import combination_notes, read_lines, wildcard_notes
from hepinfer.formats.datacard.nuisances import Nuisances
from hepinfer.formats.datacard.shapes import Shapes
from hepinfer.formats.datacard.statistics import add_statistics
from hepinfer.formats.selection import ChannelChoice
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.rootfile import RootFiles
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import (
    Channel,
    Factor,
    Normalisation,
    Sample,
    Specification,
    Variation,
)
from hepinfer.model.specification.templates import Modifier
from hepinfer.model.specification.whole import formula_order
from hepinfer.model.transforms import pruned
from hepinfer.runtime.validation import LARGEST

_FLOOR = 1e-9  # Combine's least content of a morphed bin
# How far a number in the card may be from its histogram's sum: room for rounding, and no more.
_OBSERVATION_TOLERANCE = 0.005  # relative
_RATE_TOLERANCE = 0.01  # relative, or in events for a rate below 1
_SIDEBAND_TOLERANCE = 0.05  # the same, between a rate and its gmN count times weight
_LEAST_YIELD_CHANGE = 1e-3  # as in Combine, a shape that changes the sum less gets no lnN
_MAX_SHAPE_STRENGTH = 100  # it is an exponent, so that more could overflow


def read(
    paths: Sequence[Path], mass: float | None, selection: ChannelChoice
) -> list[Specification]:
    """The model of each datacard, with the signal strength ``r``. ``mass`` replaces ``$MASS``.

    As after ``combineCards.py``, the cards share their parameters, formulas and the edits that
    name no channel, and channels are relabelled if two have one name.

    Parameters
    ----------
    paths
        The cards' files.
    mass
        The value of ``$MASS`` and ``MH``, if the user gave one.
    selection
        The channels to mask or blind.
    """
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A datacard is given twice, which would count its data twice. Remove one.")
    definitions = Definitions(mass)
    cards = [
        Nuisances(parse(path), definitions, place if len(paths) > 1 else None)
        for place, path in enumerate(paths)
    ]
    read_lines(cards)
    check_formulas(definitions.formulas, ", ".join(map(str, paths)))
    parameters = definitions.parameters()
    names = [name for card in cards for name in card.by_channel]
    clash = len(set(names)) < len(names)
    specs = []
    for number, card in enumerate(cards, 1):
        with RootFiles() as files:
            shapes = Shapes(card.card, mass, files, combined=len(cards) > 1)
            builder = _CardBuilder(card, parameters, shapes)
            specs.append(builder.build(selection, f"ch{number}" if clash else None))
    used = {name for spec in specs for name in spec.used_names()}
    shared_notes = [*definitions.notes, *wildcard_notes(cards)]
    for index, (card, spec) in enumerate(zip(cards, specs, strict=True)):
        measured = definitions.measured_in(card.card.path)
        idle = [
            f"{line.place}: {name!r} acts on no process."
            for name, line in measured.items()
            if name not in used and len(spec.channels) == len(card.by_channel)
        ]
        specs[index] = replace(
            pruned(spec, measured),
            notes=(*card.card.notes, *shared_notes, *spec.notes, *idle),
            combination_notes=tuple(combination_notes(card)) if len(cards) == 1 else (),
        )
    return specs


class _CardBuilder:
    def __init__(
        self, nuisances: Nuisances, parameters: Mapping[str, Parameter], shapes: Shapes
    ) -> None:
        self.card = nuisances.card
        self.nuisances = nuisances
        self.formulas = nuisances.definitions.formulas
        self.shapes = shapes
        self.parameters = dict(parameters)
        self.notes: list[str] = []

    def build(self, selection: ChannelChoice, prefix: str | None) -> Specification:
        names = list(self.card.observed)
        labels = [f"{prefix}_{n}" if len(names) > 1 else prefix for n in names] if prefix else names
        if prefix:
            self.notes.append(f"The channels of {self.card.path} are named {', '.join(labels)}.")
        channels = []
        for name, label in zip(names, labels, strict=True):
            # Either name hides a channel, so that relabelling never unblinds one.
            blind = selection.blind(name) | selection.blind(label)
            if not selection.masked(name) | selection.masked(label):
                channels.append(self._channel(name, label, blind))
        return Specification(
            tuple(self.parameters.values()),
            tuple(channels),
            pois=("r",),
            formulas=self.formulas,
            inputs=(str(self.card.path), *self.shapes.files.locations),
            notes=tuple(dict.fromkeys([*self.notes, *self.shapes.notes])),
        )

    def _channel(self, name: str, label: str, blind: bool) -> Channel:
        columns = self.nuisances.by_channel[name]
        data = self._placeholder(columns) if blind else self._data(name)
        built = [(effects.column, self._sample(effects, data)) for effects in columns]
        samples = {column: sample for column, sample in built if sample is not None}
        channel = Channel(
            label, data.values, tuple(samples.values()), data.edges, data.label, blinded=blind
        )
        statistics = self.nuisances.statistics.get(name)
        if statistics is None or not samples or not self.card.shapes:
            return channel
        # Combine floors every total, but its fits solve for the shift of a total within the floor.
        channel = replace(channel, floor_totals=True)
        if statistics.threshold < 0:
            return channel
        weights = [
            self._start_normalisation(sample)
            if statistics.include_signal or not column.signal
            else 0.0
            for column, sample in samples.items()
        ]
        if not all(abs(weight) <= LARGEST for weight in weights):
            raise InputError(
                f"{self.card.path}: a factor in bin {name!r} starts at no usable number. "
                "Check the start values of its rateParam lines."
            )
        channel, parameters = add_statistics(channel, weights, statistics.threshold)
        self.parameters |= {parameter.name: parameter for parameter in parameters}
        check_parameters(len(self.parameters), f"{self.card.path}, bin {name!r}")
        return channel

    def _placeholder(self, columns: list[Effects]) -> Histogram:
        """No events, in the bins of the first template."""
        column = next((c.column for c in columns if c.column.rate), columns[0].column)
        template = self.shapes.histogram(column.channel, column.process)
        return template.scaled(0.0) if template else Histogram.from_arrays([0.0])

    def _data(self, channel: str) -> Histogram:
        stated = self.card.observed[channel]
        data = self.shapes.histogram(channel, "data_obs")
        if data is None:
            if stated < 0:
                raise InputError(
                    f"{self.card.path}: bin {channel!r} has no observation. Give one or blind it."
                )
            return Histogram.from_arrays([stated])
        if stated != -1 and abs(data.values.sum() - stated) > _OBSERVATION_TOLERANCE * stated:
            raise InputError(
                f"{self.card.path}: bin {channel!r} observes {stated:g} events, but {data.name} "
                f"holds {data.values.sum():g}. Correct the card, or write -1 to accept that."
            )
        self.notes += weighted_data_notes(data)
        return data

    def _sample(self, effects: Effects, data: Histogram) -> Sample | None:
        column = effects.column
        sidebands = effects.entries("gmN")
        if column.rate == 0 and not sidebands:
            return None
        place = f"{self.card.path}: {column}"
        histogram = self.shapes.histogram(column.channel, column.process)
        counting = histogram is None
        if histogram is None:
            histogram = Histogram.from_arrays([column.rate or 1.0], name=place)
        data.check_bins(histogram)
        total = histogram.values.sum()
        rate = total if column.rate == -1 and not counting else column.rate
        if total == 0 and rate < _RATE_TOLERANCE and not histogram.values.any():
            return None
        if total <= 0:
            raise InputError(f"{place} has a yield of {total:g}. Give it a positive one, or 0.")
        if rate and abs(total - rate) > _RATE_TOLERANCE * max(1, rate):
            raise InputError(
                f"{place} has rate {rate:g}, but {histogram.name} holds {total:g}. "
                "Correct the card, or write -1 to take the histogram's."
            )
        statistics = None if counting else self.nuisances.statistics.get(column.channel)
        # With autoMCStats a template keeps its own sum; otherwise it is a density times the rate.
        wanted = total if statistics else rate
        if sidebands:
            weight, count = self._sideband(sidebands, column, rate)
            wanted = total / count if statistics and count else weight
        raw = statistics is not None and statistics.histogram_mode == 2
        modifiers, logarithmic = self._shape_modifiers(effects, histogram, wanted / total, raw)
        modifiers += [effect.log_normal for effect in effects.entries("ln")]
        modifiers += [*effects.factors, *(Factor(effect.name) for effect in sidebands)]
        if column.signal:
            modifiers.append(Factor("r"))
        self._note_repeats(effects)
        if statistics:
            self.notes += histogram.notes
        return Sample(
            column.process,
            histogram.values * (wanted / total),
            tuple(modifiers),
            errors=np.sqrt(histogram.variances) * (0.0 if counting else wanted / total),
            log_morph=logarithmic,
            floor=None if counting else _FLOOR * (1 if statistics else wanted),
            renormalise=not counting and (logarithmic or statistics is None),
        )

    def _sideband(
        self, entries: list[Effect], column: RateColumn, rate: float
    ) -> tuple[float, float]:
        """The weight and the count of a column's gmN line."""
        line = entries[-1].line
        weight = line.number(entries[-1].entry)
        count = line.number(line.words[2])
        if len(entries) > 1 or weight < 0:
            raise line.error("a process takes one gmN line, with a positive weight. Keep one.")
        if abs(weight * count - rate) > max(_SIDEBAND_TOLERANCE * max(rate, 1), weight):
            raise line.error(
                f"{count:g} × {weight:g} is not the rate {rate:g} of {column}. Make them agree."
            )
        return weight, count

    def _note_repeats(self, effects: Effects) -> None:
        uses = Counter([(effect.name, effect.kind) for effect in effects.entries()])
        uses.update((factor.parameter, "rateParam") for factor in effects.factors)
        self.notes += [
            f"{self.card.path}: several {kind} lines give {name!r} to one process. "
            "As in Combine, each of them acts."
            for (name, kind), count in uses.items()
            if count > 1
        ]

    def _shape_modifiers(
        self, effects: Effects, nominal: Histogram, scale: float, raw: bool
    ) -> tuple[list[Modifier], bool]:
        """Each shape line is a morph of normalised templates and a lnN of their sums."""
        modifiers: list[Modifier] = []
        column = effects.column
        variations = []
        algorithms = set()
        where = column.channel, column.process
        for effect in effects.entries("shape"):
            name = effect.name
            line = effect.line
            written = line.words[1]
            optional = written == "lnN" or written.endswith("?")
            up, down = (
                self.shapes.histogram(*where, effect.stored_as + side, optional=optional)
                for side in ("Up", "Down")
            )
            who = f"{name!r} for {column}"
            if up is None or down is None:
                if not optional or up is not down:
                    raise line.error(
                        f"{who} needs an Up and a Down histogram. Name them in `shapes`."
                    )
                modifiers.append(effect.log_normal)
                continue
            if written == "lnN":
                self.notes.append(
                    f"{line.place}: {name!r} is a shape in another card. As with combineCards.py, "
                    "this line is then a shape too wherever its card has the templates."
                )
            nominal.check_bins(up)
            nominal.check_bins(down)
            strength = line.number(effect.entry)
            ratios = np.array([up.values.sum(), down.values.sum()]) / nominal.values.sum()
            if (ratios.min() <= 0 and not raw) or not 0 < strength < _MAX_SHAPE_STRENGTH:
                raise line.error(
                    f"{who} has a sum or a strength that is not positive. Correct or drop it."
                )
            if raw:
                ratios = np.ones(2)
            elif np.abs(ratios - 1).max() > _LEAST_YIELD_CHANGE:
                high, low = (ratios**strength).tolist()
                modifiers.append(Normalisation(name, high, low, "exponent"))
            templates = (up.values * (scale / ratios[0]), down.values * (scale / ratios[1]))
            variations.append(Variation(name, *templates, scale=strength))
            algorithms.add(effect.kind.startswith("shapeN"))
            if len(algorithms) > 1:
                raise line.error(f"{who} mixes shape and shapeN on one process. Use one kind.")
        smoothing = min([1.0, *(variation.scale for variation in variations)])
        modifiers += [replace(variation, smoothing=smoothing) for variation in variations]
        return modifiers, True in algorithms

    def _start_normalisation(self, sample: Sample) -> float:
        factors = [m.parameter for m in sample.modifiers if isinstance(m, Factor)]
        return math.prod(self._starts.get(name, 1.0) for name in factors)

    @cached_property
    def _starts(self) -> dict[str, float]:
        starts = {name: parameter.start for name, parameter in self.parameters.items()}
        for name in formula_order(self.formulas):
            formula = self.formulas[name]
            if starts.keys() >= set(formula.names):
                starts[name] = float(formula({n: np.float64(starts[n]) for n in formula.names}))
        return starts
