"""Declares the method of `sweights`. It writes tables, so it is part of the core."""

from __future__ import annotations

from hepinfer.plugin.descriptors import Backend, hookimpl

_CITATION = (
    "M. Pivk and F. R. Le Diberder, Nucl. Instrum. Meth. A 555 (2005) 356; "
    "H. Dembinski, M. Kenzie, C. Langenbruch and M. Schmelling, arXiv:2112.04574"
)


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The method. Its options load here, and not for ``hepinfer --help``."""
    from hepinfer.api.splot_options import SWeightOptions

    run = "hepinfer.api.splot:sweights"
    return [
        Backend(
            name="orthogonal",
            question="sweights",
            api_version=1,
            summary="sPlot's weights, or other orthogonal weight functions.",
            run=run,
            weighted=run,
            options=SWeightOptions,
            citation=_CITATION,
        )
    ]
