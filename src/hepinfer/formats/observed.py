"""Observed data in formats whose own tools accept any histogram as counts."""

from __future__ import annotations

import numpy as np

from hepinfer.inputs.histogram import Histogram


def weighted_data_notes(data: Histogram) -> list[str]:
    """A note if ``data`` has errors other than those of counts, as pseudo-data often does."""
    if np.allclose(data.variances, data.values, rtol=1e-3):
        return []
    return [
        f"{data.name} has errors unlike those of counts. As in ROOT and Combine, its contents are "
        "taken as Poisson counts, which is right for expected data but not for weighted events."
    ]
