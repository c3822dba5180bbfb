"""Conformance checks for plugins. Each raises `AssertionError`, so any test runner can call it."""

from hepinfer.testing.backends import check_backend
from hepinfer.testing.claims import Case, Claim
from hepinfer.testing.formats import check_format
from hepinfer.testing.models import check_model
from hepinfer.testing.priors import check_prior
from hepinfer.testing.shapes import check_shape

__all__ = [
    "Case",
    "Claim",
    "check_backend",
    "check_format",
    "check_model",
    "check_prior",
    "check_shape",
]
