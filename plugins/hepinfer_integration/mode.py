"""The maximum of the posterior."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hepinfer.errors import NoAnswerError
from hepinfer.fitting import confirm, fit_result
from hepinfer.model.model import Model
from hepinfer.model.priors import Flat
from hepinfer.plugin.bayesian import PriorOptions
from hepinfer.posterior import Posterior, prior_of
from hepinfer.results import Fit


def fit(model: Model, options: PriorOptions) -> Fit:
    """The point of highest posterior density, with errors from the curvature there.

    It depends on the parametrisation. ``twice_nll`` is that of the likelihood alone.

    Parameters
    ----------
    model, options
        As every backend gets them.
    """
    posterior = Posterior(model, options.prior, options.priors)
    posterior.check()
    _refuse_poles(posterior)
    with_prior = [n for n in posterior.names if not isinstance(prior_of(posterior.model, n), Flat)]
    posterior.model.check_maximum(posterior.mode, held=with_prior)
    found = confirm(posterior.joint, posterior.mode)
    result = fit_result(posterior.joint, found)
    return replace(
        result,
        twice_nll=-2 * float(model.log_likelihood(found.x)[0]),
        notes=(*result.notes, *posterior.notes),
        diagnostics={
            **result.diagnostics,
            "prior": posterior.label,
            "log_posterior": float(posterior.log_density(found.x)[0]),
        },
    )


def _refuse_poles(posterior: Posterior) -> None:
    """A prior such as 1/√s can make the density grow without limit towards a bound."""
    space = posterior.space
    for i, name in enumerate(posterior.names):
        for bound, inwards in ((space.low[i], 1), (space.high[i], -1)):
            if name in posterior.prior.term.names and np.isfinite(bound):
                x = space.to_model(space.centre).repeat(2, axis=0)
                x[:, space.free[i]] = bound + inwards * space.widths[i] * np.array([1e-13, 1e-15])
                near, nearer = posterior.log_density(x)
                if nearer > near + 0.01 > -np.inf:
                    raise NoAnswerError(
                        f"The posterior density is infinite at {name} = {bound:g}, so it has no "
                        "maximum with errors. Use `interval --method hpd`, or another prior."
                    )
