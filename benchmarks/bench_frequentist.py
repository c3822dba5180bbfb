"""Toys, a toy limit, impacts, and toys on two cores."""

import json
import time

import numpy as np

import hepinfer
from harness import HEPINFER, REAL, Row, best_time, main, process
from hepinfer.fitting.minimise import minimise
from hepinfer.toys import likelihood_ratios


def workspace(name):
    return REAL / "workspaces" / f"{name}.json.gz"


def in_pyhf_order(model, theirs, toys):
    """The same toys as rows of pyhf's data."""
    regions = {region.name: region.bins for region in model.terms[0].regions}
    names = [model.names[i] for i in model.auxiliary.arrays.parameter]
    measured = dict(zip(names, toys.auxiliary.T, strict=True))
    config, nominal = theirs.config, iter(theirs.config.auxdata)
    columns = [column for name in config.channels for column in toys.parts[0].T[regions[name]]]
    for name in config.auxdata_order:
        for i in range(config.param_set(name).n_parameters):
            unchanged = np.full(len(toys), next(nominal))
            columns.append(measured.get(f"{name}[{i}]", measured.get(name, unchanged)))
    return np.column_stack(columns)


def toy_statistics(name, size, peer_size):
    import pyhf

    import peer_pyhf

    model = hepinfer.load(workspace(name))
    null = minimise(model, fix={model.poi: 0.0}).x[0]

    def by_us():
        toys = model.simulate(null, np.random.default_rng(1), size)
        return toys, np.maximum(likelihood_ratios(model, toys, null, [1.0])[0][0], 0)

    ours, (toys, q) = best_time(by_us)
    theirs, data, bounds = peer_pyhf.load(workspace(name))
    settings = (theirs, theirs.config.suggested_init(), bounds, theirs.config.suggested_fixed())

    def statistic(row):
        try:
            return float(pyhf.infer.test_statistics.qmu_tilde(1.0, row, *settings))
        except pyhf.exceptions.FailedMinimization:
            return np.nan

    statistic(data)
    rows = in_pyhf_order(model, theirs, toys)[:peer_size]
    seconds, peer_q = best_time(lambda: [statistic(row) for row in rows], repeats=1)
    same = int(np.sum(np.abs(q[:peer_size] - peer_q) < 0.02))
    return Row(
        f"1000 toys of q̃: {name} ({len(model.names)} parameters)",
        "pyhf + JAX",
        1000 * ours / size,
        1000 * seconds / peer_size,
        50,
        same >= 0.8 * peer_size,
        f"One core, warm. Scaled from {size} toys and, for pyhf, the first {peer_size} of them; "
        f"{same} of those agree within 0.02. Toys can have several local minima, and pyhf lets "
        "the yield of an empty bin go negative.",
    )


def toy_limit():
    arguments = ["limit", workspace("sbottom_A"), "--method", "toys", "--precision", 0.02, "--json"]
    ours = process([*HEPINFER, *arguments])
    found = json.loads(ours.out)
    return Row(
        "Toy limit to 2% with bands: sbottom_A",
        "a budget of 30 s",
        ours.seconds,
        30.0,
        1,
        found["error"] <= 0.02 * found["limit"],
        f"Whole process; {found['diagnostics']['toys']} toys.",
        ours.peak_mb,
    )


def impacts(name, count):
    import cabinetry

    import peer_pyhf

    ours = process([*HEPINFER, "impacts", workspace(name), "--json"], repeats=2)
    found = json.loads(ours.out)["parameters"]
    theirs, data, bounds = peer_pyhf.load(workspace(name))
    first, best = best_time(lambda: cabinetry.fit.fit(theirs, data, par_bounds=bounds), repeats=1)
    poi, began, gaps = theirs.config.poi_index, time.perf_counter(), []
    ranked = [n for n in found if n in best.labels and found[n]["prefit_up"] is not None]
    for parameter in ranked[:count]:
        i = best.labels.index(parameter)
        widths = {"postfit": best.uncertainty[i], "prefit": 1.0}
        for kind, width in widths.items():
            for side, sign in (("up", 1), ("down", -1)):
                start, fixed = theirs.config.suggested_init(), theirs.config.suggested_fixed()
                start[i], fixed[i] = best.bestfit[i] + sign * width, True
                fit = cabinetry.fit.fit(
                    theirs, data, init_pars=start, fix_pars=fixed, par_bounds=bounds
                )
                move = fit.bestfit[poi] - best.bestfit[poi]
                gaps.append(abs(move - found[parameter][f"{kind}_{side}"]))
    each = (time.perf_counter() - began) / count
    return Row(
        f"Impacts of all {len(found)} parameters: {name}",
        "cabinetry on JAX",
        ours.seconds,
        first + each * len(found),
        50,
        bool(max(gaps) < 0.02 * best.uncertainty[poi]),
        f"Our whole process. cabinetry is extrapolated from its best fit and the four fits of "
        f"{count} of the parameters, without start-up.",
        ours.peak_mb,
    )


def two_cores(size):
    model = hepinfer.load(workspace("sbottom_C"))
    (one, alone), (two, shared) = (
        best_time(
            lambda k=k: hepinfer.significance(model, method="toys", toys=size, workers=k), repeats=2
        )
        for k in (1, 2)
    )
    method = f"{size} toys of sbottom_C, with the same seed."
    return Row("Toys on two cores", "one core", two, one, 1.7, alone.p == shared.p, method)


def rows(quick):
    yield toy_statistics("sbottom_A", *((100, 10) if quick else (2000, 60)))
    if not quick:
        yield toy_statistics("1Lbb", 300, 20)
    yield toy_limit()
    yield impacts("sbottom_C" if quick else "ttZ_4l", 1 if quick else 2)
    yield two_cores(300 if quick else 30_000)


if __name__ == "__main__":
    main(rows)
