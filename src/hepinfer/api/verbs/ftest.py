"""`hepinfer.ftest`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, answer_call
from hepinfer.api.loading import Source
from hepinfer.results.functions import FTest


def ftest(
    model: Source = None,
    *,
    method: str | None = None,
    family: str | None = None,
    channel: str | None = None,
    max_degree: int | None = None,
    threshold: float | None = None,
    toys: int | None = None,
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
) -> FTest:
    """The degree that a background function needs.

    An option that is ``None`` has its default.

    Parameters
    ----------
    model
        A model, or anything that `hepinfer.load` reads; none for a counting experiment.
    method
        By default ``auto``. Plugins may add to these:

        - ``auto``: Likelihood ratios of successive degrees: χ² where that holds, else toys.
    family
        bernstein, chebyshev, exp_polynomial or power_law; by default the background's own.
    channel
        The channel whose background is tested, if there are several.
    max_degree
        The highest degree that may be chosen. Default: 6.
    threshold
        The next degree is needed if the p-value of its gain is below this. Default: 0.05.
    toys
        Take every p-value from this many toys, even where χ² holds.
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
    FTest
        The ``degree`` that is needed, and all tested ``degrees``.

    Raises
    ------
    InputError
        If the model or an option cannot be used, or the method does not apply.
    NoAnswerError
        If no trustworthy answer was reached.
    """
    return answer_call("ftest", locals())
