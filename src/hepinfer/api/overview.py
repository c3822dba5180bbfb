"""`inspect` and `plugins`: what a file holds, and what is installed."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hepinfer.plugin.descriptors import Backend, Format
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import registry
from hepinfer.results.base import Result
from hepinfer.results.overview import (
    ChannelOverview,
    ModelOverview,
    ParameterOverview,
    Plugins,
    Provided,
)

if TYPE_CHECKING:
    from hepinfer.api.loading import Source
    from hepinfer.model.model import Model
    from hepinfer.model.parameters import Constraint

# Grid copies end in a number, and URLs may end in a query.
_ROOT_FILE = re.compile(r"\.root(\.\d+)?(\?.*)?$", re.IGNORECASE)


def inspect(source: Source = None, /, **options: Any) -> Result:
    """Describe a model, or list the objects in a ROOT file that no format reads as one.

    Parameters
    ----------
    source
        A ROOT file, or anything that `hepinfer.load` reads.
    **options
        Those of `hepinfer.load`.
    """
    if isinstance(source, str | os.PathLike) and _holds_only_data(source, options.get("format")):
        from hepinfer.inputs.contents import describe_root_file

        return describe_root_file(source)
    from hepinfer.api.loading import load

    model = load(source, **options)
    parameters = {
        p.name: ParameterOverview(
            start=p.start, low=p.low, high=p.high, fixed=p.fixed, constraint=_in_words(p.constraint)
        )
        for p in model.parameters
    }
    for joint in model.spec.constraints:
        for name, value, variance in zip(
            joint.names, joint.observed, joint.covariance.diagonal(), strict=True
        ):
            words = f"joint Gaussian({value:g}, {variance**0.5:.4g})"
            parameters[name] = replace(parameters[name], constraint=words)
    return ModelOverview(
        pois=model.spec.pois,
        channels=_channels(model),
        terms=tuple(term.describe() for term in model.main_terms if not term.poisson_bins),
        parameters=parameters,
        notes=model.spec.notes,
    )


def _channels(model: Model) -> dict[str, ChannelOverview]:
    from hepinfer.model.term import distinct_regions

    regions = iter(distinct_regions(model.terms))
    found = {}
    for term, columns in zip(model.terms, model.columns, strict=True):
        if term.poisson_bins:
            for yields in term.poisson_bins.yields(model.start[None, columns]):
                region = next(regions)
                hidden = region.name in term.blinded
                found[region.name] = ChannelOverview(
                    bins=yields.shape[2],
                    observed=None if hidden else float(term.observed[region.bins].sum()),
                    samples=dict(zip(region.samples, yields[0].sum(axis=1).tolist(), strict=True)),
                )
    return found


def _in_words(constraint: Constraint | None) -> str:
    from hepinfer.model.parameters import GaussianConstraint

    if isinstance(constraint, GaussianConstraint):
        above = f", +{constraint.sigma_above:g}" if constraint.sigma_above else ""
        return f"Gaussian({constraint.observed:g}, {constraint.sigma:.4g}{above})"
    return f"Poisson({constraint.observed:.4g}, τ = {constraint.tau:.4g})" if constraint else ""


def _holds_only_data(location: str | os.PathLike[str], format_name: str | None) -> bool:
    """Whether this is a ROOT file, by content or else by name, that is not read as a model."""
    from hepinfer.formats.recognition import recognised
    from hepinfer.formats.selection import ChannelChoice
    from hepinfer.plugin.source import ModelSource

    source = ModelSource(location, ChannelChoice())
    is_root = source.is_root or _ROOT_FILE.search(os.fspath(location))
    if format_name or source.object_name or not is_root:
        return False
    return recognised(source, faults=[]) is None


def plugins() -> Plugins:
    """The installed methods, priors, shapes and formats, and the plugins that failed to load."""
    installed = registry()
    provided = []
    for (question, name), item in installed.found.items():
        fields = item.options.model_fields if isinstance(item, Backend | Format) else {}
        provided.append(
            Provided(
                question=question,
                name=name,
                plugin=installed.providers[question, name].name,
                summary=item.summary,
                options={key: f.description or "" for key, f in fields.items() if not f.exclude},
                citation=item.citation if isinstance(item, Backend) else "",
            )
        )
    order = {question: i for i, question in enumerate(QUESTIONS)}
    provided.sort(key=lambda item: order.get(item.question, len(order)))
    return Plugins(backends=tuple(provided), failures=tuple(installed.failures))
