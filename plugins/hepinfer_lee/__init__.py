"""Bump hunts and the look-elsewhere effect."""

from hepinfer.plugin import Backend, hookimpl
from hepinfer_lee import options

_GROSS_VITELLS = "E. Gross and O. Vitells, arXiv:1005.1891 and arXiv:1105.4355"
_METHODS = (
    ("auto", options.AutoOptions, "Toys, importance-sampled where that pays, with checks."),
    ("toys", options.ToyOptions, "Plain toys without signal."),
    ("importance", options.ToyOptions, "Toys with a signal injected anywhere, reweighted."),
    (
        "upcrossings",
        options.UpcrossingOptions,
        "The Gross-Vitells bound; the Euler characteristic.",
    ),
    (
        "gaussian-process",
        options.ToyOptions,
        "Draws of the local significance as a Gaussian field.",
    ),
    ("rule-of-thumb", options.SearchOptions, "A trials factor of Z × range / 3σ."),
)


@hookimpl
def hepinfer_plugin() -> list[Backend]:
    """The backends of this plugin."""
    return [
        Backend(
            name=name,
            question="search",
            api_version=1,
            summary=summary,
            run=f"{__name__}.backends:{name.replace('-', '_')}",
            unsuitable=f"{__name__}.backends:"
            + ("unsearchable" if name in ("auto", "toys") else "not_a_spectrum"),
            options=accepted,
            citation=_GROSS_VITELLS,
            chooses=name == "auto",
        )
        for name, accepted, summary in _METHODS
    ]
