"""HistFactory XML, with the meaning that ROOT gives it."""

from hepinfer.formats.histfactory.model import read

__all__ = ["read"]
