"""Frequentist backends: fits, limits, significances, intervals, and the checks of a review."""

from hepinfer.plugin import Backend, Question, hookimpl


@hookimpl
def hepinfer_questions() -> list[Question]:
    """The questions that this plugin answers by default."""
    return [
        Question(
            name="fit",
            api_version=1,
            summary="Best fit, with errors and correlations.",
            default_method="minuit",
            title="Best fit",
            rank=1,
        ),
        Question(
            name="limit",
            api_version=1,
            summary="Upper limit, with expected bands.",
            default_method="cls",
            asimov_signal=0.0,
            title="Upper limit",
            rank=2,
        ),
        Question(
            name="significance",
            api_version=1,
            summary="Discovery significance at a fixed mass.",
            default_method="auto",
            rank=3,
        ),
        Question(
            name="interval",
            api_version=1,
            summary="Two-sided confidence or credible interval.",
            default_method="auto",
            rank=4,
        ),
        Question(
            name="predict",
            api_version=1,
            summary="Prediction of new data, with its uncertainty.",
            default_method="auto",
            title="Prediction",
            rank=8,
        ),
        Question(
            name="scan",
            api_version=1,
            summary="Profile likelihood of one or two parameters.",
            default_method="profile",
            title="Likelihood scan",
            rank=9,
        ),
        Question(
            name="impacts",
            api_version=1,
            summary="Pulls, constraints and impacts of the nuisance parameters.",
            default_method="profile",
            title="Pulls and impacts",
            rank=10,
        ),
        Question(
            name="yields",
            api_version=1,
            summary="Expected counts before and after the fit.",
            default_method="fit",
            title="Data and model",
            rank=11,
        ),
        Question(
            name="gof",
            api_version=1,
            summary="Goodness of fit.",
            default_method="auto",
            title="Goodness of fit",
            rank=12,
        ),
        Question(
            name="coverage",
            api_version=1,
            summary="Frequentist coverage of a limit or interval method.",
            default_method="auto",
            rank=13,
        ),
        Question(
            name="compare",
            api_version=1,
            summary="Every applicable method's answer in one table.",
            default_method="all",
            title="Methods compared",
            rank=14,
        ),
        Question(
            name="sweights",
            api_version=1,
            summary="Event weights that project each sample out of a fit.",
            default_method="orthogonal",
            title="sWeights",
            rank=15,
        ),
    ]


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin. Their options load here, and not for ``hepinfer --help``."""
    from hepinfer_frequentist.declarations import methods

    return methods()
