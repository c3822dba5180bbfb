"""The methods that this plugin declares."""

from hepinfer.plugin import Backend
from hepinfer_lee.options import AutoSearchOptions, SearchOptions, ToyOptions, UpcrossingOptions

_GROSS_VITELLS = "E. Gross and O. Vitells, arXiv:1005.1891 and arXiv:1105.4355"
_METHODS = (
    ("auto", AutoSearchOptions, "Toys, importance-sampled where that pays, with checks."),
    ("toys", ToyOptions, "Plain toys without signal."),
    ("importance", ToyOptions, "Toys with a signal injected anywhere, reweighted."),
    (
        "upcrossings",
        UpcrossingOptions,
        "The Gross-Vitells bound; the Euler characteristic.",
    ),
    (
        "gaussian-process",
        ToyOptions,
        "Draws of the local significance as a Gaussian field.",
    ),
    ("rule-of-thumb", SearchOptions, "A trials factor of Z × range / 3σ."),
)


def methods() -> list[Backend]:
    """The backends of this plugin."""
    return [
        Backend(
            name=name,
            question="search",
            api_version=1,
            summary=summary,
            run=f"{__package__}.backends:{name.replace('-', '_')}",
            unsuitable=f"{__package__}.backends:"
            + ("unsearchable" if name in ("auto", "toys") else "not_a_spectrum"),
            options=accepted,
            citation=_GROSS_VITELLS,
            chooses=name == "auto",
        )
        for name, accepted, summary in _METHODS
    ]
