"""A million rows with ten features, from arrays to estimates and errors, against statsmodels."""

import numpy as np
import statsmodels.api as sm
from scipy.special import expit

import hepinfer
from harness import Row, best_time, main

FEATURES = 10


def ours(columns, y, distribution):
    regression = {
        "data": {"events": {**columns, "y": y}},
        "response": {"column": "y", "distribution": distribution},
        "features": list(columns),
    }
    fit = hepinfer.fit({"regression": regression})
    found = [fit.parameters[name] for name in ("intercept", *columns)]
    return np.array([(estimate.value, estimate.error) for estimate in found])


def theirs(kind, design, y):
    fit = kind(y, design).fit() if kind is sm.OLS else kind(y, design).fit(disp=False)
    # OLS divides the residual sum of squares by n − p, and maximum likelihood by n.
    scale = (fit.df_resid / fit.nobs) ** 0.5 if kind is sm.OLS else 1.0
    return np.column_stack([fit.params, fit.bse * scale])


def compare(distribution, kind, design, y, repeats):
    columns = {f"x{k}": np.ascontiguousarray(design[:, k]) for k in range(1, FEATURES + 1)}
    ours({name: values[:1000] for name, values in columns.items()}, y[:1000], distribution)
    our_time, found = best_time(lambda: ours(columns, y, distribution), repeats)
    their_time, wanted = best_time(lambda: theirs(kind, design, y), repeats)
    return Row(
        work=f"{distribution.capitalize()} regression, {len(y):,} rows × {FEATURES} features",
        peer=f"statsmodels {kind.__name__}",
        ours=our_time,
        theirs=their_time,
        target=2,
        agrees=bool((np.abs(found - wanted) < 1e-6 * wanted[:, 1:]).all()),
        method=f"From arrays in memory to estimates and errors, best of {repeats}, imports "
        "excluded. Both agree to a millionth of an error.",
    )


def rows(quick):
    rng = np.random.default_rng(8)
    count = 20_000 if quick else 1_000_000
    design = sm.add_constant(rng.normal(size=(count, FEATURES)))
    eta = design @ rng.normal(0, 0.3, FEATURES + 1)
    for distribution, kind, y in (
        ("bernoulli", sm.Logit, rng.random(count) < expit(eta)),
        ("poisson", sm.Poisson, rng.poisson(np.exp(eta))),
        ("gaussian", sm.OLS, rng.normal(eta)),
    ):
        yield compare(distribution, kind, design, y.astype(float), 1 if quick else 3)


if __name__ == "__main__":
    main(rows)
