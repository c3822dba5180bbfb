"""A third party's sampler for hepinfer: ``sample --method emcee`` and ``limit --method emcee``.

hepinfer supplies the priors, coordinates without bounds and the starting points, and asks for
blocks of draws until the chains have converged.
"""

from pydantic import Field

from hepinfer.plugin import Options, hookimpl
from hepinfer.plugin.bayesian import sampler_backends


class EmceeOptions(Options):
    burn_in: int = Field(500, ge=1)
    """Steps of the ensemble to discard."""


def chains(posterior, options):
    """Yield blocks of draws for ever. The imports wait until the method is used."""
    import emcee
    import numpy as np

    from hepinfer.posterior import Block

    space = posterior.space
    size = len(posterior.names)
    walkers = max(options.chains or 64, 2 * size + 2)
    sampler = emcee.EnsembleSampler(walkers, size, space.log_density, vectorize=True)
    state = emcee.State(
        space.starts(np.random.default_rng(options.seed), walkers),
        random_state=np.random.MT19937(options.seed).state,
    )
    state = sampler.run_mcmc(state, options.burn_in, store=False)
    while True:
        sampler.reset()
        state = sampler.run_mcmc(state, 100, thin_by=size)
        acceptance = float(sampler.acceptance_fraction.mean())
        yield Block(sampler.get_chain().swapaxes(0, 1), diagnostics={"acceptance": acceptance})


@hookimpl
def hepinfer_plugin():
    """The backends of this plugin."""
    return sampler_backends(
        "emcee",
        chains,
        api_version=1,
        summary="The affine-invariant ensemble sampler of emcee.",
        options=EmceeOptions,
        citation="D. Foreman-Mackey et al., Publ. Astron. Soc. Pac. 125 (2013) 306",
    )
