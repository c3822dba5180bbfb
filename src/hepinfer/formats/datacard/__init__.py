"""CMS Combine datacards, with Combine's own arithmetic."""

from hepinfer.formats.datacard.model import read

__all__ = ["read"]
