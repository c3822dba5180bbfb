"""Bump hunts, the look-elsewhere effect, and studies of the background function."""

from hepinfer.plugin import Backend, Question, hookimpl


@hookimpl
def hepinfer_questions() -> list[Question]:
    """The questions that this plugin answers by default."""
    return [
        Question(
            name="search",
            api_version=1,
            summary="Bump hunt, with its global significance.",
            default_method="auto",
            title="Bump hunt",
            rank=5,
        ),
        Question(
            name="bias",
            api_version=1,
            summary="Pulls and coverage when the background function is wrong.",
            default_method="toys",
            result="hepinfer.results:Bias",
            title="Bias study",
            rank=20,
        ),
        Question(
            name="spurious",
            api_version=1,
            summary="The signal that is fitted to background alone.",
            default_method="fit",
            result="hepinfer.results:Spurious",
            title="Spurious signal",
            rank=21,
        ),
        Question(
            name="ftest",
            api_version=1,
            summary="The degree that a background function needs.",
            default_method="auto",
            result="hepinfer.results:FTest",
            title="F-test",
            rank=22,
        ),
    ]


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin. Their options load here, and not for ``hepinfer --help``."""
    from hepinfer_lee.declarations import methods

    return methods()
