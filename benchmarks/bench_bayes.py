"""A Bayesian limit to 1%, against NumPyro's NUTS on pyhf's likelihood. Warm-up counts for both."""

import gzip
import json
import math
import sys
import time

from harness import HEPINFER, REAL, Row, main, process

TOP = 20.0


def nuts(path, warmup, draws):
    """Time one short chain, and the share of that which its draws' gradients took."""
    import jax
    import numpy as np
    import pyhf
    from numpyro.infer import MCMC, NUTS

    from hepinfer.posterior.diagnostics import effective_size, quantile

    pyhf.set_backend("jax")
    began = time.perf_counter()
    with gzip.open(path) as stream:
        workspace = pyhf.Workspace(json.load(stream))
    model = workspace.model()
    data, poi = jax.numpy.array(workspace.data(model)), model.config.poi_index
    start, bounds = (
        np.array(model.config.suggested_init()),
        np.array(model.config.suggested_bounds()),
    )
    bounds[poi] = 0, TOP
    free = np.flatnonzero(~np.array(model.config.suggested_fixed()))
    low, span = bounds[free, 0], bounds[free, 1] - bounds[free, 0]

    def potential(u):
        x = jax.numpy.array(start).at[free].set(low + span * jax.nn.sigmoid(u))
        return -model.logpdf(x, data)[0] - (jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u)).sum()

    kernel = NUTS(potential_fn=potential)
    chain = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    first = jax.scipy.special.logit((start[free] - low) / span)
    chain.run(jax.random.key(0), init_params=first, extra_fields=("num_steps",))
    u = np.asarray(chain.get_samples())
    whole = time.perf_counter() - began
    steps = float(np.sum(chain.get_extra_fields()["num_steps"]))
    force, point = jax.value_and_grad(potential), jax.numpy.array(u[-1])
    loop = jax.jit(lambda at: jax.lax.fori_loop(0, 500, lambda _, v: v - 1e-9 * force(v)[1], at))
    loop(point).block_until_ready()
    began = time.perf_counter()
    loop(point).block_until_ready()
    sampling = (time.perf_counter() - began) / 500 * steps
    values = TOP / (1 + np.exp(-u[:, free.tolist().index(poi)].reshape(2, -1)))
    limit, error = quantile(values, 0.95)
    size = float(effective_size(values <= limit))
    print(json.dumps([whole, sampling, limit, error, size]))


def rows(quick):
    for name in ("sbottom_A",) if quick else ("sbottom_A", "1Lbb"):
        path = REAL / "workspaces" / f"{name}.json.gz"
        flags = ["--method", "bayes", "--prior", f"uniform:0:{TOP}", "--json"]
        run = process([*HEPINFER, "limit", path, *flags, "--precision", 0.05 if quick else 0.01])
        ours, draws = json.loads(run.out), 100 if quick else 1500
        peer = process([sys.executable, __file__, path, 30 if quick else 400, draws])
        whole, sampling, limit, error, size = json.loads(peer.out)
        # Its own short run knows the error poorly; ours says how many effective draws 1% takes.
        needed = ours["diagnostics"]["tail_ess"] * (ours["error"] / (0.01 * ours["limit"])) ** 2
        yield Row(
            work=f"Bayesian limit to 1%, {name}",
            peer="NumPyro NUTS on pyhf",
            ours=ours["seconds"],
            theirs=whole + sampling * max(needed / size - 1, 0),
            target=10,
            agrees=abs(limit - ours["limit"]) < 4 * math.hypot(error, ours["error"]),
            method=f"Warm-up included, imports not. NUTS ran one chain of {draws} draws, "
            f"extrapolated to the {needed:.0f} effective draws that 1% takes, at the cost of its "
            "gradients alone.",
            peak_mb=run.peak_mb,
        )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        nuts(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    else:
        main(rows)
