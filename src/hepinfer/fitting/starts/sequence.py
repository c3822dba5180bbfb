"""The order of a rough fit: backgrounds first, then each peak, then everything together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.starts.excess import place_peak
from hepinfer.fitting.starts.redundancy import hold_redundant_scale
from hepinfer.fitting.starts.rough_fit import Components, RoughFit
from hepinfer.fitting.starts.sums import (
    order_parts,
    place_part,
    share_out,
    siblings,
    stagger_widths,
)
from hepinfer.fitting.starts.trials import Trials
from hepinfer.model.shapes.existence import SPIKE_EVENTS
from hepinfer.model.shapes.spectrum import Component
from hepinfer.model.specification import names_in

# In −ln L: rough fits that differ by less are equally good, and the file's order decides.
MIN_GAIN_OF_OTHER_LEADER = 0.05


def fit_in_stages(fit: RoughFit, late: Components = ()) -> dict[str, float]:
    """Bring a ``fit`` near its minimum, and return the start value of each parameter.

    Given starts move in the fit too, since integrals must be accurate where fits end. They are
    put back in what is returned. The ``late`` backgrounds are placed after the peaks.
    """
    given = {name: fit.values[name] for name in fit.given}
    placed = _place_backgrounds(fit, late)
    before_peaks = {name: fit.values[name] for c in fit.backgrounds for name in c.shape_names}
    first_values = dict(fit.values)
    placed = _place_peaks(fit, placed)
    for background in late:
        fit.improve(placed)
        _try_values(fit, background, placed, fit.unset)
        placed = (*placed, background)
    if late:
        # Without those backgrounds a tail may have moved out to where ln L has no slope.
        fit.values.update({name: first_values[name] for name in _tail_names(fit)})
    # A shape that was fitted without the later ones may have bent to take their place.
    for component in placed[:-1]:
        if _needs_trials(component) and not component.shape.linear:
            others = tuple(other for other in placed if other is not component)
            _try_values(fit, component, others, fit.guessed)
    _check_possible(fit, fit.values)
    fit.improve(fit.components)
    order_parts(fit)

    starts = fit.values | _widths_of_few_events(fit) | given
    try:
        _check_possible(fit, starts)
    except InputError:  # the fitted values of a formula do not go with the given ones
        starts = fit.values | before_peaks | given
        _check_possible(fit, starts)
    return starts


def _widths_of_few_events(fit: RoughFit) -> dict[str, float]:
    """A start of at least one bin for the width of each peak of a few single events.

    The rough fit cannot resolve less, and a spike is known by how far it has narrowed.
    """
    if not fit.channel.unbinned:
        return {}
    least = float(np.median(np.diff(fit.edges)))
    widths = [
        peak.arguments[1]
        for peak in fit.peaks
        if peak.shape.peak and fit.value(peak.size) < SPIKE_EVENTS
    ]
    return {
        name: max(fit.values[name], min(least, fit.bounds(name)[1]))
        for name in fit.guessed
        if name in widths
    }


def humps(fit: RoughFit) -> Components:
    """The backgrounds of a ``fit`` that could take the place of a peak, and leave theirs to others.

    Such are ``argus`` and ``gamma``, alone or smeared.
    """
    found = tuple(
        c
        for c in fit.backgrounds
        if not (c.shape.linear or _needs_trials(c)) and set(c.shape_names) & set(fit.guessed)
    )
    has_others = len(found) < len(fit.backgrounds) or bool(fit.channel.samples)
    return found if fit.peaks and has_others else ()


def _tail_names(fit: RoughFit) -> list[str]:
    """The free parameters of where the tails of peaks begin, and of how they fall."""
    return [
        name
        for peak in fit.peaks
        for slot, name in zip(peak.shape.slots, peak.arguments, strict=True)
        if slot.name.rpartition(".")[2].partition("_")[0] in ("alpha", "n")
        and isinstance(name, str)
        and name in fit.free
    ]


def _place_backgrounds(fit: RoughFit, late: Components) -> Components:
    """Share out the events, and find the parameters of each written background in turn."""
    for background in fit.backgrounds:
        events = max(fit.counts.sum(), 1.0) / len(fit.backgrounds)
        if siblings(fit, background, fit.components):
            parts = (background, *siblings(fit, background, fit.backgrounds))
            share_out(fit, dict.fromkeys(parts, events))
        else:
            fit.solve(background.size, events)
        stagger_widths(fit, background)
    placed = tuple(c for c in fit.backgrounds if not _needs_trials(c) and c not in late)
    written = [c for c in fit.backgrounds if _needs_trials(c)]
    for background in sorted(written, key=lambda component: component.signal):
        fit.improve(placed)
        _try_values(fit, background, placed, fit.unset)
        hold_redundant_scale(fit, background)
        placed = (*placed, background)
    return placed


def _place_peaks(fit: RoughFit, placed: Components) -> Components:
    """Put each peak on the excess that the samples ``placed`` before it leave."""

    def has_unknown_position(peak: Component) -> bool:
        return any(name in fit.unset for name in peak.shape_names[:1])

    # Peaks whose position is known go first, so that no other takes it.
    waiting = sorted(fit.peaks, key=has_unknown_position)
    while waiting:
        fit.improve(placed)
        peak = _leading(fit, _tied(fit, waiting), placed)
        _place(fit, peak, placed)
        waiting.remove(peak)
        placed = (*placed, peak)
    return placed


def _tied(fit: RoughFit, waiting: Sequence[Component]) -> Components:
    """The first of the ``waiting`` peaks, and those elsewhere whose position follows from its."""
    first = waiting[0]
    if not first.shape.peak or _needs_trials(first):
        return (first,)
    unknown = set(names_in(first.arguments[0])).intersection(fit.unset)
    tied = {first.arguments[0]: first}
    for peak in waiting:
        is_plain = peak.shape.peak and not _needs_trials(peak)
        if is_plain and unknown.intersection(names_in(peak.arguments[0])):
            tied.setdefault(peak.arguments[0], peak)
    return tuple(tied.values())


def _leading(fit: RoughFit, tied: Components, placed: Components) -> Component:
    """Which of some ``tied`` peaks gives the best fit if it takes the largest excess."""
    if len(tied) == 1:
        return tied[0]
    values = dict(fit.values)
    unset = list(fit.unset)
    losses = []
    for leader in tied:
        tried = placed
        for peak in (leader, *(other for other in tied if other is not leader)):
            _place(fit, peak, tried)
            tried = (*tried, peak)
        fit.improve(tried)
        losses.append(np.nan_to_num(fit.nll(tried), nan=np.inf))
        fit.values.update(values)
        fit.unset = list(unset)
    is_as_good = np.array(losses) <= min(losses) + MIN_GAIN_OF_OTHER_LEADER
    return tied[int(is_as_good.argmax())]


def _place(fit: RoughFit, peak: Component, placed: Components) -> None:
    expected = fit.expected(placed)
    if peak.shape.peak and siblings(fit, peak, fit.components):
        place_part(fit, peak, placed)
    elif peak.shape.peak:
        fit.solve(peak.size, place_peak(fit, peak, expected))
    elif _needs_trials(peak) or peak.shape.parts:
        fit.solve(peak.size, max(fit.counts.sum() - expected.sum(), 1.0))
    stagger_widths(fit, peak)
    if _needs_trials(peak) and (peak.shape.parts or not peak.shape.peak):
        _try_values(fit, peak, placed, fit.unset)
        hold_redundant_scale(fit, peak)


def _needs_trials(component: Component) -> bool:
    return component.shape.written or component.shape.rugged


def _try_values(fit: RoughFit, component: Component, others: Components, among: list[str]) -> None:
    """Find those parameters of a written shape that are ``among`` some, beside the ``others``."""
    names = [name for name in component.shape_names if name in among and name in fit.free]
    if not names:
        return
    slot_units = component.shape.units()
    slots = zip(component.arguments, component.shape.slots, strict=True)
    units = {argument: slot_units.get(slot.name) for argument, slot in slots}
    expected = fit.expected(others)
    term = fit.term((*others, component), rough=True)
    model = fit.model(term)
    trials = Trials(model, term, component, expected, {name: units.get(name) for name in names})
    fit.move(model, trials.best())
    fit.unset = [name for name in fit.unset if name not in names]


def _check_possible(fit: RoughFit, values: Mapping[str, float]) -> None:
    """Refuse ``values`` at which the data cannot occur, and say where."""
    term = fit.term(fit.components)
    x = fit.point(term, values)
    for name, rates in zip(term.regions[0].samples, term.yields(x)[0][0], strict=True):
        if not np.isfinite(rates).all():
            raise InputError(
                f"Sample {name!r} has no finite, positive area at the start values. Check that "
                "its widths are positive and that its formula holds in the whole range, or "
                "give other start values under 'parameters'."
            )
    rates = term.rates(x)[0]
    impossible = (rates < 0) | ((rates == 0) & (fit.counts > 0))
    if impossible.any():
        i = impossible.argmax()
        raise InputError(
            f"At the start values the samples predict {rates[i]:g} events from {fit.edges[i]:g} to "
            f"{fit.edges[i + 1]:g}, where the data has {fit.counts[i]:g}. Add a background, "
            "narrow the range, or give other start values under 'parameters'."
        )
