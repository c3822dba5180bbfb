"""Start values for the parts of sums: shares of one yield, unequal widths, and a stable order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from hepinfer.fitting.starts.excess import WIDTHS, place_peak
from hepinfer.fitting.starts.rough_fit import Components, RoughFit
from hepinfer.model.shapes.graph import summands
from hepinfer.model.shapes.spectrum import Component
from hepinfer.model.specification import Density, names_in
from hepinfer.model.specification.shapes import Quantity

# Equal parts would stay equal in a fit. Each starts this many times as wide as the one before.
WIDTH_RATIO = 2.0
# A part that is split off another takes this share of its events.
SPLIT_SHARE = 0.35
# Gauss-Newton steps solve for a yield and its fractions well within this.
SOLVER_STEPS = 20
# Fractions start at least this far inside their bounds, where both parts still have a slope.
CLEARANCE = 0.01
# In −ln L: parts have traded places if it changes by no more than rounding.
SAME_FIT = 1e-6


def siblings(fit: RoughFit, component: Component, among: Components) -> Components:
    """The components ``among`` some of a ``fit`` that are parts of one sum with a ``component``."""
    for sample in fit.channel.shapes:
        names = {summand.name for summand in summands(sample)}
        if component.name in names and len(names) > 1:
            return tuple(other for other in among if other.name in names and other is not component)
    return ()


def share_out(fit: RoughFit, events: Mapping[Component, float]) -> None:
    """Bring the parts of a sum in a ``fit`` to these numbers of ``events``, as far as they can."""
    used = (name for component in events for name in names_in(component.size))
    names = [name for name in dict.fromkeys(used) if name in fit.guessed]
    fit.unset = [name for name in fit.unset if name not in names]
    low, high = np.reshape([fit.bounds(name) for name in names], (-1, 2)).T
    margin = np.where(np.isfinite(high - low), CLEARANCE * np.minimum(high - low, 1.0), 0.0)
    targets = np.array(list(events.values()))
    for _ in range(SOLVER_STEPS if names else 0):
        sizes = np.array([fit.value(component.size) for component in events])
        slopes = np.array([[fit.slope(c.size, name) for name in names] for c in events])
        if sizes.sum() < targets.sum() / 2:  # the yield first, or the fractions would overshoot
            slopes *= ~np.isfinite(high) | (high > 1)
        if not np.isfinite(slopes).all():
            return
        x = np.array([fit.values[name] for name in names])
        x = np.clip(x + np.linalg.lstsq(slopes, targets - sizes)[0], low + margin, high - margin)
        fit.values.update(zip(names, x.tolist(), strict=True))


def place_part(fit: RoughFit, peak: Component, placed: Components) -> None:
    """Place a ``peak`` that is a part of a sum, beside the components ``placed`` in a ``fit``.

    It is a wider copy of the part before it, or lies on another excess, whichever fits better.
    """
    earlier = siblings(fit, peak, placed)
    events = {other: fit.value(other.size) for other in earlier}
    core = next((other for other in reversed(earlier) if other.shape.peak), None)
    before = dict(fit.values)
    unset = list(fit.unset)
    outcomes = []
    if core is None or any(name in unset for name in names_in(peak.arguments[0])):
        excess = place_peak(fit, peak, fit.expected(placed))
        share_out(fit, events | {peak: excess})
        if core is None:
            return
        fit.improve((*placed, peak))
        outcomes.append((fit.nll((*placed, peak)), dict(fit.values)))
        fit.values.update(before)
        fit.unset = unset
    fit.solve(peak.arguments[0], fit.value(core.arguments[0]))
    for width in _widths(peak):
        fit.solve(width, WIDTH_RATIO * fit.value(core.arguments[1]))
    shares = {core: (1 - SPLIT_SHARE) * events[core], peak: SPLIT_SHARE * events[core]}
    share_out(fit, events | shares)
    fit.improve((*placed, peak))
    outcomes.append((fit.nll((*placed, peak)), dict(fit.values)))
    fit.values.update(min(outcomes, key=lambda each: np.nan_to_num(each[0], nan=np.inf))[1])


def _widths(component: Component) -> list[Quantity]:
    pairs = zip(component.shape.slots, component.arguments, strict=True)
    return [argument for slot, argument in pairs if slot.name in WIDTHS]


def stagger_widths(fit: RoughFit, component: Component) -> None:
    """Part the equal widths of the peaks inside one ``component`` of a ``fit``, narrowest first."""
    widths = (component.arguments[width] for _, width in component.shape.peak_slots)
    names = [str(each) for each in dict.fromkeys(widths) if each in fit.guessed]
    if len(names) > len({fit.values[name] for name in names}):
        for i, name in enumerate(names):
            value = fit.values[name] * WIDTH_RATIO ** (i - (len(names) - 1) / 2)
            fit.values[name] = float(np.clip(value, *fit.bounds(name)))


def order_parts(fit: RoughFit) -> None:
    """Sort the parts of sums that can trade places in a ``fit`` without changing it.

    Peaks that lie within a width of each other go from narrow to wide, and others from low to high.
    """
    for density in (each for sample in fit.channel.shapes for each in _sums(sample.density)):
        for i, j in itertools.combinations(range(len(density.parts)), 2):
            if _out_of_order(fit, density.parts[i], density.parts[j]):
                _try_trading(fit, density, i, j)


def _sums(density: Density) -> Iterator[Density]:
    if density.kind == "sum":
        yield density
    for part in density.parts:
        yield from _sums(part)


def _out_of_order(fit: RoughFit, first: Density, second: Density) -> bool:
    alike = first.kind == second.kind and first.arguments.keys() == second.arguments.keys()
    if not alike or first.parts or not first.arguments:
        return False
    own = [fit.value(first.arguments[key]) for key in first.arguments]
    other = [fit.value(second.arguments[key]) for key in first.arguments]
    keys = list(first.arguments)
    width = next((i for i, key in enumerate(keys) if key in WIDTHS), None)
    if width and abs(own[0] - other[0]) < max(own[width], other[width]):
        return own[width] > other[width]
    return own > other


def _try_trading(fit: RoughFit, density: Density, i: int, j: int) -> None:
    traded: dict[Quantity, float] = {}
    for key, own in density.parts[i].arguments.items():
        other = density.parts[j].arguments[key]
        if own != other:
            traded |= {own: fit.value(other), other: fit.value(own)}
    fractions = [density.arguments[f"fraction{k}"] for k in range(len(density.parts) - 1)]
    recursive = bool(density.settings.get("recursive"))
    weights: list[float] = []
    for fraction in fractions:
        weights.append(fit.value(fraction) * (1 - sum(weights) if recursive else 1.0))
    weights.append(1 - sum(weights))
    weights = [weights[{i: j, j: i}.get(k, k)] for k in range(len(weights))]
    for k, fraction in enumerate(fractions):
        left = 1 - sum(weights[:k]) if recursive else 1.0
        traded[fraction] = weights[k] / left if left > 0 else fit.value(fraction)
    changes = {
        str(name): value
        for name, value in traded.items()
        if name in fit.guessed and fit.bounds(str(name))[0] <= value <= fit.bounds(str(name))[1]
    }
    before = dict(fit.values)
    nll = fit.nll()
    fit.values.update(changes)
    if not abs(fit.nll() - nll) < SAME_FIT * max(1.0, abs(nll)):
        fit.values.update(before)
