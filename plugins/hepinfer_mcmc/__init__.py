"""Markov chain Monte Carlo: each sampler gives `sample` and a Bayesian `limit`."""

from hepinfer.plugin import Backend, hookimpl
from hepinfer.plugin.bayesian import sampler_backends
from hepinfer.plugin.prediction import SampledOptions
from hepinfer_mcmc import options


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin."""
    return [
        *sampler_backends(
            "hmc",
            f"{__name__}.hmc:chains",
            api_version=1,
            summary="Hamiltonian Monte Carlo with an adapted dense metric.",
            options=options.HamiltonianOptions,
            citation="S. Duane et al., Phys. Lett. B 195 (1987) 216",
        ),
        *sampler_backends(
            "metropolis",
            f"{__name__}.metropolis:chains",
            api_version=1,
            summary="Metropolis-Hastings with an adapted proposal, or your own.",
            options=options.MetropolisOptions,
            citation="W. K. Hastings, Biometrika 57 (1970) 97",
        ),
        *sampler_backends(
            "tempering",
            f"{__name__}.tempering:chains",
            api_version=1,
            summary="Parallel tempering, for posteriors with several modes.",
            options=options.TemperingOptions,
            citation="S. Syed et al., J. R. Stat. Soc. B 84 (2022) 321",
        ),
        Backend(
            name="posterior",
            question="predict",
            api_version=1,
            summary="The posterior predictive distribution of a regression, from Markov chains.",
            run=f"{__name__}.regression:predict",
            unsuitable="hepinfer.model.regression.prediction:unsuitable",
            options=SampledOptions,
        ),
    ]
