"""The options of the search backends."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from hepinfer.plugin import Level, Many, Options


class SearchOptions(Options):
    two_sided: bool = False
    """Count deficits as well as excesses; Z is then Φ⁻¹(1 − p/2)."""
    limits: bool = False
    """Also give the observed and expected upper limits as curves over mass."""
    limit_points: int = Field(41, ge=2, le=2000)
    """Number of masses on those curves."""
    limit_method: str | None = None
    """The method of those limits; by default that of `limit`."""
    cl: Level = 0.95
    """The level of those limits."""
    alternative: str | None = None
    """Check the background against this shape, as in bernstein:4; `auto` picks one by itself."""


class ToyOptions(SearchOptions):
    toys: int | None = Field(None, ge=10, le=10**12)
    """Draw this many toys, whatever the precision."""


class UpcrossingOptions(ToyOptions):
    rice: bool = False
    """Take the number of upcrossings from Rice's formula, without toys."""


class AutoSearchOptions(ToyOptions):
    checks: bool = True
    """Add the goodness of fit and the spurious signal."""


class FunctionOptions(Options):
    function: Many[str] = ()
    """FAMILY:DEGREE of a background function to study; by default those of the model's choice."""
    index: str | None = None
    """The index of the choice to study, if the model has several."""


class BiasOptions(FunctionOptions):
    strength: float | None = Field(None, allow_inf_nan=False)
    """The signal in the toys; by default twice its error."""
    cl: Level = 0.6827
    """The level of the intervals whose coverage is counted."""
    toys: int | None = Field(None, ge=10, le=1_000_000)
    """Draw this many toys from each function, whatever the precision."""


class SpuriousOptions(FunctionOptions):
    template: Any = None
    """An analysis with the same channels whose data is simulated background; by default the
    Asimov data of each function."""


class FTestOptions(Options):
    family: str | None = None
    """bernstein, chebyshev, exp_polynomial or power_law; by default the background's own."""
    channel: str | None = None
    """The channel whose background is tested, if there are several."""
    max_degree: int = Field(6, ge=0, le=19)
    """The highest degree that may be chosen."""
    threshold: Level = 0.05
    """The next degree is needed if the p-value of its gain is below this."""
    toys: int | None = Field(None, ge=10, le=1_000_000)
    """Take every p-value from this many toys, even where χ² holds."""
