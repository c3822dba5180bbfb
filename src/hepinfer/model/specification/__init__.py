"""The one description of a model that every file format is translated into.

It is plain data: nothing here evaluates a likelihood. `hepinfer.model.transforms` changes a
description, and `hepinfer.model.building` turns it into terms.
"""

from hepinfer.model.specification.shapes import (
    Density,
    Observable,
    ShapeChannel,
    ShapeSample,
    names_in,
)
from hepinfer.model.specification.templates import (
    BinFactors,
    BinShifts,
    Channel,
    Factor,
    Normalisation,
    Sample,
    Variation,
)
from hepinfer.model.specification.whole import JointConstraint, Specification

__all__ = [
    "BinFactors",
    "BinShifts",
    "Channel",
    "Density",
    "Factor",
    "JointConstraint",
    "Normalisation",
    "Observable",
    "Sample",
    "ShapeChannel",
    "ShapeSample",
    "Specification",
    "Variation",
    "names_in",
]
