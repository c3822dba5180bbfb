"""Decides which questions a run asks, and checks them all before any is answered."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepinfer.api.asking import SIDEBAND_QUESTIONS, sort_options
from hepinfer.api.loading import load
from hepinfer.errors import HepinferError, InputError
from hepinfer.formats.options import DataOptions
from hepinfer.model.model import Model
from hepinfer.model.priors_parsing import parse_prior
from hepinfer.plugin.dispatch import find, parse_options
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import backends, recommended
from hepinfer.runtime.validation import validate

MAX_QUESTIONS = 200  # far more than a report can present; it stops a runaway generated list
# These usual questions may not apply. The refusal of any other is a fault in the input.
_OPTIONAL = ("evidence", "gof", "predict", "yields_masked")
_OF_ASIMOV = ("asimov", "inject")

Asked = tuple[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Item:
    """One question. An ``optional`` one is skipped if it does not apply to the model."""

    key: str
    verb: str
    options: dict[str, Any]
    optional: bool


def agenda(
    model: Model, listed: tuple[Asked, ...], shared: Mapping[str, Any], prior: Any
) -> list[Item]:
    """The questions of a run, each with its checked options and a key of its own.

    Parameters
    ----------
    model
        The model to ask about.
    listed
        The questions that the user wants. If there are none, the usual ones are asked.
    shared
        Options that override those of every question.
    prior
        The prior for each Bayesian question that has none of its own, or ``None``.
    """
    if len(listed) > MAX_QUESTIONS:
        raise InputError(f"A run takes at most {MAX_QUESTIONS} questions. Split them up.")
    if prior is not None:
        parse_prior(prior, (model.poi,))
    from_file = listed is model.spec.questions and bool(model.spec.inputs)
    base = Path(model.spec.inputs[0]).parent if from_file else Path()
    items: dict[str, Item] = {}
    only_sidebands = shared.get("sidebands")
    asked = listed or (_of_sidebands() if only_sidebands else usual(model, "asimov" in shared))
    for number, (verb, given) in enumerate(asked, start=1):
        options = {key: value for key, value in given.items() if value is not None} | dict(shared)
        if options.get("sidebands"):  # the run's expected data is for the other questions
            options = {k: v for k, v in options.items() if k in given or k not in _OF_ASIMOV}
        if listed:
            try:
                options = _checked(model, verb, options, base)
            except InputError as error:
                origin = f"{model.spec.inputs[0]}: " if from_file else ""
                raise InputError(f"{origin}question {number} ({verb}): {error}") from None
        method = options.get("method")
        backend = backends(verb).get(method or QUESTIONS[verb].default_method)
        if prior is not None and backend and "prior" in backend.options.model_fields:
            options.setdefault("prior", prior)
        variant = method or options.get("asimov") or ("masked" if "mask" in options else None)
        if options.get("sidebands"):
            variant = "sidebands"
        key = next(key for key in _keys(verb, variant) if key not in items)
        optional = not listed and key in _OPTIONAL and backend is not None
        items[key] = Item(key, verb, options, optional)
    return list(items.values())


def usual(model: Model, asimov: bool = False) -> list[Asked]:
    """What a review would ask of this kind of model.

    Parameters
    ----------
    model
        The model to ask about.
    asimov
        Whether the questions will be asked of expected data.
    """
    asked = _by_kind(model)
    if not (asimov or model.blinded or model.data_label != "observed"):
        return asked
    asked = [(verb, options) for verb, options in asked if verb != "gof"]  # expected data fits
    if not asimov and model.spec.has_sidebands:
        # Expected data need a signal strength to inject.
        return [*(asked if model.spec.pois else []), *_of_sidebands()]
    channels = {channel.name for channel in model.spec.template_channels}
    if not asimov and model.spec.pois and set() < set(model.blinded) < channels:
        # The real data of the control regions, against the background alone.
        asked.append(("yields", {"mask": model.blinded, "fix": {model.poi: 0}}))
    return asked


def _of_sidebands() -> list[Asked]:
    return [(verb, {"sidebands": True}) for verb in SIDEBAND_QUESTIONS]


def _by_kind(model: Model) -> list[Asked]:
    spec = model.spec
    terms = model.main_terms
    events = any(term.poisson_bins or term.single_events for term in terms)
    has_regression = any(term.regression for term in terms)
    checks = []
    if has_regression:
        checks.append("predict")
    if events:
        checks.append("yields")
    if checks or all(term.saturated(term.observed[None]) is not None for term in terms):
        checks.append("gof")
    if not spec.pois or not model.free[model.index(model.poi)]:
        return _with_defaults("fit", *checks)
    if spec.weighted:
        return _with_defaults("fit", *([] if model.floating else ["interval", "scan"]), *checks)
    if model.floating:
        return _with_defaults("search", "fit", "evidence", *checks)
    if any(model.free[model.index(name)] for name in spec.constrained):
        checks.append("impacts")
    poi = model.parameters[model.index(model.poi)]
    # Only a signal strength can be absent. A mass, a slope or an asymmetry is measured.
    if poi.measured or not (events and poi.low <= 0 < poi.high):
        return _with_defaults("fit", "interval", "scan", *checks)
    asked = _with_defaults("fit", "significance", "limit")
    asked.append(("limit", {"method": recommended("limit", "bayesian")}))
    asked += _with_defaults("interval", "evidence", "scan", *checks)
    if "impacts" in checks and _at_bound(model):
        asked.append(("impacts", {"asimov": "prefit"}))
    return asked


def _at_bound(model: Model) -> bool:
    """Whether the best signal is at its lower bound, where no nuisance parameter can move it."""
    from hepinfer.fitting.profile import best_fit

    position = model.index(model.poi)
    try:
        return bool(best_fit(model).x[0, position] <= model.low[position])
    except HepinferError:  # the data is blinded, or the question `fit` will say what is wrong
        return False


def _with_defaults(*verbs: str) -> list[Asked]:
    return [(verb, {}) for verb in verbs]


def _keys(verb: str, variant: str | None) -> Iterator[str]:
    yield verb
    stem = f"{verb}_{variant}" if variant else verb
    yield stem
    yield from (f"{stem}_{n}" for n in itertools.count(2))


def _checked(model: Model, verb: str, options: dict[str, Any], base: Path) -> dict[str, Any]:
    """``options``, validated, with their paths made relative to ``base``."""
    method = options.get("method")
    backend = find(verb, None if method is None else str(method))
    given = {key: value for key, value in options.items() if key != "method"}
    reading, data, own = sort_options(backend, given)
    parsed = parse_options(backend, own)
    validate(DataOptions, data)
    load(model, **reading)
    prior = getattr(parsed, "prior", None)
    if prior is not None:
        for description in prior if isinstance(prior, tuple) else (prior,):
            parse_prior(description, (reading.get("poi") or model.poi,))
    paths = {key: value for key, value in parsed if isinstance(value, Path)}
    if isinstance(options.get("against"), str):
        paths["against"] = Path(options["against"])
    return options | {key: base / path for key, path in paths.items()}
