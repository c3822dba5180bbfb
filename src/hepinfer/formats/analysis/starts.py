"""Start values of shape parameters, from the data."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.minimise import minimise
from hepinfer.formats.analysis.context import Context, ShapeChannel
from hepinfer.formats.analysis.sections import ParameterSection
from hepinfer.formats.analysis.trials import Trials
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.binned import BinnedShapes
from hepinfer.model.shapes.mixture import (
    Component,
    Mixture,
    Quantity,
    ShapeTerm,
    Spectrum,
    evaluate,
    names_in,
)
from hepinfer.model.shapes.unbinned import UnbinnedShapes
from hepinfer.model.specification import Factor, Normalisation, Specification, Variation
from hepinfer.model.term import Term
from hepinfer.numerics.arrays import Array

_PROBES = 9
_NEWTON_STEPS = 30
# A rough fit that takes longer is in a valley where it gains little, or against a wall.
_EVALUATIONS = 100


def started(
    channel: ShapeChannel,
    context: Context,
    components: tuple[Component, ...],
    parameters: Mapping[str, Parameter],
) -> tuple[ShapeTerm, list[Parameter]]:
    """The channel's term and parameters, after a rough fit of all that have no start value."""
    guess = _Guess(channel, context, components, parameters)
    if channel.blinded:
        guess.require_starts()
    starts = guess.values if channel.blinded else guess.from_data()
    doubted = [name for c in guess.smooth for name in c.shape_names if name in guess.given]
    if doubted and not channel.blinded:
        # A start that is far off leads to a poorer minimum, in which a false peak can hide.
        unaided = _Guess(channel, context, components, parameters, doubted)
        with contextlib.suppress(InputError):
            better = unaided.from_data()
            if unaided.loss() < guess.loss() - 0.05:
                guess = unaided
                starts = better
                context.better_starts |= {name: better[name] for name in doubted}
                context.note(
                    f"The starts of {', '.join(doubted)} led to a poorer fit, and were replaced."
                )
    for note in guess.notes:
        context.note(note)
    found = [
        replace(p, start=min(max(starts[name], p.low), p.high), fixed=name in guess.redundant)
        for name, p in parameters.items()
    ]
    spectrum = guess.spectrum(components)
    if channel.unbinned:
        return UnbinnedShapes(spectrum, channel.observed, channel.blinded), found
    return BinnedShapes(spectrum, spectrum.edges, channel.observed, channel.blinded), found


def rough_fit(
    channel: ShapeChannel,
    context: Context,
    components: tuple[Component, ...],
    parameters: Mapping[str, Parameter],
) -> tuple[dict[str, float], list[str]]:
    """The value of each parameter after the rough fit of `started`, and the names of the free."""
    guess = _Guess(channel, context, components, parameters)
    guess.from_data()
    return guess.values, guess.free


