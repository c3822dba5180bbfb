"""Finds a free scale in a written shape, which its yield would make redundant, and holds one."""

from __future__ import annotations

import math

import numpy as np

from hepinfer.errors import InputError
from hepinfer.fitting.starts.rough_fit import RoughFit
from hepinfer.model.shapes.spectrum import Component
from hepinfer.model.specification.shapes import default_name

# To fix a coefficient also fixes its sign, so the data must put it this many σ from 0.
MIN_SIGNIFICANCE = 4.0
# A shape is compared with its derivatives at so many places, which exceeds twice any degree.
TEST_POINTS = 100
# Relative derivatives that agree this well are equal but for rounding.
ROUNDING = 1e-9
# Below this, a height has lost too many digits to divide by.
LEAST_HEIGHT = 1e-100


def hold_redundant_scale(fit: RoughFit, component: Component) -> None:
    """If a ``component`` of a ``fit`` has a free scale beside its yield, fix one of the two."""
    significances = _scaling_parameters(fit, component)
    if not significances:
        return
    # In p0*exp(-k*x) one parameter is the scale. In p0 + p1*x, several share it.
    is_shared = component in fit.backgrounds and max(significances.values()) < math.inf
    own_yield = default_name(fit.channel.name, component.name, "yield")
    if is_shared and component.size == own_yield and own_yield in fit.guessed:
        component.shape.normalised = True
        fit.self_scaled.append(component.name)
        fit.values[own_yield] = 1.0
        _hold(fit, own_yield, f"the shape {component.name!r} carries its own scale")
        return
    if is_shared:
        fit.improve((component,))
        significances = _scaling_parameters(fit, component) or significances
    surest = max(significances, key=significances.__getitem__)
    if is_shared and significances[surest] < MIN_SIGNIFICANCE:
        raise InputError(
            f"The formula of {component.name!r} has a free scale beside its yield, and the "
            "data leave the sign of every coefficient open. Remove the 'yield', fix one "
            "coefficient, or use the shape bernstein."
        )
    _hold(fit, surest, f"the shape {component.name!r} is scaled by its yield")


def _hold(fit: RoughFit, name: str, reason: str) -> None:
    fit.free.remove(name)
    fit.redundant.append(name)
    fit.notes.append(f"{name!r} is fixed: {reason}.")


def _scaling_parameters(fit: RoughFit, component: Component) -> dict[str, float]:
    """If free parameters can scale a shape, how many σ each is from 0; inf if it does so alone.

    They can if some combination of their logarithmic derivatives is 1 everywhere.
    """
    slots = [i for i, argument in enumerate(component.arguments) if argument in fit.free]
    at = fit.spectrum(()).allowed_near(np.linspace(*fit.span, TEST_POINTS + 2)[None, 1:-1])
    # A value of 0 can make a parameter look like a scale. The one put in its place is too small to
    # matter even as the coefficient of x⁶.
    nearly_zero = 1e-3 / max(1.0, np.abs(at).max()) ** 6
    arguments = [np.full((1, 1), 1.01 * fit.value(a) or nearly_zero) for a in component.arguments]
    with np.errstate(all="ignore"):
        density, slopes = component.shape.density(at, arguments, slots)
        heights = np.abs(density[0])
        usable = heights > LEAST_HEIGHT
        if not slots or usable.sum() <= 2 * len(slots):
            return {}
        log_slopes = np.vstack(slopes)[:, usable].T / density[0, usable, None]
        log_slopes /= np.abs(log_slopes).max(axis=0, initial=1e-300)
    if not (np.isfinite(log_slopes).all() and np.isfinite(heights).all()):
        return {}
    combination = np.linalg.lstsq(log_slopes, np.ones(len(log_slopes)))[0]
    if np.abs(log_slopes @ combination - 1).max() > ROUNDING:
        return {}

    events = max(fit.counts.sum(), 1.0) * heights[usable] / heights.sum()
    errors = np.linalg.norm(np.linalg.pinv(log_slopes * np.sqrt(events)[:, None]), axis=1)
    scales_alone = (np.ptp(log_slopes, axis=0) < ROUNDING) & log_slopes.any(axis=0)
    significances = np.where(scales_alone, np.inf, np.abs(combination) / (errors + 1e-300))
    return {str(component.arguments[i]): z for i, z in zip(slots, significances, strict=True)}
