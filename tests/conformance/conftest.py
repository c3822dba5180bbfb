import pytest

from hepinfer.plugin import Backend, Format
from hepinfer.plugin.registry import registry


@pytest.fixture
def install(monkeypatch):
    """Add a backend, format or extension to the registry, for one test."""

    def add(descriptor):
        if isinstance(descriptor, Backend):
            group = descriptor.question
        else:
            group = "format" if isinstance(descriptor, Format) else descriptor.kind
        key = (group, descriptor.name)
        monkeypatch.setitem(registry().found, key, descriptor)
        monkeypatch.setitem(registry().providers, key, registry().providers["fit", "minuit"])
        return key

    return add
