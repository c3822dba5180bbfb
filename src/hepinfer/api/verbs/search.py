"""`hepinfer.search`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.search import Search


def search(
    model: Source = None,
    *,
    method: str | None = None,
    two_sided: bool | None = None,
    limits: bool | None = None,
    limit_points: int | None = None,
    limit_method: str | None = None,
    cl: float | None = None,
    alternative: str | None = None,
    toys: int | None = None,
    checks: bool | None = None,
    rice: bool | None = None,
    seed: int | None = None,
    precision: float | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    asimov: Literal["prefit", "postfit"] | None = None,
    inject: float | None = None,
    sidebands: bool | None = None,
    format: str | None = None,
    mass: float | None = None,
    mask: OneOrMore[str] | None = None,
    blind: OneOrMore[str] | None = None,
    poi: str | None = None,
    fix: ByName[float] | None = None,
    free: OneOrMore[str] | None = None,
    range: ByName[Ends] | None = None,
    observed: float | None = None,
    background: float | None = None,
    background_error: float | None = None,
    constraint: Literal["gaussian", "lognormal"] | None = None,
    control: float | None = None,
    tau: float | None = None,
    signal: float | None = None,
    measurement: str | None = None,
    patch: OneOrMore[Patch] | None = None,
    patch_name: str | None = None,
    **options: Any,
) -> Search:
    """Bump hunt, with its global significance.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Toys, importance-sampled where that pays, with checks.
        - ``toys``: Plain toys without signal.
        - ``importance``: Toys with a signal injected anywhere, reweighted.
        - ``upcrossings``: The Gross-Vitells bound; the Euler characteristic.
        - ``gaussian-process``: Draws of the local significance as a Gaussian field.
        - ``rule-of-thumb``: A trials factor of Z × range / 3σ.
    two_sided
        Count deficits as well as excesses; Z is then Φ⁻¹(1 − p/2). Default: False.
    limits
        Also give the observed and expected upper limits as curves over mass. Default: False.
    limit_points
        Number of masses on those curves. Default: 41.
    limit_method
        The method of those limits; by default that of `limit`.
    cl
        The level of those limits. Default: 0.95.
    alternative
        Check the background against this shape, as in bernstein:4; `auto` picks one by itself.
    toys
        Draw this many toys, whatever the precision. [auto, toys, importance, upcrossings,
        gaussian-process]
    checks
        Add the goodness of fit and the spurious signal. Default: True. [auto]
    rice
        Take the number of upcrossings from Rice's formula, without toys. Default: False.
        [upcrossings]
    seed
        Seed of the random numbers. The same seed gives the same answer on any workers. Default: 0.
    precision
        Run until the Monte Carlo error is this share of the answer (absolute for ln B10).
    workers
        Number of local cores to use; by default all, when that pays.
    scheduler
        Address of a Dask scheduler, or in Python a Dask client.
    asimov
        Answer on expected data, with nuisance parameters nominal or fitted to the unblinded data.
    inject
        The signal strength in that expected data; by default its fixed value, else 1 (limit: 0).
    sidebands
        Use the real data outside the blind windows, with the signal held: fit, yields and gof.
        Default: False.
    format, mass, mask, blind, poi, fix, free, range, observed, background, background_error
        As in `hepinfer.load`.
    constraint, control, tau, signal, measurement, patch, patch_name
        As in `hepinfer.load`.
    **options
        The options of a plugin's method or format; see `hepinfer.plugins`.

    Returns
    -------
    Search
        The best ``mass``, with its ``local`` and ``global_`` tails.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("search", locals())
