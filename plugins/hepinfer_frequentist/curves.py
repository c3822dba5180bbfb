"""CLs between and beyond the signals at which it was computed, for plots."""

from __future__ import annotations

import numpy as np

from hepinfer.numerics import Array
from hepinfer.results import ClsCurve

# The signals of a plotted curve.
CURVE_POINTS = 41


def cls_between(values: Array, places: Array, depths: Array, *, falling: bool) -> tuple[float, ...]:
    """CLs at ``values``, from −ln CLs at ``places``; it falls on in proportion past the last.

    If it is known to be ``falling``, a rise is noise and is levelled.

    Parameters
    ----------
    values
        The signals of the curve.
    places, depths
        The signals at which CLs was computed, and −ln CLs there.
    falling
        Whether the true curve never rises.
    """
    order = np.argsort(places)
    depths = np.clip(np.nan_to_num(depths[order], nan=np.inf), 0, 700)
    if falling:
        depths = np.maximum.accumulate(depths)
    beyond = np.maximum(1, values / places.max())
    return tuple(np.exp(-np.interp(values, places[order], depths) * beyond).tolist())


def envelope(first: ClsCurve, second: ClsCurve) -> ClsCurve:
    """The larger of two CLs at each signal, observed and in each band.

    Parameters
    ----------
    first, second
        The curves of two limits.
    """
    values = np.linspace(0, max(first.values[-1], second.values[-1]), CURVE_POINTS)
    resampled = []
    for curve in (first, second):
        rows = np.vstack([curve.observed, np.transpose(curve.expected)])
        depths = -np.log(np.maximum(rows, 1e-300))
        places = np.array(curve.values)
        resampled.append([cls_between(values, places, row, falling=False) for row in depths])
    observed, *bands = np.max(resampled, axis=0).tolist()
    return ClsCurve(
        values=tuple(values.tolist()),
        observed=tuple(observed),
        expected=tuple(zip(*bands, strict=True)),
    )
