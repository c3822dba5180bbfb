"""Bayesian answers from closed forms and quadrature."""

from hepinfer.plugin import Backend, hookimpl


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin. Their options load here, and not for ``hepinfer --help``."""
    from hepinfer_integration.declarations import methods

    return methods()
