"""The analysis file: YAML, or a mapping with the same keys."""

from hepinfer.formats.analysis.reader import read

__all__ = ["read"]
