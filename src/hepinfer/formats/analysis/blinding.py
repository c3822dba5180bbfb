"""Keeps the data inside a channel's blind windows from everything that would look at it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hepinfer.errors import InputError
from hepinfer.inputs.histogram import Histogram
from hepinfer.model.blind_windows import touched_bins
from hepinfer.model.specification.shapes import Interval


def without_windows(data: Histogram, windows: Sequence[Interval]) -> Histogram:
    """The ``data`` with nothing in the bins that lie in the ``windows``, wholly or in part."""
    if not windows:
        return data
    if data.edges is None:
        raise InputError("A blind window needs one variable with edges. Give the channel 'bins'.")
    kept = np.pad(~touched_bins(data.edges, windows), 1, constant_values=True)
    sums = np.where(kept, data.sums, 0.0)
    return replace(data, sums=sums, squares=np.where(kept, data.squares, 0.0), buffer=None)
