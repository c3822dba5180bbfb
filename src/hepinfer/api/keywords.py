"""The types of the verbs' keywords, and the step from their arguments to `ask` and `load`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from hepinfer.api.asking import ask
from hepinfer.api.loading import load
from hepinfer.model.model import Model

T = TypeVar("T")

OneOrMore: TypeAlias = T | Sequence[T] | np.ndarray
"""One value or several."""
ByName: TypeAlias = Mapping[str, T] | str | Sequence[str]
"""A value for each name, as a mapping or as the command's ``"NAME=VALUE"``."""
Ends: TypeAlias = Sequence[float] | np.ndarray | str
"""``(low, high)``, or the command's ``"LOW:HIGH"``."""
FilePath: TypeAlias = str | os.PathLike[str]
"""The name of a file."""
Patch: TypeAlias = FilePath | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A JSON patch or patchset, or its file."""


def answer_call(question: str, arguments: Mapping[str, Any]) -> Any:
    """Answer a call of a verb.

    Parameters
    ----------
    question
        The verb's name.
    arguments
        Its arguments by name: ``model``, the keywords, and ``options`` with those of plugins.
    """
    return ask(question, arguments["model"], **_given(arguments, "model"))


def load_call(arguments: Mapping[str, Any]) -> Model:
    """Answer a call of `hepinfer.load`.

    Parameters
    ----------
    arguments
        Its arguments by name: ``source``, the keywords, and ``options`` with those of plugins.
    """
    return load(arguments["source"], **_given(arguments, "source"))


def _given(arguments: Mapping[str, Any], positional: str) -> dict[str, Any]:
    """The keywords that the caller set, a plugin's among them."""
    named = {key: value for key, value in arguments.items() if key not in (positional, "options")}
    keywords = named | arguments["options"]
    return {key: value for key, value in keywords.items() if value is not None}
