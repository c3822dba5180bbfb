import pytest

from hepinfer.plugin import Backend
from hepinfer.plugin.registry import registry


@pytest.fixture
def install(monkeypatch):
    """Add a backend or an extension to the registry, for one test."""

    def add(descriptor):
        group = descriptor.question if isinstance(descriptor, Backend) else descriptor.kind
        key = (group, descriptor.name)
        monkeypatch.setitem(registry().found, key, descriptor)
        monkeypatch.setitem(registry().providers, key, registry().providers["fit", "minuit"])
        return key

    return add
