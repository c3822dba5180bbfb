"""The factors of a likelihood: all that is needed to write one, or to ask what one can do."""

from hepinfer.model.term.base import Term, differentiate
from hepinfer.model.term.binned import BinnedTerm, Region, distinct_regions
from hepinfer.model.term.declarations import LinearGaussian, SingleEvents

__all__ = [
    "BinnedTerm",
    "LinearGaussian",
    "Region",
    "SingleEvents",
    "Term",
    "differentiate",
    "distinct_regions",
]
