"""The methods that this plugin declares."""

from hepinfer.plugin import Backend, Options
from hepinfer.plugin.bayesian import CredibleIntervalOptions, CredibleLimitOptions, PriorOptions
from hepinfer.plugin.evidence import EvidenceOptions
from hepinfer.plugin.prediction import ConjugateOptions
from hepinfer_integration.options import CredibleOptions, PredictiveOptions

_LINEAR = (
    ("fit", "least-squares", "Least squares", "least_squares", "not_linear", Options),
    ("fit", "conjugate", "The posterior", "fit", "not_conjugate", PriorOptions),
    ("interval", "conjugate", "The posterior", "interval", "not_conjugate", CredibleOptions),
    ("evidence", "exact", "The evidence", "evidence", "no_exact_evidence", EvidenceOptions),
    ("predict", "conjugate", "The prediction", "predict", "not_conjugate", ConjugateOptions),
)


def methods() -> list[Backend]:
    """The backends of this plugin."""
    return [
        Backend(
            name="bayes",
            question="limit",
            api_version=1,
            summary="Credible limit: quadrature for few parameters, else Markov chains.",
            run=f"{__package__}.choosing:limit",
            options=CredibleLimitOptions,
            chooses=True,
            recommended_for=("bayesian",),
        ),
        Backend(
            name="quadrature",
            question="limit",
            api_version=1,
            summary="Credible limit in closed form or by quadrature.",
            run=f"{__package__}.marginal:limit",
            unsuitable=f"{__package__}.marginal:unsuitable",
            options=CredibleLimitOptions,
        ),
        Backend(
            name="central",
            question="interval",
            api_version=1,
            summary="Credible interval with equal probability on either side.",
            run=f"{__package__}.choosing:central",
            options=CredibleIntervalOptions,
        ),
        Backend(
            name="hpd",
            question="interval",
            api_version=1,
            summary="Highest posterior density: the shortest region, in one or more pieces.",
            run=f"{__package__}.choosing:hpd",
            recommended_for=("gaps",),
            options=CredibleIntervalOptions,
        ),
        Backend(
            name="map",
            question="fit",
            api_version=1,
            summary="The maximum of the posterior.",
            run=f"{__package__}.mode:fit",
            options=PriorOptions,
        ),
        Backend(
            name="counts",
            question="predict",
            api_version=1,
            summary="Posterior predictive counts of a binned model, with a check of the fit.",
            run=f"{__package__}.predictive:predict",
            unsuitable=f"{__package__}.predictive:unsuitable",
            options=PredictiveOptions,
            recommended_for=("counts",),
        ),
        *(
            Backend(
                name=name,
                question=question,
                api_version=1,
                summary=f"{what} of a linear Gaussian regression, in closed form.",
                run=f"{__package__}.linear:{run}",
                unsuitable=f"{__package__}.linear:{unsuitable}",
                options=options,
            )
            for question, name, what, run, unsuitable, options in _LINEAR
        ),
    ]
