"""Yields and the goodness of fit of weighted data, whose bins have the variance Σw²."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from hepinfer.errors import InputError, NoAnswerError
from hepinfer.model.model import Model
from hepinfer.model.specification import ShapeChannel
from hepinfer.numerics import Array
from hepinfer.plugin import Options, delegate
from hepinfer.results import GoodnessOfFit, Yields
from hepinfer_frequentist import yields as plain_yields
from hepinfer_frequentist.asymptotic import ERROR_OF_Q
from hepinfer_frequentist.fit import valid_fit
from hepinfer_frequentist.options import YieldOptions

# Neighbouring bins are merged until they hold so many effective events. The variance of each is
# then known to 14%, which raises the mean of χ² by a few percent.
FEWEST_EVENTS = 50.0
# Unbinned data start in so many bins, and end in at most 2n^0.4, as is usual for χ² tests.
FINE_BINS = 200
LEAST_P = 1e-300  # smaller p-values are near underflow, and are given as this bound


def yields(model: Model, options: YieldOptions) -> Yields:
    """The yields with sandwich errors, and the data with the errors √Σw².

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    result = plain_yields.yields(model, options)
    channels = dict(result.channels)
    for channel in model.spec.shape_channels:
        variables = sum(not each.conditional for each in channel.observables)
        for column, observable in enumerate(channel.observables):
            name = channel.name
            if variables > 1:
                name += f":{observable.name}"
            if channel.weighted and name in channels and not observable.conditional:
                edges = np.array(channels[name].edges)
                variances = _sums(channel, column, edges)[1]
                if observable.edges is not None:  # the result may have merged the data's bins
                    variances = np.histogram(observable.edges[:-1], edges, weights=variances)[0]
                errors = tuple(np.sqrt(variances).tolist())
                channels[name] = replace(channels[name], observed_errors=errors)
    return replace(result, channels=channels)


def _sums(channel: ShapeChannel, column: int, edges: Array) -> tuple[Array, Array, Array]:
    """Σw, Σw² and Σw⁴ in bins. A histogram's weights are taken to be equal within each bin."""
    if channel.variances is not None:
        events = np.maximum(channel.observed**2, channel.variances)
        fourth = channel.variances**3 / np.where(events > 0, events, 1.0)
        return channel.observed, channel.variances, fourth
    if not channel.unbinned:
        return channel.observed, channel.observed, channel.observed
    values = channel.observed[:, column]
    weights = np.ones(len(values)) if channel.weights is None else channel.weights
    sums, squares, fourth = (np.histogram(values, edges, weights=weights**n)[0] for n in (1, 2, 4))
    return sums, squares, fourth


def _merged(
    sums: Array, squares: Array, fourth: Array, rates: Array, events: float
) -> tuple[list[int], Array]:
    """The first bin of each run of bins that holds so many effective ``events``, and its variance.

    A run also ends if it lacks over half of a prediction that would hold that many, even at the
    largest weight. Its variance is then that of the prediction at this weight.
    """
    largest = np.sqrt(fourth[squares > 0] / squares[squares > 0]).max(initial=0.0)
    starts = [0]
    variances = []
    for end in range(1, len(squares) + 1):
        run = slice(starts[-1], end)
        variance = squares[run].sum()
        predicted = rates[run].sum()
        if variance**2 >= events * fourth[run].sum() > 0:
            variances.append(variance)
        elif predicted >= FEWEST_EVENTS * largest > 0 and sums[run].sum() < predicted / 2:
            variances.append(max(variance, predicted * largest))
        else:
            continue
        starts.append(end)
    if variances:  # what is left over joins the last run
        variances[-1] += squares[starts[-1] :].sum()
    return starts[:-1], np.array(variances)


