"""Start values for the parameters of shapes, from a rough fit of each channel to its data."""

from hepinfer.fitting.starts.tuning import with_starts

__all__ = ["with_starts"]
