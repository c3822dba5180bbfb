"""Small pyhf workspaces for tests."""

import numpy as np


def workspace(channels, parameters=(), poi="mu"):
    """From ``{channel: (observed, {sample: (yields, modifiers)})}``."""
    return {
        "version": "1.0.0",
        "channels": [
            {
                "name": name,
                "samples": [
                    {"name": sample, "data": list(map(float, yields)), "modifiers": list(modifiers)}
                    for sample, (yields, modifiers) in samples.items()
                ],
            }
            for name, (_, samples) in channels.items()
        ],
        "observations": [
            {"name": name, "data": list(map(float, observed))}
            for name, (observed, _) in channels.items()
        ],
        "measurements": [{"name": "main", "config": {"poi": poi, "parameters": list(parameters)}}],
    }


def modifier(kind, name, data=None):
    return {"type": kind, "name": name, "data": data}


def normsys(name, hi, lo):
    return modifier("normsys", name, {"hi": hi, "lo": lo})


def histosys(name, hi, lo):
    return modifier("histosys", name, {"hi_data": list(hi), "lo_data": list(lo)})


MU = modifier("normfactor", "mu")


def simple(signal, background, observed, *modifiers):
    """One channel, with ``modifiers`` on the background."""
    return workspace(
        {"sr": (observed, {"signal": (signal, [MU]), "background": (background, modifiers)})}
    )


def random_workspace(seed):
    """Every kind of modifier, shared at random between samples and channels."""
    rng = np.random.default_rng(seed)
    channels = {}
    for c in range(rng.integers(1, 4)):
        bins, samples = rng.integers(1, 6), {}
        for s in range(rng.integers(2, 5)):
            nominal = rng.uniform(5, 60, bins)
            modifiers = [modifier("lumi", "lumi")] + ([MU] if s == 0 else [])
            for name in rng.choice(5, rng.integers(0, 4), replace=False):
                modifiers.append(normsys(f"a{name}", rng.uniform(0.9, 1.3), rng.uniform(0.7, 1.1)))
            for name in rng.choice(5, rng.integers(0, 4), replace=False):
                hi, lo = nominal * rng.uniform(0.92, 1.08, (2, bins))
                modifiers.append(histosys(f"a{name}", hi, lo))
            errors = (nominal * rng.uniform(0.02, 0.3, bins)).tolist()
            if rng.random() < 0.6:
                modifiers.append(modifier("staterror", f"stat{c}", errors))
            if rng.random() < 0.3:
                modifiers.append(modifier("shapesys", f"shape{c}{s}", errors))
            if s == 1 and c > 0 and rng.random() < 0.4:
                modifiers.append(modifier("shapefactor", f"free{bins}"))
            samples[f"s{s}"] = (nominal, modifiers)
        channels[f"c{c}"] = (rng.poisson(sum(yields for yields, _ in samples.values())), samples)
    lumi = {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [0.03],
        "inits": [1.0],
        "bounds": [[0.5, 1.5]],
    }
    return workspace(channels, [lumi])


def scattered(model, rng, count):
    """Points on both sides of the interpolation's joins at ±1."""
    alpha = model.start == 0
    return np.where(
        alpha,
        rng.normal(0, 1.1, (count, len(alpha))),
        model.start * rng.uniform(0.7, 1.3, (count, len(alpha))),
    )


def numerical_gradient(function, x, step=1e-6):
    shifts = step * np.eye(len(x))
    return (function(x + shifts) - function(x - shifts)).T / (2 * step)
