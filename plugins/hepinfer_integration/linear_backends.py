"""The descriptors of the Gaussian linear model's closed forms."""

from hepinfer.plugin import Backend, IntervalOptions, Options
from hepinfer.plugin.bayesian import PriorOptions
from hepinfer.plugin.evidence import EvidenceOptions
from hepinfer.plugin.prediction import ConjugateOptions

_HOME = "hepinfer_integration.linear"


class CredibleOptions(PriorOptions, IntervalOptions):
    """The options of a credible interval that needs no draws."""


LINEAR_BACKENDS = [
    Backend(
        question=question,
        name=name,
        api_version=1,
        summary=f"{what} of a linear Gaussian regression, in closed form.",
        run=f"{_HOME}:{run}",
        unsuitable=f"{_HOME}:{unsuitable}",
        options=options,
    )
    for question, name, what, run, unsuitable, options in (
        ("fit", "least-squares", "Least squares", "least_squares", "not_linear", Options),
        ("fit", "conjugate", "The posterior", "fit", "not_conjugate", PriorOptions),
        ("interval", "conjugate", "The posterior", "interval", "not_conjugate", CredibleOptions),
        ("evidence", "exact", "The evidence", "evidence", "no_exact_evidence", EvidenceOptions),
        ("predict", "conjugate", "The prediction", "predict", "not_conjugate", ConjugateOptions),
    )
]