class _Guess:
    """The present value of each parameter of a channel, improved step by step.

    Attributes
    ----------
    free
        The shape parameters and factors that are neither fixed nor constrained.
    given
        Those of them whose start value is not set here; the others are ``open``.
    """

    def __init__(
        self,
        channel: ShapeChannel,
        context: Context,
        components: tuple[Component, ...],
        parameters: Mapping[str, Parameter],
        ignored: Collection[str] = (),
    ) -> None:
        self.channel = channel
        self.context = context
        self.components = components
        self.edges = np.array(channel.range) if channel.edges is None else channel.edges
        self.bins = self.edges
        self.counts = channel.observed
        if channel.unbinned:
            count = int(np.clip(4 * math.sqrt(len(channel.observed)), 40, 1000))
            bins = channel.windows.even_edges(count, channel.range) if channel.windows else count
            self.counts, self.bins = np.histogram(channel.observed, bins, channel.range)
        self.values: dict[str, float] = {}
        self.bounds: dict[str, tuple[float, float]] = {}
        self.free: list[str] = []
        self.given: list[str] = []
        self.redundant: list[str] = []
        self.notes: list[str] = []
        signals = {*context.pois, *context.search_over}
        self.peaks = [c for c in components if c.shape.peak or signals & {*c.shape_names}]
        self.smooth = tuple(c for c in components if c not in self.peaks)
        modifiers = [m for sample in channel.templates for m in sample.modifiers]
        modifiers += [m for component in components for m in component.modifiers]
        factors = {m.parameter for m in modifiers if isinstance(m, Factor)}
        pulls = {m.parameter for m in modifiers if isinstance(m, Normalisation | Variation)}
        for name in Mixture(self.spectrum(components)).names:
            settings = context.parameters.get(name, ParameterSection())
            if name in ignored and name not in factors:
                settings = settings.model_copy(update={"start": None})
            default = parameters.get(name, Parameter(name, float(name not in pulls)))
            default = replace(default, low=0.0) if name in factors else default
            self.values[name] = settings.start_or(default.start)
            self.bounds[name] = settings.range or (default.low, default.high)
            held = settings.fixed or settings.gaussian or settings.poisson
            if not held and (name in parameters or name in factors):
                self.free.append(name)
                self.given += [name] * (settings.start is not None or name in factors)

    @property
    def open(self) -> list[str]:
        return [name for name in self.free if name not in self.given]

    def spectrum(self, components: tuple[Component, ...]) -> Spectrum:
        """Some of the components, probed at the present values and across the search range."""
        moving = [
            name
            for name in self.context.search_over
            if name in self.free and np.isfinite(self.bounds[name]).all()
        ][:2]
        # Irrational steps keep the probes from all lying alike within their bins.
        steps = np.append(np.arange(_PROBES - 1) / (_PROBES - 2 + math.sqrt(0.5)), 1.0)
        grid = dict(zip(moving, np.meshgrid(*[steps] * len(moving)), strict=True))
        size = 1 + _PROBES ** len(moving) * bool(moving)
        probes = {name: np.full(size, value) for name, value in self.values.items()}
        for name, share in grid.items():
            probes[name][1:] = np.interp(share.ravel(), [0, 1], self.bounds[name])
        channel = self.channel
        formulas = self.context.formulas
        return Spectrum(
            channel.name,
            channel.label,
            self.edges,
            components,
            channel.templates,
            formulas,
            probes,
            tuple(moving),
            windows=channel.windows,
        )

    def term(self, components: tuple[Component, ...], rough: bool = False) -> BinnedShapes:
        spectrum = replace(self.spectrum(components), rough=rough)
        return BinnedShapes(spectrum, self.bins, self.counts)

    def point(self, term: Term) -> Array:
        return np.array([[self.values[name] for name in term.names]])

    def expected(self, components: tuple[Component, ...]) -> Array:
        """The events of the templates and these components in each bin."""
        if not (components or self.channel.templates):
            return np.zeros(len(self.counts))
        term = self.term(components)
        return term.rates(self.point(term))[0]

    def loss(self) -> float:
        term = self.term(self.components)
        return -float(term.log_likelihood(self.point(term), term.observed[None])[0])

    def model(self, term: Term, names: Collection[str]) -> Model:
        """A term at the present values, in which only the named parameters are free."""
        parameters = tuple(
            Parameter(name, self.values[name], *self.bounds[name])
            if name in names
            else Parameter(name, self.values[name], fixed=True)
            for name in term.names
        )
        return Model(Specification(parameters, terms=(term,)))

    def fit(self, components: tuple[Component, ...], names: Collection[str]) -> None:
        """Move the named parameters towards their best fit, but not onto a bound."""
        term = self.term(components)
        if set(names).isdisjoint(term.names):
            return
        model = self.model(term, names)
        if np.isfinite(model.log_likelihood(model.start)[0]):
            self._move(model, minimise(model, tolerance=1e-4, evaluations=_EVALUATIONS).x[0])

    def _move(self, model: Model, best: Array) -> None:
        on_bound = (best <= model.low) | (best >= model.high)
        best = np.where(on_bound, best + 0.01 * (model.start - best), best)
        if np.isfinite(model.log_likelihood(best)[0]):
            self.values.update(zip(model.names, best.tolist(), strict=True))

    def aim(self, quantity: Quantity, target: float, unset: list[str]) -> None:
        """Bring a quantity to ``target`` through the first of its parameters that is ``unset``."""
        names = names_in(quantity)
        name = next((name for name in names if name in unset), None)
        if name is None:
            return
        unset.remove(name)
        for _ in range(1 if isinstance(quantity, str) else _NEWTON_STEPS):
            value, slopes = self._evaluate(quantity)
            with np.errstate(all="ignore"):
                moved = self.values[name] + (target - value) / slopes[names.index(name)]
            if np.isfinite(moved).all():
                self.values[name] = np.clip(moved, *self.bounds[name]).item()

    def _evaluate(self, quantity: Quantity) -> tuple[Array, Sequence[Array]]:
        values = {name: np.full((1, 1), self.values[name]) for name in names_in(quantity)}
        return evaluate(quantity, values, 1)

    def value(self, quantity: Quantity) -> float:
        return float(self._evaluate(quantity)[0].item())

    def require_starts(self) -> None:
        """Without data, the file must say what the background looks like."""
        searched = {*self.context.pois, *self.context.search_over}
        if missing := [name for name in self.open if name not in searched]:
            raise InputError(
                f"The channel is blind, so no data can set {', '.join(missing)}. "
                "Give each a 'start' under 'parameters'."
            )

    def from_data(self) -> dict[str, float]:
        """Fit the smooth shapes, place each peak on the largest excess left, then fit all.

        Given start values move too, since integrals must be accurate where fits end. The start
        values that are returned have them put back.
        """
        given = {name: self.values[name] for name in self.given}
        peaks = self.peaks
        smooth = self.smooth
        unset = self.open
        for component in smooth:
            self.aim(component.size, max(self.counts.sum(), 1.0) / len(smooth), unset)
        placed = tuple(c for c in smooth if not c.shape.written)
        for component in sorted((c for c in smooth if c.shape.written), key=lambda c: c.signal):
            self.fit(placed, self.free)
            self._search(component, placed, unset)
            self._hold_redundant(component, smooth=True)
            placed = (*placed, component)
        tried = {name: self.values[name] for c in smooth for name in c.shape_names}
        # Peaks whose place is known go first, so that no other takes it.
        for peak in sorted(peaks, key=lambda c: bool({*c.shape_names[:1]} & {*unset})):
            self.fit(placed, self.free)
            expected = self.expected(placed)
            if peak.shape.peak:
                self._place(peak, expected, unset)
            elif peak.shape.written:
                self.aim(peak.size, max(self.counts.sum() - expected.sum(), 1.0), unset)
                self._search(peak, placed, unset)
                self._hold_redundant(peak, smooth=False)
            placed = (*placed, peak)
        # A shape that was fitted without the later ones may have bent to take their place.
        for component in placed[:-1]:
            if component.shape.written and not component.shape.linear:
                self._search(component, tuple(c for c in placed if c is not component), self.open)
        self._refuse_impossible(self.values)
        self.fit(self.components, self.free)
        try:
            self._refuse_impossible(self.values | given)
        except InputError:  # the fitted values of a formula do not go with the given ones
            given = tried | given
            self._refuse_impossible(self.values | given)
        return self.values | given

    def _search(
        self, component: Component, others: tuple[Component, ...], unset: list[str]
    ) -> None:
        """Find the ``unset`` parameters of a written shape, beside the ``others`` placed so far."""
        names = [name for name in component.shape_names if name in unset and name in self.free]
        if not names:
            return
        known = component.shape.units()
        slots = zip(component.arguments, component.shape.slots, strict=True)
        units = {argument: known.get(slot.name) for argument, slot in slots}
        expected = self.expected(others)
        term = self.term((*others, component), rough=True)
        model = self.model(term, self.free)
        trials = Trials(model, term, component, expected, {name: units.get(name) for name in names})
        self._move(model, trials.best())
        for name in names:
            unset.remove(name)

    def _scaling(self, component: Component) -> dict[str, float]:
        """If parameters can scale a formula, how many σ each is from 0; inf if it does so alone."""
        slots = [i for i, each in enumerate(component.arguments) if each in self.free]
        at = np.linspace(*self.channel.range, 102)[None, 1:-1]
        at = self.spectrum(()).allowed_near(at)
        # Nudged, since a value of 0 can make a parameter look like a scale.
        nudge = 1e-3 / max(1.0, np.abs(at).max()) ** 6
        arguments = [np.full((1, 1), 1.01 * self.value(a) or nudge) for a in component.arguments]
        with np.errstate(all="ignore"):
            value, slopes = component.shape.density(at, arguments, slots)
            heights = np.abs(value[0])
            usable = heights > 1e-100
            if not slots or usable.sum() <= 2 * len(slots):
                return {}
            relative = np.vstack(slopes)[:, usable].T / value[0, usable, None]
            relative /= np.abs(relative).max(axis=0, initial=1e-300)
        if not np.isfinite(relative).all() or not np.isfinite(heights).all():
            return {}
        weights = np.linalg.lstsq(relative, np.ones(len(relative)))[0]
        if np.abs(relative @ weights - 1).max() > 1e-9:
            return {}
        roots = np.sqrt(max(self.counts.sum(), 1.0) * heights[usable] / heights.sum())
        errors = np.linalg.norm(np.linalg.pinv(relative * roots[:, None]), axis=1)
        alone = (np.ptp(relative, axis=0) < 1e-9) & relative.any(axis=0)
        sigmas = np.where(alone, np.inf, np.abs(weights) / (errors + 1e-300))
        return {str(component.arguments[i]): z for i, z in zip(slots, sigmas, strict=True)}

    def _hold_redundant(self, component: Component, smooth: bool) -> None:
        """If a formula has a free scale beside its yield, fix one of the two."""
        sigmas = self._scaling(component)
        if not sigmas:
            return
        name = f"{self.channel.name}_{component.name}_yield"
        why = "carries its own scale"
        # To fix one coefficient of a sum also fixes its sign, which the data may not know.
        summed = smooth and max(sigmas.values()) < math.inf
        if summed and component.size == name and name in self.open:
            component.shape.normalised = True
            self.values[name] = 1.0
        else:
            if summed:
                self.fit((component,), self.free)
                sigmas = self._scaling(component) or sigmas
            name = max(sigmas, key=sigmas.__getitem__)
            why = "is scaled by its yield"
            if summed and sigmas[name] < 4:
                raise InputError(
                    f"The formula of {component.name!r} has a free scale beside its yield, and the "
                    "data leave the sign of every coefficient open. Remove the 'yield', fix one "
                    "coefficient, or use the shape bernstein."
                )
        self.free.remove(name)
        self.redundant.append(name)
        self.notes.append(f"{name!r} is fixed: the shape {component.name!r} {why}.")

    def _place(self, peak: Component, expected: Array, unset: list[str]) -> None:
        """Put a peak on the window of bins with the most significant excess."""
        mean, width = peak.arguments[:2]
        size = len(self.counts)
        lengths = np.unique(np.geomspace(1, max(1, size // 2), 16).astype(int))
        first = np.concatenate([np.arange(size + 1 - length) for length in lengths])
        last = first + np.repeat(lengths, size + 1 - lengths)
        low = self.bins[first]
        high = self.bins[last]
        spectrum = self.spectrum(())
        allowed = spectrum.widths(self.bins) > 0
        floor = self.counts[allowed].mean() if not expected.any() else 0.0
        level = expected + floor * allowed
        seen, known = (np.append(0.0, np.cumsum(c)) for c in (self.counts, level))
        n = seen[last] - seen[first]
        b = np.maximum(known[last] - known[first], 1e-9)
        score = np.sign(n - b) * (n * np.log(np.maximum(n, 1e-9) / b) - n + b)
        centres = (low + high) / 2
        movable = [name for name in names_in(mean) if name in unset]
        lowest, highest = self.bounds[movable[0]] if movable else (self.value(mean),) * 2
        slack = np.maximum((high - low) / 4, np.diff(self.bins)[first] / 2)
        score[(centres + slack < lowest) | (centres - slack > highest)] = -np.inf
        visible = spectrum.allowed_near(centres) == centres
        if np.isfinite(score[visible]).any():
            score[~visible] = -np.inf
        if not any(name in unset and name not in movable for name in names_in(width)):
            score[(last - first > 1) & (high - low > 5 * self.value(width))] = -np.inf
        best = int(np.argmax(np.nan_to_num(score, nan=-np.inf)))
        self.aim(mean, centres[best], unset)
        for slot, argument in zip(peak.shape.slots, peak.arguments, strict=True):
            if slot.name in ("sigma", "width"):
                self.aim(argument, (high[best] - low[best]) / 3, unset)
        excess = n[best] - b[best] + floor * allowed[first[best] : last[best]].sum()
        self.aim(peak.size, max(excess, math.sqrt(b[best]), 1.0), unset)

    def _refuse_impossible(self, values: Mapping[str, float]) -> None:
        term = self.term(self.components)
        x = np.array([[values[name] for name in term.names]])
        for name, rates in zip(term.regions[0].samples, term.yields(x)[0][0], strict=True):
            if not np.isfinite(rates).all():
                raise InputError(
                    f"Sample {name!r} has no finite, positive area at the start values. Check that "
                    "its widths are positive and that its formula holds in the whole range, or "
                    "give other start values under 'parameters'."
                )
        rates = term.rates(x)[0]
        bad = (rates < 0) | ((rates == 0) & (self.counts > 0))
        if bad.any():
            low, high = self.bins[bad.argmax() :][:2]
            raise InputError(
                f"At the start values the samples predict {rates[bad.argmax()]:g} events from "
                f"{low:g} to {high:g}, where the data has {self.counts[bad.argmax()]:g}. Add a "
                "background, narrow the range, or give other start values under 'parameters'."
            )
