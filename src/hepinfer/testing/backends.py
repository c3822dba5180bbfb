"""Checks that a backend gives right answers, honest errors, and results that behave."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hepinfer.api.loading import load
from hepinfer.errors import HepinferError
from hepinfer.fitting.profile import best_fit
from hepinfer.plugin.dispatch import find
from hepinfer.results.base import Result
from hepinfer.testing import examples
from hepinfer.testing.cases import CASES, GENERAL_CASES, no_claims
from hepinfer.testing.claims import Case, Claim
from hepinfer.testing.failures import checking
from hepinfer.testing.results import check_plots, check_result
from hepinfer.testing.seeds import check_seeds
from hepinfer.testing.subject import Subject, numbers

# One toy can give the observed answer by chance, as when both have a deficit.
_REPLACEMENTS = 6


class _Answer(NamedTuple):
    case: Case
    result: Result
    claims: list[Claim]

    @property
    def relative_error(self) -> float:
        return max((claim.error / claim.unit for claim in self.claims), default=0.0)


def check_backend(
    question: str,
    method: str,
    *,
    only: str | None = None,
    cases: Iterable[Case] = (),
    models: Mapping[str, Any] | None = None,
    seeds: int = 10,
    reads_data: bool = True,
    **options: Any,
) -> list[str]:
    """Check an installed backend, of a built-in question or of a plugin's own.

    Each answer must lie within four of its errors of the right one, and each error must meet the
    precision asked for and match the scatter over seeds. The result must agree with itself,
    print, plot and survive JSON. The backend must follow replaced data, give the same numbers
    from one seed on one worker and on two, and neither print, warn nor change the model. It must
    answer or cleanly refuse a model whose signal is zero everywhere.

    It may refuse some of the kit's models, but not all, and not one that it answered with other
    data or options.

    Parameters
    ----------
    question, method
        The backend.
    only
        The name of the one case to try, for a slow method.
    cases
        Further cases with right answers. It must answer them all.
    models
        Further models by name, each anything that `hepinfer.load` reads. It must answer them all,
        and they get the checks that need no right answer. A question that the kit does not know
        is asked of the kit's examples only if there are neither ``cases`` nor ``models``.
    seeds
        The least number of seeds to compare. More of them find smaller faults in the errors.
    reads_data
        ``False`` if the answer is not meant to depend on the observed data, in any of the cases.
    **options
        For the backend, such as a coarse ``precision`` to save time.

    Returns
    -------
    list of str
        The names of the cases that it answered.
    """
    backend = find(question, method)
    assert backend.summary, "The backend has no summary"
    fields = backend.options.model_fields
    for name, field in fields.items():
        assert field.description, f"The option {name!r} has no docstring, and so no help"
    own = list(cases)
    for name, source in (models or {}).items():
        own.append(Case(name, partial(load, source), no_claims))
    kit = CASES.get(question, () if own else GENERAL_CASES)
    usable = [case for case in (*kit, *own) if case.needs is None or case.needs in fields]
    chosen = [case for case in usable if only in (None, case.name)]
    assert chosen, f"There is no case {only!r}. Choose from {[case.name for case in usable]}"

    subject = Subject(question, method, options)
    answers = _answer_all(subject, chosen, required={case.name for case in own})
    with checking(f"{subject}, case {answers[0].case.name!r}"):
        check_plots(answers[0].result)
    # Errors are tested where they are largest. Without claims that is unknown, so on every model.
    noisiest = max(answers, key=lambda found: found.relative_error)
    has_seen_other_data = any(found.case.follows for found in answers)
    for found in answers:
        with checking(f"{subject}, case {found.case.name!r}"):
            if found is noisiest or not found.claims:
                check_seeds(subject, found.case, found.result, seeds)
            if reads_data and only is None and not has_seen_other_data:
                _check_replaced_data(subject, found)
    with checking(f"{subject}, no signal"), contextlib.suppress(HepinferError):
        result = subject.ask(examples.counts([3, 1], [0, 0], [2, 2]), options)
        check_result(result)
        check_plots(result)
    return [found.case.name for found in answers]


def _answer_all(subject: Subject, cases: list[Case], required: set[str]) -> list[_Answer]:
    """The checked answers to those cases that the backend does not refuse."""
    answers: dict[str, _Answer] = {}
    refusals = []
    for case in cases:
        options = subject.options_for(case)
        with checking(f"{subject}, case {case.name!r}"):
            model = case.model()
            try:
                result = subject.ask(model, options)
            except HepinferError as refusal:
                assert case.name not in required, f"It refused: {refusal}"
                assert case.follows not in answers, (
                    f"It answered {case.follows!r}, but refused the same model with other data "
                    f"or options: {refusal}"
                )
                refusals.append(str(refusal))
                continue
            claims = subject.checked_claims(case, result, options["precision"])
            check_result(result)
            answers[case.name] = _Answer(case, result, claims)
    assert answers, f"{subject} refused every case: {refusals}"
    return list(answers.values())


def _check_replaced_data(subject: Subject, found: _Answer) -> None:
    """Toys in place of the observed data must change the answer."""
    model = found.case.model()
    options = subject.options_for(found.case)
    rng = np.random.default_rng(options["seed"])
    try:
        toys = model.simulate(best_fit(model).x[0], rng, _REPLACEMENTS)
    except HepinferError:  # a model need not have a best fit, or simulate
        return

    def changes_answer(k: int, label: str) -> bool:
        try:
            result = subject.ask(model.with_data(toys.take([k]), label), options)
        except HepinferError:
            return label != "replaced"  # a question may have no meaning for expected data
        return numbers(result) != numbers(found.result)

    for label in ("replaced", "pre-fit Asimov"):
        assert any(changes_answer(k, label) for k in range(_REPLACEMENTS)), (
            f"It refused or ignored replaced data: none of {_REPLACEMENTS} toys, labelled "
            f"{label!r}, gave another answer. Read the data from `model.observed`. If the answer "
            "needs none, say reads_data=False"
        )
