"""Backends that are wrong in one way each. The kit must reject them, and say what is wrong.

Each is a function of ``ask``, which gives the right answer, and of the model and options.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtri

from hepinfer.errors import NoAnswerError
from hepinfer.plugin import backends, delegate
from hepinfer.testing import check_backend

WRONG = []
FIRST_SEEN = {}


def wrong(question, method, complaint, **checked_with):
    def collect(fault):
        row = (question, method, fault, complaint, checked_with)
        WRONG.append(pytest.param(*row, id=fault.__name__))
        return fault

    return collect


@pytest.fixture
def altered(install):
    def build(question, method, fault):
        def run(model, options):
            def ask(other=model, **more):
                return delegate(question, method, other, options, **more)

            return fault(ask, model, options)

        return install(replace(backends(question)[method], name="faulty", run=run))

    return build


def noisy(result, options, *, bias=0.0, scatter=0.0, error=0.0):
    """The limit with a bias, noise and a reported error, each a share of it."""
    noise = np.random.default_rng(options.seed).normal()
    limit = result.limit * (1 + bias + scatter * noise)
    return replace(result, limit=limit, error=error * limit)


def with_p(result, p):
    return replace(result, p=p, log_p=math.log(p), z=-ndtri(p))


def without_offset(model):
    return model.with_parameters(fix={"offset": 0}) if "offset" in model.names else model


@wrong("limit", "asymptotic", "limit has an error of .* precision=0.02 asks for")
def far_too_high_with_a_large_error(ask, model, options):
    return noisy(ask(), options, bias=0.7, error=0.19)


@wrong("limit", "asymptotic", "No error excuses", precision=0.3)
def far_too_high_at_a_coarse_precision(ask, model, options):
    return noisy(ask(), options, bias=0.7, error=0.19)


@wrong("limit", "asymptotic", "limit is .* should be")
def a_bias_hidden_by_the_error_asked_for(ask, model, options):
    return noisy(ask(), options, bias=0.03, error=options.precision)


@wrong("limit", "asymptotic", "averaged over 12 seeds", seeds=12)
def a_bias_hidden_by_noise(ask, model, options):
    return noisy(ask(), options, bias=0.06, scatter=0.02, error=0.02)


@wrong("limit", "asymptotic", "error is understated")
def understated_error(ask, model, options):
    return noisy(ask(), options, scatter=0.01, error=0.002)


@wrong("limit", "asymptotic", "ignores cl")
def ignores_cl(ask, model, options):
    return replace(ask(cl=0.95), cl=options.cl)


@wrong("limit", "asymptotic", "ignores the nuisance parameter")
def ignores_the_nuisance_parameter(ask, model, options):
    return ask(without_offset(model))


@wrong("limit", "exact", "ignores replaced data")
def keeps_the_first_data(ask, model, options):
    return ask(FIRST_SEEN.setdefault(model.names, model))


@wrong("limit", "quadrature", "ignores the prior")
def ignores_the_prior(ask, model, options):
    return ask(prior="flat", expected=False)


@wrong("limit", "asymptotic", "lists the bands from")
def reversed_bands(ask, model, options):
    result = ask()
    return replace(result, expected=result.expected[::-1])


@wrong("limit", "asymptotic", "−2σ expected limit is")
def bands_without_width(ask, model, options):
    result = ask()
    return replace(result, expected=(result.expected[2],) * 5)


@wrong("limit", "exact", "answered 'counting', but refused the same model")
def refuses_all_but_one_count(ask, model, options):
    if model.observed.parts[0].sum() != 1080:
        raise NoAnswerError("Too hard.")
    return ask()


@wrong("fit", "minuit", "fits a fixed parameter")
def frees_fixed_parameters(ask, model, options):
    freed = tuple(replace(p, fixed=False) for p in model.spec.parameters)
    return ask(model.with_spec(parameters=freed))


@wrong("significance", "asymptotic", "is two-sided")
def two_sided_p(ask, model, options):
    result = ask()
    return with_p(result, 2 * result.p)


@wrong("significance", "asymptotic", "contradicts itself: z is")
def z_of_another_p(ask, model, options):
    result = ask()
    return replace(result, z=-ndtri(result.p / 2))


@wrong("interval", "profile", "one-sided quantiles")
def one_sided_interval(ask, model, options):
    return replace(ask(cl=2 * options.cl - 1), cl=options.cl)


@wrong("interval", "profile", "the number of pieces is 3")
def pieces_that_the_ends_do_not_show(ask, model, options):
    result = ask()
    cuts = np.linspace(result.low, result.high, 6)
    return replace(result, intervals=cuts.reshape(3, 2))


@wrong("search", "rule-of-thumb", "local p-value as global")
def local_as_global(ask, model, options):
    result = ask()
    return replace(result, global_=result.local, trials_factor=1.0)


@wrong("search", "rule-of-thumb", "contradicts itself: trials_factor")
def trials_factor_of_one(ask, model, options):
    return replace(ask(), trials_factor=1.0)


@wrong("evidence", "exact", "wrong sign")
def inverse_bayes_factor(ask, model, options):
    result = ask()
    return replace(result, log_bayes_factor=-result.log_bayes_factor)


@wrong("evidence", "exact", "base 10")
def decimal_bayes_factor(ask, model, options):
    result = ask()
    return replace(result, log_bayes_factor=result.log_bayes_factor / math.log(10))


@wrong("sample", "metropolis", "sd is .* should be 1.25")
def right_mean_and_wrong_width(ask, model, options):
    result = ask()
    narrow = {name: replace(m, sd=0.85 * m.sd) for name, m in result.parameters.items()}
    return replace(result, parameters=narrow)


@wrong("sample", "metropolis", "the sd of the draws")
def draws_that_are_too_wide(ask, model, options):
    result = ask()
    mean = result.draws.mean(axis=(0, 1))
    return replace(result, draws=mean + 1.15 * (result.draws - mean))


@wrong("coverage", "auto", "always covers")
def always_covers(ask, model, options):
    result = ask()
    return replace(result, minimum=1.0, coverage=(1.0,) * len(result.values))


@wrong("coverage", "auto", "nominal level")
def always_nominal(ask, model, options):
    result = ask()
    return replace(result, minimum=result.cl, coverage=(result.cl,) * len(result.values))


@wrong("coverage", "auto", "whether the true values reach")
def looks_only_where_limits_cover(ask, model, options):
    return ask(span=(0, 1))


@wrong("gof", "asymptotic", "'poor fit': p is 0.406")
def constant_goodness_of_fit(ask, model, options):
    return replace(ask(), p=0.4065)


@wrong("impacts", "profile", "'pulled': the post-fit impact upwards")
def prefit_impacts_as_postfit(ask, model, options):
    result = ask()
    same = {name: replace(i, postfit_up=i.prefit_up) for name, i in result.parameters.items()}
    return replace(result, parameters=same)


@wrong("yields", "fit", "ignores correlations")
def errors_added_in_quadrature(ask, model, options):
    result = ask()
    ((name, channel),) = result.channels.items()
    stack = channel.postfit
    error = math.hypot(*(sample.sum_error for sample in stack.samples.values()))
    stack = replace(stack, total=replace(stack.total, sum_error=error))
    return replace(result, channels={name: replace(channel, postfit=stack)})


@wrong("scan", "profile", "factor 2")
def half_the_scan(ask, model, options):
    result = ask()
    return replace(result, twice_delta_nll=tuple(t / 2 for t in result.twice_delta_nll))


@wrong("predict", "conjugate", "leaves out the noise")
def prediction_without_noise(ask, model, options):
    result = ask()
    return replace(result, series=tuple(replace(s, sd=s.curve_sd) for s in result.series))


@pytest.mark.parametrize(("question", "method", "fault", "complaint", "checked_with"), WRONG)
def test_a_wrong_backend_is_rejected(altered, question, method, fault, complaint, checked_with):
    with pytest.raises(AssertionError, match=complaint):
        check_backend(*altered(question, method, fault), **checked_with)


@pytest.mark.parametrize("seed", range(0, 100, 20))
def test_honest_noise_passes(altered, seed):
    def honest(ask, model, options):
        return noisy(ask(), options, scatter=options.precision, error=options.precision)

    key = altered("limit", "exact", honest)
    assert check_backend(*key, only="counting", seed=seed) == ["counting"]
