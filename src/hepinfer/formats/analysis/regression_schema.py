"""The keys of the ``regression:`` block of an analysis file."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hepinfer.formats.analysis.regression_data import DataSection
from hepinfer.formats.analysis.regression_mean import FeatureSection
from hepinfer.formats.analysis.sections import Section, Text
from hepinfer.model.regression.bases import label

_PROBABILITY_LINKS = ("logit", "probit", "cloglog", "identity")
# Each distribution's own keys, and its links with the default for features first.
_DISTRIBUTIONS = {
    "bernoulli": (("classes",), _PROBABILITY_LINKS),
    "binomial": (("trials",), _PROBABILITY_LINKS),
    "categorical": (("classes",), ("logit",)),
    "poisson": (("exposure",), ("log", "identity")),
    "gaussian": (("error", "covariance"), ("identity", "log")),
}


def _listed(given: Any) -> Any:
    return list(given) if isinstance(given, list | tuple) else [given]


def _labels(given: Any) -> Any:
    return [label(item) if isinstance(item, int | float) else item for item in _listed(given)]


def _lower(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


class ResponseSection(Section):
    """What is observed in each row, and how it is distributed."""

    column: Text
    distribution: Annotated[
        Literal["bernoulli", "binomial", "categorical", "poisson", "gaussian"],
        BeforeValidator(_lower),
    ]
    link: Text | None = None
    classes: Annotated[list[Text], BeforeValidator(_labels)] | None = None
    trials: Text | None = None
    exposure: Text | None = None
    error: Text | None = None
    covariance: Any = None

    @model_validator(mode="after")
    def _suits_distribution(self) -> Self:
        keys, links = _DISTRIBUTIONS[self.distribution]
        for key in ("classes", "trials", "exposure", "error", "covariance"):
            if key not in keys and getattr(self, key) is not None:
                raise ValueError(f"is {self.distribution}, which takes {keys[0]!r} and no {key!r}")
        if self.link not in (None, *links):
            raise ValueError(f"is {self.distribution}, whose 'link' is one of {', '.join(links)}")
        if self.distribution == "binomial" and not self.trials:
            raise ValueError("is binomial, which needs 'trials'. For labels, use bernoulli")
        if self.error and self.covariance is not None:
            raise ValueError("can have an 'error' or a 'covariance' that includes it, but not both")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("lists a class twice")
        return self


class RegressionSection(Section):
    """A response, with its mean as a sum of ``features`` or as any curve."""

    data: Annotated[list[DataSection], Field(min_length=1), BeforeValidator(_listed)]
    response: ResponseSection
    features: Annotated[list[FeatureSection], BeforeValidator(_listed)] = Field([])
    intercept: bool = True
    offset: Text | None = None
    mean: Any = None

    @model_validator(mode="after")
    def _one_mean(self) -> Self:
        if self.mean is None:
            return self
        if not (isinstance(self.mean, str) or callable(self.mean)):
            raise ValueError("should have a formula, or in Python a function, as its 'mean'")
        surplus = self.model_fields_set & {"features", "intercept", "offset"}
        if surplus:
            key = min(surplus)
            raise ValueError(f"has a 'mean', so it takes no {key!r}. Write that into the mean")
        if self.response.distribution == "categorical":
            raise ValueError("is categorical, which needs 'features' in place of a 'mean'")
        return self

    @property
    def link(self) -> str:
        """The response's link; by default the distribution's usual one, and none for a curve."""
        if self.response.link:
            return self.response.link
        _, links = _DISTRIBUTIONS[self.response.distribution]
        return links[0] if self.mean is None else "identity"
