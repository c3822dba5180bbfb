"""Runs a backend on a model, and stamps the result with its provenance."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from typing import TYPE_CHECKING, Any

from hepinfer.errors import InputError, nearest
from hepinfer.plugin.descriptors import Backend, Question, resolve
from hepinfer.plugin.options import Options
from hepinfer.plugin.questions import QUESTIONS, suggestion
from hepinfer.plugin.registry import backends, failed_plugins, registry
from hepinfer.runtime import clock
from hepinfer.runtime.better_fits import settled
from hepinfer.runtime.validation import validate

if TYPE_CHECKING:
    from hepinfer.model.model import Model

_PACKAGES = ("hepinfer", "numpy", "scipy", "numba", "iminuit", "uproot")


def find(question: str, method: str | None) -> Backend:
    """The backend of that name, or the question's default. Nothing is ever substituted.

    Parameters
    ----------
    question, method
        Their names. ``None`` stands for the default method.
    """
    if question not in QUESTIONS:
        raise InputError(f"There is no question {question!r}. {suggestion(question)}")
    name = method or QUESTIONS[question].default_method
    known = backends(question)
    if name not in known:
        hint = nearest(name, known) + failed_plugins()
        raise InputError(f"{question} has no method {name!r}. {hint}")
    return known[name]


def parse_options(backend: Backend, given: Mapping[str, Any]) -> Options:
    """The validated options. One that belongs to other methods is refused, naming them.

    Parameters
    ----------
    backend
        The method.
    given
        Its options, by name.
    """
    for key in given.keys() - backend.options.model_fields.keys():
        owners = [
            b.name for b in backends(backend.question).values() if key in b.options.model_fields
        ]
        if owners:
            raise InputError(
                f"Method {backend.name!r} of {backend.question} has no option {key!r}. "
                f"Leave it out, or use --method {' or '.join(owners)}."
            )
    return validate(backend.options, given)


def unsuitable(question: str, method: str, model: Model, options: Options) -> str | None:
    """Why `delegate` would refuse this method for the model, or ``None`` if it applies.

    Parameters
    ----------
    question, method
        Their names.
    model
        The model to ask about.
    options
        The caller's own options.
    """
    backend = find(question, method)
    return _objection(backend, model, parse_options(backend, _handed_on(backend, options)))


def answer(question: str, model: Model, method: str | None = None, /, **given: Any) -> Any:
    """Ask the registry for an answer. This is how one plugin uses another.

    Parameters
    ----------
    question
        The question's name.
    model
        The model to ask about.
    method
        The method's name; by default the question's own.
    **given
        The method's options.
    """
    backend = find(question, method)
    options = parse_options(backend, given)
    if objection := _objection(backend, model, options):
        raise InputError(f"Method {backend.name!r} of {question} does not apply: {objection}")
    target = backend.weighted if backend.weighted and model.spec.weighted else backend.run
    run = resolve(target, f"Method {backend.name!r}")
    if _is_averaged(backend, model):
        run = functools.partial(_averaged, backend, given)
    began = clock.now()
    result = settled(model, lambda: run(model, options))
    if QUESTIONS[question].result is not None:
        _check_result(QUESTIONS[question], backend, result)
    provider = registry().providers[question, backend.name].dist
    return replace(
        result,
        method=result.method if backend.chooses and result.method else backend.name,
        citation=result.citation or backend.citation,
        data=model.data_label,
        seed=options.seed,
        seconds=clock.now() - began,
        notes=tuple(dict.fromkeys([*result.notes, *model.spec.notes])),
        versions={**result.versions, **versions(provider.name if provider else "hepinfer")},
    )


def delegate(
    question: str, method: str, model: Model, options: Options, reason: str = "", **more: Any
) -> Any:
    """`answer` with those of ``options`` that were given and that ``method`` takes.

    Parameters
    ----------
    question, method
        Their names.
    model
        The model to ask about.
    options
        The caller's own options.
    reason
        Completes "Method: ..., because".
    **more
        Further options, which take precedence.
    """
    given = _handed_on(find(question, method), options) | more
    result = answer(question, model, method, **given)
    return replace(result, reason=reason) if reason else result


def _is_averaged(backend: Backend, model: Model) -> bool:
    """Whether the backend answers for each function of a choice, and hepinfer averages."""
    return backend.question in ("sample", "evidence") and bool(model.discrete)


def _averaged(backend: Backend, given: Mapping[str, Any], model: Model, options: Options) -> Any:
    from hepinfer.posterior.averaging import averaged

    def ask(one: Model, **more: Any) -> Any:
        return answer(backend.question, one, backend.name, **{**given, **more})

    return averaged(backend.question, model, options, ask)


def _check_result(question: Question, backend: Backend, result: object) -> None:
    """Refuse an answer that, once stored, would not open as what the question declares."""
    from hepinfer.results.base import declared_type

    expected = declared_type(question)
    if not isinstance(result, expected):
        raise InputError(
            f"Method {backend.name!r} of {question.name} gave a {type(result).__name__}, not a "
            f"{expected.__name__}. Choose another method, and report this to its authors."
        )


def _handed_on(backend: Backend, options: Options) -> dict[str, Any]:
    shared = options.model_fields_set & backend.options.model_fields.keys()
    return {name: getattr(options, name) for name in shared}


def _objection(backend: Backend, model: Model, options: Options) -> str | None:
    if model.spec.weighted:
        return None if backend.weighted else _needs_likelihood(backend)
    if backend.unsuitable is None or _is_averaged(backend, model):
        return None
    return resolve(backend.unsuitable, f"Method {backend.name!r}")(model, options)


def _needs_likelihood(backend: Backend) -> str:
    able = [each.name for each in backends(backend.question).values() if each.weighted]
    remedy = f"--method {able[0]}" if able else "`fit` or `interval`, or unweighted events"
    return (
        "the data are weighted, so their ln L is no likelihood and the model gives no toys of "
        f"them. This method does not correct for that. Use {remedy}."
    )


@functools.cache
def versions(provider: str = "hepinfer") -> dict[str, str]:
    """The versions of the packages behind a result.

    Parameters
    ----------
    provider
        The distribution of the plugin that answered.
    """
    return {name: metadata.version(name) for name in dict.fromkeys([*_PACKAGES, provider])}
