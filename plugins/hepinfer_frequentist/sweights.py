"""sWeights. The core computes and writes them, since analysis files use them too."""

from __future__ import annotations

from hepinfer import sample_weights
from hepinfer.model.model import Model
from hepinfer.results import SWeights
from hepinfer_frequentist.options import SWeightOptions


def sweights(model: Model, options: SWeightOptions) -> SWeights:
    """The weights of every sample of an unbinned channel.

    Parameters
    ----------
    model, options
        The model with the observed data, and the options of the question.
    """
    return sample_weights(model, options.channel, options.variance, options.output)
