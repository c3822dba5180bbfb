"""The descriptors of the default and the plug-in prediction."""

from hepinfer.plugin import Backend
from hepinfer.plugin.prediction import AutoOptions, PredictOptions

PREDICT_BACKENDS = [
    Backend(
        name="auto",
        question="predict",
        api_version=1,
        summary="Plug-in for a regression without priors; otherwise the posterior predictive.",
        run="hepinfer_frequentist.predict:choose",
        options=AutoOptions,
        chooses=True,
    ),
    Backend(
        name="plug-in",
        question="predict",
        api_version=1,
        summary="A regression at its best fit, with propagated errors.",
        run="hepinfer_frequentist.predict:plug_in",
        unsuitable="hepinfer.model.regression.prediction:unsuitable",
        options=PredictOptions,
    ),
]
