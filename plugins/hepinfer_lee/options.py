"""The options of the search backends."""

from __future__ import annotations

from pydantic import Field

from hepinfer.plugin import Level, Options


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
