"""Toy experiments: drawn in seeded batches, weighted, fitted, and summed until precise."""

from hepinfer.toys.batches import Batch, Toys, joined
from hepinfer.toys.cost import affordable, fit_cost
from hepinfer.toys.fits import FIT_TOLERANCE, fit_failures, likelihood_ratios
from hepinfer.toys.proposal import Proposal
from hepinfer.toys.tail_sum import TailSum, at_least, tie_floor

__all__ = [
    "FIT_TOLERANCE",
    "Batch",
    "Proposal",
    "TailSum",
    "Toys",
    "affordable",
    "at_least",
    "fit_cost",
    "fit_failures",
    "joined",
    "likelihood_ratios",
    "tie_floor",
]