def gof(model: Model, options: Options) -> GoodnessOfFit:
    """The least χ² = Σ (Σw − ν)² / Σw² plus the constraints, for a model that is linear nearby.

    Parameters
    ----------
    model, options
        The model with its weighted data, and the options of the question.
    """
    spec = model.spec
    if (
        spec.template_channels
        or spec.regressions
        or spec.terms
        or any(len(channel.observables) > 1 for channel in spec.shape_channels)
    ):
        raise InputError(
            "With weighted data, only channels of shapes in one variable can be tested. Leave "
            "out the others (--mask), or look at `yields`."
        )
    found = valid_fit(model)
    binned = model.in_bins(FINE_BINS)
    pulls, slopes = _constraint_rows(model, found.x)
    for channel, term, own in zip(spec.shape_channels, binned.terms, binned.columns, strict=False):
        bins = term.poisson_bins
        assert bins is not None and bins.regions[0].edges is not None
        sums, squares, fourth = _sums(channel, 0, bins.regions[0].edges)
        total = squares.sum() ** 2 / (fourth.sum() or 1.0)
        events = max(FEWEST_EVENTS, total**0.6 / 2) if channel.unbinned else FEWEST_EVENTS
        rates, jacobian = (each[0] for each in bins.jacobian(found.x[None, own]))
        starts, variances = _merged(sums, squares, fourth, rates, events)
        if not starts:
            raise NoAnswerError(
                f"Channel {channel.name!r} has under {FEWEST_EVENTS:g} effective events, too few "
                "for χ². Leave it out (--mask), or look at `yields`."
            )
        errors = np.sqrt(variances)
        pulls.append(np.add.reduceat(sums - rates, starts) / errors)
        slopes.append(np.zeros((len(starts), len(found.x))))
        slopes[-1][:, own] = np.add.reduceat(jacobian, starts) / errors[:, None]

    moving = model.free & ~np.isin(model.names, found.at_bound)
    design = (np.vstack(slopes) * np.sqrt(np.diag(found.covariance)))[:, moving]
    residuals = np.concatenate(pulls)
    shift, _, rank, _ = np.linalg.lstsq(design, residuals)
    dof = len(residuals) - int(rank)
    if dof < 1:
        raise NoAnswerError(
            f"The weighted data fill too few bins of {FEWEST_EVENTS:g} effective events to leave "
            "a degree of freedom. Look at `yields`."
        )
    statistic = float(np.sum((residuals - design @ shift) ** 2))
    p, lower = special.chdtrc(dof, [statistic, statistic + ERROR_OF_Q]).tolist()
    note = (
        "The data are weighted, so the statistic is χ² with the variances Σw², in bins of at "
        f"least {FEWEST_EVENTS:g} effective events."
    )
    return GoodnessOfFit(
        statistic=statistic,
        dof=dof,
        p=max(p, LEAST_P),
        error=p - lower,
        bound=p < LEAST_P,
        notes=(note,),
    )


def _constraint_rows(model: Model, x: Array) -> tuple[list[Array], list[Array]]:
    """The pulls of the auxiliary measurements, and their slopes by the parameters."""
    _, gradient, diagonal = model.auxiliary.derivatives(x[None], model.observed.auxiliary)
    constrained = np.flatnonzero(diagonal[0] > 0)
    roots = np.sqrt(diagonal[0, constrained])
    unit = np.eye(len(x))
    pulls = [gradient[0, constrained] / roots]
    slopes = [unit[constrained] * roots[:, None]]
    for joint in model.spec.constraints:
        own = [model.index(name) for name in joint.names]
        whitening = np.linalg.inv(np.linalg.cholesky(joint.covariance))
        pulls.append(whitening @ (joint.observed - x[own]))
        slopes.append(whitening @ unit[own])
    return pulls, slopes


def default_gof(model: Model, options: Options) -> GoodnessOfFit:
    """The one method of `gof` for a ``model`` with weighted data, with these ``options``."""
    result: GoodnessOfFit = delegate("gof", "asymptotic", model, options, "the data are weighted")
    return result
