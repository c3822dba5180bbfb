"""The questions that the installed plugins declare. Each is a command and a Python function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from hepinfer.errors import nearest
from hepinfer.plugin.descriptors import Question
from hepinfer.plugin.registry import failed_plugins, registry


class _Installed(Mapping[str, Question]):
    """A view of the registry, so that importing this module loads no plugin."""

    def __getitem__(self, name: str) -> Question:
        return registry().questions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(registry().questions)

    def __len__(self) -> int:
        return len(registry().questions)


QUESTIONS: Mapping[str, Question] = _Installed()


def suggestion(name: str) -> str:
    """What to say about a question that is not installed.

    Parameters
    ----------
    name
        The name that was asked for.
    """
    return nearest(name, QUESTIONS) + failed_plugins()
