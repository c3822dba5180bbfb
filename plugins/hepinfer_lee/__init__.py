"""Bump hunts and the look-elsewhere effect."""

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
    ]


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin. Their options load here, and not for ``hepinfer --help``."""
    from hepinfer_lee.declarations import methods

    return methods()
