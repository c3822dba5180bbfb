"""Seeded template models of any size, as pyhf workspaces."""

import numpy as np


def workspace(channels, bins, systematics, per_channel=60, mc_statistics=True, seed=0):
    """Each channel has a signal and three backgrounds, which meet ``per_channel`` systematics."""
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 1, bins)
    built, observations = [], []
    for c in range(channels):
        acting = (c * per_channel // 2 + np.arange(per_channel)) % systematics
        samples = []
        for s in range(4):
            peak = 2 * np.exp(-0.5 * ((x - rng.uniform(0.3, 0.7)) / 0.1) ** 2) + 0.01
            nominal = rng.uniform(50, 300) * np.exp(-rng.uniform(1, 3) * x) if s else peak
            modifiers = [] if s else [{"name": "mu", "type": "normfactor", "data": None}]
            for k in acting[rng.random(per_channel) < 0.5]:
                if k % 2:
                    data = {"hi": 1 + rng.uniform(0, 0.05), "lo": 1 - rng.uniform(0, 0.05)}
                else:
                    tilt = rng.normal(0, 0.02) * np.cos(rng.uniform(1, 8) * x)
                    data = {
                        "hi_data": list(nominal * (1 + tilt)),
                        "lo_data": list(nominal * (1 - 0.8 * tilt)),
                    }
                modifiers.append(
                    {"name": f"a{k}", "type": "normsys" if k % 2 else "histosys", "data": data}
                )
            if s and mc_statistics:
                modifiers.append(
                    {"name": f"stat{c}", "type": "staterror", "data": list(0.03 * nominal)}
                )
            samples.append({"name": f"s{s}", "data": nominal.tolist(), "modifiers": modifiers})
        counts = rng.poisson(np.sum([sample["data"] for sample in samples], axis=0))
        built.append({"name": f"c{c}", "samples": samples})
        observations.append({"name": f"c{c}", "data": counts.tolist()})
    measurement = {"name": "main", "config": {"poi": "mu", "parameters": []}}
    return {
        "version": "1.0.0",
        "channels": built,
        "observations": observations,
        "measurements": [measurement],
    }
