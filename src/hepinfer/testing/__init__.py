"""Conformance checks for plugins. Each raises `AssertionError`, so any test runner can call it."""

from hepinfer.testing.backends import check_backend
from hepinfer.testing.models import check_model
from hepinfer.testing.priors import check_prior

__all__ = ["check_backend", "check_model", "check_prior"]
