"""Runs a backend on a model, and stamps the result with its provenance."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from typing import TYPE_CHECKING, Any

from hepinfer.errors import InputError, nearest
from hepinfer.plugin.descriptors import Backend, resolve
from hepinfer.plugin.options import Options
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import registry
from hepinfer.runtime import clock
from hepinfer.runtime.better_fits import settled
from hepinfer.runtime.validation import validate

if TYPE_CHECKING:
    from hepinfer.model.model import Model

_PACKAGES = ("hepinfer", "numpy", "scipy", "numba", "iminuit", "uproot")


def backends(question: str) -> dict[str, Backend]:
    """The installed methods of a question, by name."""
    found = registry().found.values()
    return {b.name: b for b in found if isinstance(b, Backend) and b.question == question}


def find(question: str, method: str | None) -> Backend:
    """The backend of that name, or the question's default. Nothing is ever substituted."""
    if question not in QUESTIONS:
        raise InputError(f"There is no question {question!r}. {nearest(question, QUESTIONS)}")
    name = method or QUESTIONS[question].default_method
    known = backends(question)
    if name not in known:
        failed = "".join(f" Plugin {who!r} failed: {why}." for who, why in registry().failures)
        raise InputError(f"{question} has no method {name!r}. {nearest(name, known)}{failed}")
    return known[name]


def parse_options(backend: Backend, given: Mapping[str, Any]) -> Options:
    """The validated options. One that belongs to other methods is refused, naming them."""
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
    """Why `delegate` would refuse this method for the model, or ``None`` if it applies."""
    backend = find(question, method)
    return _objection(backend, model, parse_options(backend, _handed_on(backend, options)))


def answer(question: str, model: Model, method: str | None = None, /, **given: Any) -> Any:
    """Ask the registry for an answer. This is how one plugin uses another."""
    backend = find(question, method)
    options = parse_options(backend, given)
    if objection := _objection(backend, model, options):
        raise InputError(f"Method {backend.name!r} of {question} does not apply: {objection}")
    run = resolve(backend.run, f"Method {backend.name!r}")
    began = clock.now()
    result = settled(model, lambda: run(model, options))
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

    ``reason`` completes "Method: ..., because".
    """
    given = _handed_on(find(question, method), options) | more
    result = answer(question, model, method, **given)
    return replace(result, reason=reason) if reason else result


def _handed_on(backend: Backend, options: Options) -> dict[str, Any]:
    shared = options.model_fields_set & backend.options.model_fields.keys()
    return {name: getattr(options, name) for name in shared}


def _objection(backend: Backend, model: Model, options: Options) -> str | None:
    if backend.unsuitable is None:
        return None
    return resolve(backend.unsuitable, f"Method {backend.name!r}")(model, options)


@functools.cache
def versions(provider: str = "hepinfer") -> dict[str, str]:
    """The versions of the packages behind a result."""
    return {name: metadata.version(name) for name in dict.fromkeys([*_PACKAGES, provider])}
