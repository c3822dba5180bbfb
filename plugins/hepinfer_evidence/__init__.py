"""Evidence backends: Bayes factors by quadrature, importance, bridge and nested sampling."""

from hepinfer.plugin import Backend, Question, hookimpl


@hookimpl
def hepinfer_questions() -> list[Question]:
    """The questions that this plugin answers by default."""
    return [
        Question(
            name="evidence",
            api_version=1,
            summary="Bayes factor of a signal against none, or of two models.",
            default_method="auto",
            title="Bayes factor",
            rank=6,
        ),
    ]


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin. Their options load here, and not for ``hepinfer --help``."""
    from hepinfer_evidence.declarations import methods

    return methods()
