"""`hepinfer.load`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations

from typing import Any, Literal

from hepinfer.api.keywords import ByName, Ends, OneOrMore, Patch, load_call
from hepinfer.api.loading import Source
from hepinfer.model.model import Model


def load(
    source: Source = None,
    /,
    *,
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
    workers: int | None = None,
    **options: Any,
) -> Model:
    """Build a model.

    Parameters
    ----------
    source
        An analysis file, a pyhf workspace, a HistFactory XML file, a Combine datacard or a file in
        a plugin's format; a mapping with the content of either of the first two; a model to
        override; or a list of these, which are combined. Leave it out for a counting experiment.
    format
        The format of the model, as `hepinfer.plugins` names it; by default its content decides.
    mass
        A datacard's $MASS, or the value at which to fix a floating mass.
    mask
        A channel to leave out; * and ? match several.
    blind
        A channel whose data is never read (* and ? match several), or CHANNEL:LOW:HIGH for a window
        of its variable. Results are then expected ones.
    poi
        The parameter of interest.
    fix
        ``{NAME: VALUE}``: hold a parameter, or pick a function of a choice by its name.
    free
        A parameter to fit although the file fixes it.
    range
        ``{NAME: (LOW, HIGH)}``: bound a parameter.
    observed
        The count of a counting experiment, in place of a model file.
    background
        Its expected background.
    background_error
        The uncertainty of that background.
    constraint
        The form of that uncertainty; gaussian by default.
    control
        The count in a control region, in place of a background.
    tau
        The control region's expected background over the signal region's.
    signal
        The signal count at s = 1; by default 1, so that s is a number of events.
    measurement
        The measurement of a workspace or XML file; by default the first.
    patch
        A JSON patch or patchset to apply to a pyhf workspace.
    patch_name
        The patch to take from a patchset. Without it, `limit` does them all.
    workers
        The number of threads that fill histograms from ntuples.
    **options
        The options of a plugin's format.

    Returns
    -------
    Model
        What every verb takes.

    Raises
    ------
    InputError
        If the source or an option cannot be used.
    """
    return load_call(locals())
