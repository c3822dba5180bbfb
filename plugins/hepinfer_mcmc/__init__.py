"""Markov chain Monte Carlo: each sampler gives `sample` and a Bayesian `limit`."""

from hepinfer.plugin import Backend, Question, hookimpl


@hookimpl
def hepinfer_questions() -> list[Question]:
    """The questions that this plugin answers by default."""
    return [
        Question(
            name="sample",
            api_version=1,
            summary="Draws from the posterior.",
            default_method="hmc",
            title="Posterior",
            rank=7,
        ),
    ]


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin. Their options load here, and not for ``hepinfer --help``."""
    from hepinfer_mcmc.declarations import methods

    return methods()
