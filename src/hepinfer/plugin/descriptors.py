"""The frozen descriptors that a plugin's hooks return.

``hepinfer --help`` imports this module, so it loads neither pydantic nor NumPy.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pluggy

from hepinfer.errors import InputError
from hepinfer.runtime import clock

if TYPE_CHECKING:
    from hepinfer.model.model import Model
    from hepinfer.plugin.options import FormatOptions, Options
    from hepinfer.plugin.source import ModelSource
    from hepinfer.results.base import Result

API_VERSION = 1
"""The version of this API. It rises only with a change that would break existing plugins."""

hookimpl = pluggy.HookimplMarker("hepinfer")
"""The decorator of `hepinfer_plugin` and `hepinfer_questions`."""
_hookspec = pluggy.HookspecMarker("hepinfer")

Need = Literal["bayesian", "speed", "several modes", "gaps", "no covariance", "counts"]
"""What a method can be recommended for.

``bayesian``: the usual Bayesian answer. ``speed``: a sampler quick enough to run many times.
``several modes``: such a posterior. ``gaps``: an interval in several pieces. ``no covariance``:
an interval that needs neither the Hessian nor toys. ``counts``: predicting a binned model.
"""
Recognition = bool | Literal["perhaps"]
"""Whether a source is in a format. ``"perhaps"`` is for what could be a damaged file of it."""


def _no_method_options() -> type[Options]:
    from hepinfer.plugin.options import Options

    return Options


def _no_format_options() -> type[FormatOptions]:
    from hepinfer.plugin.options import FormatOptions

    return FormatOptions


def _as_tuples(descriptor: object, *names: str) -> None:
    """Take a single text in these fields for one item, and not for its letters."""
    for name in names:
        value = getattr(descriptor, name)
        object.__setattr__(descriptor, name, (value,) if isinstance(value, str) else tuple(value))


@dataclass(frozen=True, kw_only=True)
class Question:
    """Something to ask of a model: a command, a function and an entry in analysis files.

    Attributes
    ----------
    name
        Lower-case words, joined by ``-`` or ``_``.
    api_version
        The plugin API that it was written for, as a literal number.
    summary
        One line for ``--help``.
    default_method
        The `Backend` that answers when no method is given.
    asimov_signal
        The signal strength in Asimov data, unless one is given.
    result
        The plugin's own subclass of `Result`, or its ``"module:Class"``, so that stored answers
        can be opened. Leave it out if the methods return one of hepinfer's.
    title
        The heading of its section in a report; by default the name.
    rank
        Its place in lists, lowest first.
    """

    name: str
    api_version: int
    summary: str
    default_method: str
    asimov_signal: float = 1.0
    result: str | type[Result] | None = None
    title: str = ""
    rank: int = 100


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One method of answering one question.

    Attributes
    ----------
    name
        What users give as ``--method``.
    question
        The name of a `Question` of any plugin.
    api_version
        The plugin API that it was written for, as a literal number.
    summary
        One line for ``--help``.
    run
        ``run(model, options)``, or its ``"module:function"`` so that numerics load late.
    options
        The class that declares its options.
    citation
        The papers to cite, separated by semicolons.
    unsuitable
        ``unsuitable(model, options)`` says why the method does not apply and what to do instead,
        or returns ``None``. It may be a ``"module:function"`` too.
    chooses
        Whether it only picks another backend and calls `delegate`.
    recommended_for
        The needs for which hepinfer picks or suggests it. Of several such methods, the one that
        was loaded first is taken.
    weighted
        What answers in place of ``run`` if the data are weighted, so that ln L is no likelihood.
        A method without it is refused for such data. It is not asked whether it is ``unsuitable``.
    """

    name: str
    question: str
    api_version: int
    summary: str
    run: str | Callable[[Model, Any], Result]
    options: type[Options] = field(default_factory=_no_method_options)
    citation: str = ""
    unsuitable: str | Callable[[Model, Any], str | None] | None = None
    chooses: bool = False
    recommended_for: tuple[Need, ...] = ()
    weighted: str | Callable[[Model, Any], Result] | None = None


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of model file, recognised by its content.

    Attributes
    ----------
    name
        What users give as ``--format``.
    api_version
        The plugin API that it was written for, as a literal number.
    summary
        One line for ``hepinfer plugins``.
    recognise
        ``recognise(source)`` says whether a `ModelSource` is in this format. It is asked about
        every model that is loaded. ``"perhaps"`` counts only if no format says ``True``.
    read
        ``read(source, options)`` returns a `Specification`. Both functions may be given as
        ``"module:function"``.
    options
        The class that declares its options.
    title
        What messages call one such file, as in "pyhf workspace".
    suffixes
        A file with such a name that no format recognises goes to this one, whose ``read`` can
        say what is wrong with it.
    refines
        The formats that give way when they recognise the same source.
    together
        Whether ``read`` takes a list of all the sources in this format, and returns a list.
    named_objects
        Whether it reads ``FILE.root:NAME``.
    """

    name: str
    api_version: int
    summary: str
    recognise: str | Callable[[ModelSource], Recognition]
    read: str | Callable[[Any, Any], Any]
    options: type[FormatOptions] = field(default_factory=_no_format_options)
    title: str = ""
    suffixes: tuple[str, ...] = ()
    refines: tuple[str, ...] = ()
    together: bool = False
    named_objects: bool = False

    def __post_init__(self) -> None:
        _as_tuples(self, "suffixes", "refines")

    @property
    def noun(self) -> str:
        """The ``title``, or one made from the name."""
        return self.title or f"{self.name} file"


@dataclass(frozen=True, kw_only=True)
class Extension:
    """A new prior or shape, or a model format that is known by the end of a file's name alone.

    Attributes
    ----------
    kind
        What it adds.
    name
        What users call it.
    api_version
        The plugin API that it was written for, as a literal number.
    summary
        One line for ``hepinfer plugins``.
    build
        A callable or its ``"module:function"``. A format's ``build(path)`` returns a
        `Specification`.
    suffixes
        The ends of the names of a format's files.
    """

    kind: Literal["prior", "shape", "format"]
    name: str
    api_version: int
    summary: str
    build: str | Callable[..., Any]
    suffixes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _as_tuples(self, "suffixes")

    def load(self) -> Callable[..., Any]:
        """``build``, imported."""
        return resolve(self.build, f"The {self.kind} {self.name!r}")


class Hooks:
    """The hooks. Questions have their own, so that listing them builds no options."""

    @_hookspec
    def hepinfer_questions(self) -> Iterable[Question]:
        """The questions that the plugin adds."""
        return ()

    @_hookspec
    def hepinfer_plugin(self) -> Iterable[Backend | Format | Extension]:
        """Everything else that the plugin adds."""
        return ()


def resolve(target: str | Callable[..., Any], owner: str) -> Callable[..., Any]:
    """The callable that a descriptor names. Importing it does not count as running time.

    Parameters
    ----------
    target
        The callable, or its ``"module:function"``.
    owner
        What it belongs to, as the start of a message.
    """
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
