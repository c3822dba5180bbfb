"""Frequentist and Bayesian inference for particle physics, from one model.

Names load on first use, so that importing the package costs nothing.
"""

from __future__ import annotations

import importlib
from typing import Any

from hepinfer.questions import QUESTIONS

_HOMES = {
    **dict.fromkeys([*QUESTIONS, "ask"], "verbs"),
    **dict.fromkeys(["HepinferError", "InputError", "NoAnswerError"], "errors"),
    **dict.fromkeys(["from_cost", "from_likelihood"], "model.custom"),
    "Model": "model.model",
    "combine": "model.combination",
    "export": "formats.export",
    "histogram": "histogramming",
    "inspect": "overview",
    "load": "formats.loading",
    "load_result": "results.base",
    "plugins": "overview",
    "run": "report.running",
    "write_report": "report.page",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
