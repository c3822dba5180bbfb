"""The transform that gives a specification's shapes their start values and probes."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.starts.choices import Tuned, tune_each
from hepinfer.fitting.starts.rough_fit import RoughFit
from hepinfer.fitting.starts.sequence import fit_in_stages, humps
from hepinfer.model.building import shape_term
from hepinfer.model.checks import check
from hepinfer.model.parameters import Parameter
from hepinfer.model.shapes.building import components_of
from hepinfer.model.shapes.existence import undue_inflation
from hepinfer.model.sidebands import held_signal, holding
from hepinfer.model.specification import ShapeChannel, Specification, names_in
from hepinfer.model.specification.shapes import MAX_EVENTS_IN_GAP

# In −ln L: the user's starts are replaced only if a fit without them is better by this much.
MIN_GAIN_OVER_GIVEN_STARTS = 0.05
# In −ln L: rough fits of one minimum can differ by less, since they need not converge.
MIN_GAIN_OF_PEAKS_FIRST = 0.5


def with_shape_starts(spec: Specification) -> Specification:
    """``spec`` after a rough fit of each channel of shapes that has no probes yet.

    The fit sets every start that is only a guess, and holds a scale that a yield makes redundant.
    Channels are fitted apart, and a parameter that several share takes its start from the first.
    """
    check(spec)
    channels = {channel.name: channel for channel in spec.channels}
    changed: dict[str, Parameter] = {}
    notes = list(spec.notes)
    for channel in spec.shape_channels:
        if channel.probes is not None:
            continue
        try:
            tuned = tune_each(channel, spec, _tune)
            shape_term(tuned.channel, spec)  # it refuses shapes that cannot be integrated
        except InputError as error:
            place = channel.place or f"Channel {channel.name!r}"
            raise InputError(f"{place}: {error}") from None
        channels[channel.name] = tuned.channel
        changed = tuned.parameters | changed
        notes += tuned.notes
    return replace(
        spec,
        parameters=tuple(changed.get(parameter.name, parameter) for parameter in spec.parameters),
        channels=tuple(channels.values()),
        notes=tuple(dict.fromkeys(notes)),
    )


def _tune(channel: ShapeChannel, spec: Specification) -> Tuned:
    if len(channel.observables) > 1:
        from hepinfer.fitting.starts.multivariate import tune_jointly

        return Tuned(*tune_jointly(channel, spec, _tune))
    if channel.blinded and channel.blind_windows:
        return _tune_to_sidebands(channel, spec)
    if channel.blinded:
        fit = RoughFit(channel, spec)
        _require_starts(fit, fit.guessed, "The channel")
        return _outcome(fit, fit.values)
    slow_tails = _slow_tails(channel, spec)
    channel, spec = _counted_in_range(channel, spec, slow_tails)
    fit, starts = _best_rough_fit(channel, spec)
    _check_gaps(fit)
    tuned = _outcome(fit, starts)
    notes = [
        f"The yield of {name!r} in channel {channel.name!r} counts only the range: its fitted "
        "tail falls too slowly to be continued outside."
        for name in slow_tails
    ]
    return tuned._replace(notes=notes + tuned.notes)


def _tune_to_sidebands(channel: ShapeChannel, spec: Specification) -> Tuned:
    """Fit the backgrounds to the sidebands. The signal keeps the starts that the file gives it."""
    held = held_signal(spec)
    unfitted = RoughFit(channel, spec)
    _require_starts(unfitted, [name for name in unfitted.guessed if name in held], "The signal")
    tuned = _tune(replace(channel, blinded=False), holding(spec, held))
    assert tuned.channel.probes is not None
    fitted = tuned.channel.probes.values
    unfitted.values |= {name: float(fitted[name][0]) for name in fitted if name not in held}
    of_signal = _outcome(unfitted, unfitted.values).parameters
    parameters = {name: p for name, p in tuned.parameters.items() if name not in held}
    parameters |= {name: p for name, p in of_signal.items() if name in held}
    return Tuned(
        replace(tuned.channel, blinded=True, probes=unfitted.probes()), parameters, tuned.notes
    )


def _require_starts(fit: RoughFit, guessed: Collection[str], blind: str) -> None:
    """Without data, the file must say what the samples look like."""
    of_signal = {*fit.spec.pois, *fit.spec.search_over}
    missing = [name for name in guessed if name not in of_signal]
    if missing:
        raise InputError(
            f"{blind} is blind, so no data can set {', '.join(missing)}. "
            "Give each a 'start' under 'parameters'."
        )


def _best_rough_fit(
    channel: ShapeChannel, spec: Specification
) -> tuple[RoughFit, dict[str, float]]:
    """The fit and the starts that it gives, with the user's starts unless they mislead it.

    A background that starts far off leads to a poorer minimum, in which a false peak can hide.
    """
    fit, starts = _in_either_order(channel, spec)
    doubted = [name for c in fit.backgrounds for name in c.shape_names if name in fit.given]
    if not doubted:
        return fit, starts
    with contextlib.suppress(InputError):
        unaided, unaided_starts = _in_either_order(channel, spec, doubted)
        if unaided.nll() < fit.nll() - MIN_GAIN_OVER_GIVEN_STARTS:
            note = f"The starts of {', '.join(doubted)} led to a poorer fit, and were replaced."
            unaided.notes.insert(0, note)
            return unaided, unaided_starts
    return fit, starts


def _in_either_order(
    channel: ShapeChannel, spec: Specification, ignored_starts: Collection[str] = ()
) -> tuple[RoughFit, dict[str, float]]:
    """The better rough fit, with any `humps` placed before the peaks or after, and its starts."""
    fit = RoughFit(channel, spec, ignored_starts)
    has_humps = bool(humps(fit))
    starts = fit_in_stages(fit)
    if has_humps:
        other = RoughFit(channel, spec, ignored_starts)
        with contextlib.suppress(InputError):
            other_starts = fit_in_stages(other, late=humps(other))
            if other.nll() < fit.nll() - MIN_GAIN_OF_PEAKS_FIRST:
                return other, other_starts
    return fit, starts


def _outcome(fit: RoughFit, starts: Mapping[str, float]) -> Tuned:
    parameters = {
        name: replace(
            parameter,
            start=min(max(starts[name], parameter.low), parameter.high),
            fixed=parameter.fixed or name in fit.redundant,
            start_is_guess=False,
        )
        for name, parameter in fit.parameters.items()
        if name in fit.guessed or name in fit.redundant or parameter.range_is_default
    }
    shapes = tuple(
        replace(shape, normalisation="own") if shape.name in fit.self_scaled else shape
        for shape in fit.channel.shapes
    )
    return Tuned(replace(fit.channel, shapes=shapes, probes=fit.probes()), parameters, fit.notes)


def _slow_tails(channel: ShapeChannel, spec: Specification) -> list[str]:
    """The peaks whose fitted tails would put much of their yield outside the range."""
    undecided = {sample.name for sample in channel.shapes if sample.normalisation == "usual"}
    tailed = [
        component
        for component in components_of(channel, spec.formulas)
        if component.name in undecided
        and any(names_in(component.arguments[slot]) for slot in component.shape.tail_slots)
    ]
    if not tailed:
        return []
    fit, _ = _in_either_order(*_counted_in_range(channel, spec, [each.name for each in tailed]))
    values = {name: np.full((1, 1), value) for name, value in fit.values.items()}
    return [c.name for c in tailed if undue_inflation(c, fit.span, values, fit.free)]


def _counted_in_range(
    channel: ShapeChannel, spec: Specification, samples: Collection[str]
) -> tuple[ShapeChannel, Specification]:
    """Let the yields of some ``samples`` count only the range, where tails may be flatter."""
    if not samples:
        return channel, spec
    shapes = (replace(s, normalisation="range") if s.name in samples else s for s in channel.shapes)
    channel = replace(channel, shapes=tuple(shapes))
    lower_bounds = {
        component.arguments[slot]: component.shape.slots[slot].low
        for component in components_of(channel, spec.formulas)
        if component.name in samples
        for slot in component.shape.tail_slots
    }
    parameters = (
        replace(p, low=min(p.low, lower_bounds.get(p.name, p.low))) if p.range_is_default else p
        for p in spec.parameters
    )
    return channel, replace(spec, parameters=tuple(parameters))


def _check_gaps(fit: RoughFit) -> None:
    """Refuse a cut that has emptied a stretch in which the shapes expect many events."""
    for low, high in fit.channel.gaps:
        expected = fit.events_between(low, high)
        if expected > MAX_EVENTS_IN_GAP:
            raise InputError(
                f"The cut removes every event from {low:g} to {high:g}, where the shapes expect "
                f"{expected:.0f}, through columns that cannot be separated from the variable. "
                "Leave that stretch out with a 'range' or with a cut on the variable itself. If "
                "the shapes describe it, set 'sculpted: true'."
            )
