"""The methods that this plugin declares."""

from hepinfer.plugin import Backend
from hepinfer.plugin.bayesian import sampler_backends
from hepinfer.plugin.prediction import SampledOptions
from hepinfer_mcmc.options import HamiltonianOptions, MetropolisOptions, TemperingOptions


def methods() -> list[Backend]:
    """The backends of this plugin."""
    return [
        *sampler_backends(
            "hmc",
            f"{__package__}.hmc:chains",
            api_version=1,
            summary="Hamiltonian Monte Carlo with an adapted dense metric.",
            options=HamiltonianOptions,
            citation="S. Duane et al., Phys. Lett. B 195 (1987) 216",
            recommended_for=("speed",),
        ),
        *sampler_backends(
            "metropolis",
            f"{__package__}.metropolis:chains",
            api_version=1,
            summary="Metropolis-Hastings with an adapted proposal, or your own.",
            options=MetropolisOptions,
            citation="W. K. Hastings, Biometrika 57 (1970) 97",
        ),
        *sampler_backends(
            "tempering",
            f"{__package__}.tempering:chains",
            api_version=1,
            summary="Parallel tempering, for posteriors with several modes.",
            options=TemperingOptions,
            citation="S. Syed et al., J. R. Stat. Soc. B 84 (2022) 321",
            recommended_for=("several modes",),
        ),
        Backend(
            name="posterior",
            question="predict",
            api_version=1,
            summary="The posterior predictive distribution of a regression, from Markov chains.",
            run=f"{__package__}.regression:predict",
            unsuitable="hepinfer.model.regression:unsuitable",
            options=SampledOptions,
        ),
    ]
