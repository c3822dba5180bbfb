"""Bayesian answers from closed forms and quadrature."""

from hepinfer.plugin import Backend, hookimpl
from hepinfer.plugin.bayesian import CredibleIntervalOptions, CredibleLimitOptions, PriorOptions
from hepinfer_integration.linear_backends import LINEAR_BACKENDS
from hepinfer_integration.options import PredictiveOptions


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin."""
    return [
        Backend(
            name="bayes",
            question="limit",
            api_version=1,
            summary="Credible limit: quadrature for few parameters, else Markov chains.",
            run=f"{__name__}.choosing:limit",
            options=CredibleLimitOptions,
            chooses=True,
        ),
        Backend(
            name="quadrature",
            question="limit",
            api_version=1,
            summary="Credible limit in closed form or by quadrature.",
            run=f"{__name__}.quadrature:limit",
            unsuitable=f"{__name__}.quadrature:unsuitable",
            options=CredibleLimitOptions,
        ),
        Backend(
            name="central",
            question="interval",
            api_version=1,
            summary="Credible interval with equal probability on either side.",
            run=f"{__name__}.choosing:central",
            options=CredibleIntervalOptions,
        ),
        Backend(
            name="hpd",
            question="interval",
            api_version=1,
            summary="The shortest credible interval: highest posterior density.",
            run=f"{__name__}.choosing:hpd",
            options=CredibleIntervalOptions,
        ),
        Backend(
            name="map",
            question="fit",
            api_version=1,
            summary="The maximum of the posterior.",
            run=f"{__name__}.mode:fit",
            options=PriorOptions,
        ),
        Backend(
            name="counts",
            question="predict",
            api_version=1,
            summary="Posterior predictive counts of a binned model, with a check of the fit.",
            run=f"{__name__}.predictive:predict",
            unsuitable=f"{__name__}.predictive:unsuitable",
            options=PredictiveOptions,
        ),
        *LINEAR_BACKENDS,
    ]
