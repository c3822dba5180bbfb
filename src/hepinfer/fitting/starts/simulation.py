"""The transform that fits shapes to their simulation, and constrains the fit to data with them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hepinfer.errors import HepinferError, InputError, NoAnswerError, nearest
from hepinfer.fitting.minuit import Confirmation, confirm
from hepinfer.fitting.profile import best_fit
from hepinfer.fitting.starts.shapes import with_shape_starts
from hepinfer.fitting.summary import fit_result
from hepinfer.model.model import Model
from hepinfer.model.parameters import Parameter
from hepinfer.model.specification import JointConstraint, ShapeChannel, ShapeSample, Specification
from hepinfer.model.specification.whole import names_below
from hepinfer.model.weighting import Simulation

SIMULATION_GROUP = "simulated shapes"
"""The group under which the impacts of the constrained parameters are summed."""

_YIELD = "simulated events"  # no parameter of a file has a space in its name
# In −ln L. The fit goes on until rounding stops it, since its errors are differences about it.
TOLERANCE = 1e-18
FEWEST_EVENTS = 50  # with fewer, the error of a width is itself uncertain by over 25%


def with_simulated_shapes(spec: Specification) -> Specification:
    """``spec`` with a joint constraint in place of each sample's simulation."""
    channels = {channel.name: channel for channel in spec.channels}
    for channel in spec.shape_channels:
        for sample in channel.shapes:
            if sample.simulation is None:
                continue
            try:
                spec = _constrained(spec, channel, sample, sample.simulation)
            except HepinferError as error:
                place = channel.place or f"Channel {channel.name!r}"
                raise type(error)(f"{place}: simulation of {sample.name!r}: {error}") from None
        shapes = tuple(replace(sample, simulation=None) for sample in channel.shapes)
        channels[channel.name] = replace(channel, shapes=shapes)
    return replace(spec, channels=tuple(channels.values()))


def _constrained(
    spec: Specification, channel: ShapeChannel, sample: ShapeSample, simulation: Simulation
) -> Specification:
    if any(p.choices and not p.fixed and p.name in sample.density.names for p in spec.parameters):
        raise InputError(
            "its shape is a choice, whose functions have no common fit to constrain them. Give it "
            "one function, or remove 'simulation'."
        )
    model = _model_of(spec, channel, sample, simulation)
    fitted = [p.name for p in model.parameters if not p.fixed and p.name != _YIELD]
    # What is measured or searched for in the data cannot be known from the simulation.
    free = {*simulation.free_in_data, *spec.pois, *spec.search_over}
    names = tuple(name for name in fitted if name not in free)
    if not fitted:
        raise InputError("its shape has no free parameter. Free one, or remove 'simulation'.")
    if twice := [name for joint in spec.constraints for name in joint.names if name in names]:
        raise InputError(
            f"{twice[0]!r} is constrained by another simulation too. Give 'simulation' to one of "
            "the samples that share it, or list it under 'free_in_data'."
        )
    found = _valid_fit(model, names)

    parameters = []
    for parameter in spec.parameters:
        name = parameter.name
        if name in names or (name in fitted and parameter.start_is_guess):
            start = float(found.x[model.index(name)])
            parameter = replace(parameter, start=start, start_is_guess=False)
        if name in names:
            parameter = replace(parameter, group=parameter.group or SIMULATION_GROUP)
        if name in simulation.simulated_at and parameter.start_is_guess:
            start = float(np.clip(simulation.simulated_at[name], parameter.low, parameter.high))
            parameter = replace(parameter, start=start, start_is_guess=False)
        parameters.append(parameter)
    spec = replace(spec, parameters=tuple(parameters))
    if not names:
        return spec
    own = [model.index(name) for name in names]
    joint = JointConstraint(names, found.x[own], found.covariance[np.ix_(own, own)])
    note = (
        f"Channel {channel.name!r}: {len(simulation.observed)} simulated events of "
        f"{sample.name!r} constrain {', '.join(names)}."
    )
    return replace(spec, constraints=(*spec.constraints, joint), notes=(*spec.notes, note))


def _model_of(
    spec: Specification, channel: ShapeChannel, sample: ShapeSample, simulation: Simulation
) -> Model:
    """The sample's shape alone, with the simulated events as its data."""
    weights = simulation.weights
    if not len(simulation.observed) or (weights is not None and weights.sum() <= 0):
        raise InputError("it has no events in the range, or their weights add up to 0 or less.")
    if weights is not None:  # the scale changes no result, and this one suits the tolerances
        weights = weights * weights.sum() / (weights @ weights)
    events = len(simulation.observed) if weights is None else weights.sum()
    if events < FEWEST_EVENTS:
        raise NoAnswerError(
            f"it has {events:.2g} effective events, and a Gaussian constraint needs "
            f"{FEWEST_EVENTS}. Simulate more, or fix the shape's parameters."
        )
    used = names_below(sample.density.names, spec.formulas)
    for name in (*simulation.free_in_data, *simulation.simulated_at):
        if name not in used:
            raise InputError(f"its shape has no parameter {name!r}. {nearest(name, used)}")
    parameters = [Parameter(_YIELD, 1.0, 0.0, start_is_guess=True)]
    for parameter in spec.parameters:
        if parameter.name in simulation.simulated_at:
            value = simulation.simulated_at[parameter.name]
            parameters.append(Parameter(parameter.name, value, fixed=True))
        elif parameter.name in used:
            # A nuisance parameter has its nominal value in the simulation.
            held = parameter.fixed or parameter.constraint is not None
            parameters.append(replace(parameter, fixed=held, constraint=None))
    alone = ShapeChannel(
        name=channel.name,
        observables=tuple(replace(o, edges=None, template_edges=None) for o in channel.observables),
        observed=simulation.observed,
        shapes=(ShapeSample(sample.name, sample.density, _YIELD, normalisation="range"),),
        weights=weights,
        place="its fit",
    )
    formulas = {name: formula for name, formula in spec.formulas.items() if name in used}
    return Model(with_shape_starts(Specification(tuple(parameters), (alone,), formulas=formulas)))


def _valid_fit(model: Model, constrained: tuple[str, ...]) -> Confirmation:
    """The fit, if a Gaussian can stand for it."""
    found = confirm(model, best_fit(model, tolerance=TOLERANCE).x[0])
    if found.at_bound and constrained:
        name = found.at_bound[0]
        raise NoAnswerError(
            f"{name!r} ends on its bound, {found.x[model.index(name)]:g}, where no Gaussian "
            "describes its error. Fix it or widen its range under 'parameters', or choose a "
            "simpler shape."
        )
    if found.undetermined:
        raise NoAnswerError(
            f"it does not determine {', '.join(found.undetermined)}. Fix one under 'parameters', "
            "or give its value in the simulation under 'simulated_at'."
        )
    result = fit_result(model, found)
    if not result.valid:
        raise NoAnswerError(result.notes[0])
    return found
