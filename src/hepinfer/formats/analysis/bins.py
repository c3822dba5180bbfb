"""The bins of a channel, or of a density that is a histogram."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from hepinfer.formats.analysis.sections import Number, Range, Section
from hepinfer.model.specification.whole import MAX_BINS
from hepinfer.numerics.arrays import Array


class BinsSection(Section):
    """Equal bins in a range, or a list of edges."""

    count: Annotated[int, Field(ge=1, le=MAX_BINS)] | None = None
    range: Range | None = None
    edges: Annotated[list[Number], Field(min_length=2, max_length=MAX_BINS + 1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_edges(cls, given: Any) -> Any:
        if isinstance(given, list | tuple | np.ndarray):
            return {"edges": given}
        return given if isinstance(given, Mapping | cls) else {}  # refused below, with the forms

    @model_validator(mode="after")
    def _complete(self) -> Self:
        equal = self.count and self.range and np.isfinite(self.range[1] - self.range[0])
        if (self.count or self.range) if self.edges else not equal:
            raise ValueError("should be {count: N, range: [low, high]} or a list of edges")
        # The edges of equal bins are not made before all channels' bins have been counted.
        if self.edges and not (np.diff(self.edges) > 0).all():
            raise ValueError("should be increasing edges, or {count: N, range: [low, high]}")
        return self

    @property
    def array(self) -> Array:
        """The edges."""
        if self.range and self.count:
            return np.linspace(*self.range, self.count + 1)
        return np.array(self.edges)
