"""What a plugin needs to declare itself. Importing this loads no numerics."""

from hepinfer.plugin.descriptors import API_VERSION, Backend, Extension, hookimpl
from hepinfer.plugin.dispatch import answer, backends, delegate, unsuitable
from hepinfer.plugin.options import (
    Assignments,
    IntervalOptions,
    Level,
    LimitOptions,
    Many,
    Options,
    Span,
)
from hepinfer.plugin.registry import extensions

__all__ = [
    "API_VERSION",
    "Assignments",
    "Backend",
    "Extension",
    "IntervalOptions",
    "Level",
    "LimitOptions",
    "Many",
    "Options",
    "Span",
    "answer",
    "backends",
    "delegate",
    "extensions",
    "hookimpl",
    "unsuitable",
]
