"""The frozen descriptors that a plugin's one hook returns."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pluggy

from hepinfer.errors import InputError
from hepinfer.plugin.options import Options
from hepinfer.runtime import clock

if TYPE_CHECKING:
    from hepinfer.model.model import Model
    from hepinfer.results.base import Result

API_VERSION = 1

hookimpl = pluggy.HookimplMarker("hepinfer")


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One method of answering one question.

    Attributes
    ----------
    name
        What users give as ``--method``.
    api_version
        The plugin API that it was written for, as a literal number.
    run
        ``run(model, options)``, or its ``"module:function"`` so that numerics load late.
    unsuitable
        ``unsuitable(model, options)`` says why the method does not apply and what to do instead,
        or returns ``None``. It may be a ``"module:function"`` too.
    chooses
        Whether it only picks another backend and calls `delegate`.
    """

    name: str
    question: str
    api_version: int
    summary: str
    run: str | Callable[[Model, Any], Result]
    options: type[Options] = Options
    citation: str = ""
    unsuitable: str | Callable[[Model, Any], str | None] | None = None
    chooses: bool = False


@dataclass(frozen=True, kw_only=True)
class Extension:
    """A new prior, shape or model format.

    ``build`` is a callable or its ``"module:function"``. A format is chosen by one of its
    file-name ``suffixes``; its ``build(path)`` returns a `Specification`.
    """

    kind: Literal["prior", "shape", "format"]
    name: str
    api_version: int
    summary: str
    build: str | Callable[..., Any]
    suffixes: tuple[str, ...] = ()

    def load(self) -> Callable[..., Any]:
        """``build``, imported."""
        return resolve(self.build, f"The {self.kind} {self.name!r}")


class Hooks:
    """The hook specification."""

    @pluggy.HookspecMarker("hepinfer")
    def hepinfer_plugin(self) -> Iterable[Backend | Extension]:
        """Everything that the plugin adds."""
        return ()


def resolve(target: str | Callable[..., Any], owner: str) -> Callable[..., Any]:
    """The callable that a descriptor names."""
    clock.pause()
    try:
        return pkgutil.resolve_name(target) if isinstance(target, str) else target
    except Exception as error:
        raise InputError(
            f"{owner} cannot be loaded ({type(error).__name__}: {error}). "
            "Reinstall its plugin and what that needs."
        ) from error
    finally:
        clock.resume()
