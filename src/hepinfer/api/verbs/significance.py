"""`hepinfer.significance`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.significance import Significance


def significance(
    model: Source = None,
    *,
    method: str | None = None,
    signed: bool | None = None,
    toys: int | None = None,
    importance: bool | None = None,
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
) -> Significance:
    """Discovery significance at a fixed mass.

    An option that is ``None`` has its default. Brackets name the methods that take it, if not all
    do.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: From sums, formulae or toys, whichever is valid and quickest.
        - ``asymptotic``: Z = √q₀.
        - ``toys``: Toys of q₀, with importance sampling in the tail.
        - ``summed``: What toys would give for a count over an uncertain background, from sums.
        - ``exact``: The Poisson tail, or with a control count the binomial test.
    signed
        Let a deficit give a negative Z. By default Z is never below 0. Default: False.
    toys
        Use this many toys, whatever precision they reach. [toys]
    importance
        Whether to draw toys near the data and weight them, which reaches any tail. Default: True.
        [toys]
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
    Significance
        ``z``, ``p`` and the numerical ``error`` of p.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("significance", locals())
