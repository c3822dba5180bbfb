"""The transform that takes start values from the data, where a file gives none."""

from __future__ import annotations

from hepinfer.model.specification import Specification


def with_starts(spec: Specification) -> Specification:
    """``spec`` after a rough fit of each channel of shapes and each regression that has had none.

    Only starts that are guesses change. Templates need no such fit, and load no code for one.
    """
    if any(shape.simulation for channel in spec.shape_channels for shape in channel.shapes):
        from hepinfer.fitting.starts.simulation import with_simulated_shapes

        spec = with_simulated_shapes(spec)
    if any(channel.probes is None for channel in spec.shape_channels):
        from hepinfer.fitting.starts.shapes import with_shape_starts

        spec = with_shape_starts(spec)
    if not all(regression.started for regression in spec.regressions):
        from hepinfer.fitting.starts.regression import with_regression_starts

        spec = with_regression_starts(spec)
    return spec
