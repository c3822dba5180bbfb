"""The models of RooFit's ``zoo.root`` as analysis files, with its names, starts and ranges.

Their data are the tables that ``peer_zoo.C`` writes.
"""

import numpy as np

MASS = [100, 160]
MEAN = (125, 118, 132)  # start, low and high, as in the workspaces
SIGMA = (2, 0.5, 6)  # likewise
SLOPE = (-0.03, -0.2, 0.1)  # likewise
FALLING = {"shape": "exponential", "slope": "slope"}
GAUSSIAN = {"shape": "gaussian", "mean": "m", "sigma": "s"}
TWO_WIDTHS = {"mean": "m", "sigma_low": "sl", "sigma_high": "sr"}
TWO_TAILS = {"alpha_low": 1.3, "n_low": 4, "alpha_high": 1.8, "n_high": 6}
PEAK_ON_SLOPE = {"slope": SLOPE, "ns": (600, 0, 5000), "nb": (2500, 0, 20000)}

# Each is a peak at m on an exponential, with (start, low, high) of its other parameters.
PEAKS = {
    "gaussian": (GAUSSIAN, {"s": SIGMA}),
    "asimov": (GAUSSIAN, {"s": SIGMA}),
    "bifurcated": (
        {"shape": "two_width_gaussian", **TWO_WIDTHS},
        {"sl": (3, 0.5, 8), "sr": (1.5, 0.3, 6)},
    ),
    "crystal_ball": (
        {**GAUSSIAN, "shape": "crystal_ball", "alpha": "a", "n": 3},
        {"s": SIGMA, "a": (1.2, 0.2, 5)},
    ),
    "crystal_ball_high": (
        {**GAUSSIAN, "shape": "crystal_ball", "alpha": "-a", "n": 0.8, "tail": "high"},
        {"s": SIGMA, "a": (-1.2, -5, -0.2)},
    ),
    "double_crystal_ball": (
        {"shape": "two_width_crystal_ball", **TWO_WIDTHS, **TWO_TAILS},
        {"sl": (2.2, 0.5, 6), "sr": (1.7, 0.5, 6)},
    ),
    "breit_wigner": ({"shape": "breit_wigner", "mean": "m", "width": "g"}, {"g": (3, 0.5, 10)}),
    "voigtian": ({**GAUSSIAN, "shape": "voigt", "width": 2.5}, {"s": (1.5, 0.3, 5)}),
    "johnson": (
        {"shape": "johnson", "mean": "m", "width": "lam", "gamma": "gam", "delta": 1.5},
        {"lam": (3, 0.5, 10), "gam": (0.4, -3, 3)},
    ),
    "landau": ({**GAUSSIAN, "shape": "landau"}, {"s": (1.2, 0.3, 5)}),
    "bukin": (
        {**GAUSSIAN, "shape": "bukin", "xi": "xi", "rho_low": -0.1, "rho_high": -0.2},
        {"s": SIGMA, "xi": (0.1, -0.8, 0.8)},
    ),
    "lognormal": (
        {"shape": "log_normal", "median": "m", "sigma": "log(k)"},
        {"k": (1.02, 1.002, 1.08)},
    ),
    "fft": (
        {
            "shape": "convolution",
            "parts": {
                "line": {"shape": "breit_wigner", "mean": "m", "width": 2.5},
                "resolution": {
                    "shape": "crystal_ball",
                    "mean": 0,
                    "sigma": "s",
                    "alpha": 1.3,
                    "n": 4,
                },
            },
        },
        {"s": (1.5, 0.5, 5)},
    ),
}
# Each lies under a Gaussian: its range, the Gaussian's mean and width, and the background.
BACKGROUNDS = {
    "chebychev": (
        (MASS, 125, 2),
        {"shape": "chebyshev", "degree": 3, "c1": "c1", "c2": "c2", "c3": "c3"},
        {"c1": (-0.5, -1, 1), "c2": (0.15, -1, 1), "c3": (-0.03, -1, 1)},
    ),
    "polynomial": (
        ([-1, 1], 0.1, 0.05),
        {"shape": "polynomial", "degree": 2, "c1": "c1", "c2": "c2"},
        {"c1": (-0.3, -0.9, 2), "c2": (0.2, -0.5, 2)},
    ),
    "bernstein": (
        (MASS, 125, 2),
        {"shape": "bernstein", "degree": 3, "c1": "b1", "c2": "b2", "c3": "b3"},
        {"b1": (0.5, 0, 5), "b2": (0.4, 0, 5), "b3": (0.2, 0, 5)},
    ),
    "argus": (
        ([5.2, 5.3], 5.279, 0.0027),
        {"shape": "argus", "end": 5.291, "c": "c", "power": 0.5},
        {"c": (-20, -100, -1)},
    ),
    "threshold": (
        ([139.6, 160], 145.4, 0.5),
        {"shape": "threshold", "threshold": 139.57, "c": "c", "a": 0.5, "b": 0},
        {"c": (4, 0.5, 30)},
    ),
    "gamma": (
        (MASS, 125, 2),
        {"shape": "gamma", "k": "k", "scale": "th", "threshold": 95},
        {"k": (2.5, 1.1, 8), "th": (12, 2, 40)},
    ),
    "formula": (
        (MASS, 125, 2),
        {"shape": "formula", "formula": "(1 - x/13000)^10 / (x/13000)^p2 * (1 + erf((x - t0)/25))"},
        {"p2": (4, 0, 12), "t0": (105, 70, 140)},
    ),
}


def analysis(name, folder):
    """The analysis file of one model, as a mapping. ``folder`` holds the tables."""
    table = folder / f"{name}.csv"
    if name.startswith("categories"):
        return _categories(table, int(name.split("_")[1]))
    if name == "binned":
        return _binned(table)
    if name in ("mass_and_time", "per_event_error", "correlated_2d"):
        span, samples, free = _two_variables(name)
        where = {"variables": {"x": {"range": span[0]}, "y": {"range": span[1]}}}
    else:
        span, samples, free = _one_variable(name, folder)
        where = {"variable": "x", "range": span}
    data = {"file": str(table)} | ({"weight": "weight"} if name == "asimov" else {})
    channel = {"unbinned": True, "data": data, **where, "samples": samples}
    return _file({"all": channel}, free)


def without_starts(file):
    """The same analysis ``file``, with ranges but no start values."""
    parameters = {
        name: {key: value for key, value in entry.items() if key != "start"}
        for name, entry in file["parameters"].items()
    }
    return file | {"parameters": parameters}


def _file(channels, free, constrained=()):
    parameters = {name: {"start": start, "range": ends} for name, (start, *ends) in free.items()}
    for name in constrained:
        parameters[name] = {"gaussian": {"mean": 0, "sigma": 1}, "range": [-5, 5]}
    return {"channels": channels, "parameters": parameters, "poi": "ns"}


def _samples(signal, background):
    """RooFit's yields count the events in the range."""
    counted = {"yield_in_range": True} if "mean" in signal else {}
    return {
        "signal": {**signal, "yield": "ns", **counted},
        "background": {**background, "yield": "nb"},
    }


def _alone(density):
    """A density that is not extended: a constant yield only adds a constant to ln L."""
    return {"all": {**density, "yield": 3000}}


def _formula(text):
    return {"shape": "formula", "formula": text}


def _one_variable(name, folder):
    if name in PEAKS:
        peak, free = PEAKS[name]
        return MASS, _samples(peak, FALLING), {"m": MEAN, **free, **PEAK_ON_SLOPE}
    if name in BACKGROUNDS:
        (span, mean, sigma), background, free = BACKGROUNDS[name]
        peak = {"m": (mean, mean - 3 * sigma, mean + 3 * sigma), "s": (sigma, sigma / 4, 3 * sigma)}
        yields = {"ns": (400, 0, 5000), "nb": (4000, 0, 20000)}
        return span, _samples(GAUSSIAN, background), free | peak | yields
    if name == "fractions":
        parts = {
            "core": {**GAUSSIAN, "fraction": "ns"},
            "wide": {**GAUSSIAN, "sigma": "2.5 * s", "fraction": "f2"},
            "flat": {"shape": "uniform"},
        }
        free = {"m": MEAN, "s": (1.5, 0.5, 4), "ns": (0.3, 0, 1), "f2": (0.4, 0, 1)}
        return MASS, _alone({"shape": "sum", "recursive": True, "parts": parts}), free
    if name == "efficiency":
        density = _formula("exp(k*x) / (1 + exp(-(x - ns)/0.2))")
        return [0, 10], _alone(density), {"k": (-0.65, -3, -0.1), "ns": (0.8, 0, 3)}
    if name == "decay":
        parts = {"resolution": {**GAUSSIAN, "mean": "bias"}}
        density = {"shape": "decay", "lifetime": "ns", "parts": parts}
        free = {"bias": (0, -1, 1), "s": (0.4, 0.05, 2), "ns": (1.52, 0.5, 4)}
        return [-3, 12], _alone(density), free
    if name == "amplitudes":
        # 900 (ft (1 + x²) + ns x + fl (1 − x²)) events per unit of x
        density = {"shape": "polynomial", "degree": 2, "yield": "2400*ft + 1200*fl"}
        density |= {"c1": "ns / (ft + fl)", "c2": "(ft - fl) / (ft + fl)"}
        free = {"ft": (1, 0.1, 5), "ns": (0.4, -1.5, 1.5), "fl": (0.5, 0, 5)}
        return [-1, 1], {"all": density}, free
    # A stored kernel estimate is a table with straight lines in between, as this histogram is.
    table = _read(folder / f"{name}_source.csv")
    half = (table["x"][1] - table["x"][0]) / 2
    bins = {"count": len(table), "range": [table["x"][0] - half, table["x"][-1] + half]}
    source = {"counts": table["weight"].tolist()}
    signal = {"shape": "histogram", "source": source, "bins": bins, "interpolated": True}
    return MASS, _samples(signal, FALLING), PEAK_ON_SLOPE


def _two_variables(name):
    def joint(first, second):
        parts = {"x": first | {"variable": "x"}, "y": second | {"variable": "y"}}
        return {"shape": "product", "parts": parts}

    if name == "correlated_2d":
        density = _formula("exp(-0.5*((x - ns*y)^2/s^2 + y^2/t^2))") | {"variables": ["x", "y"]}
        free = {"ns": (0.6, -2, 2), "s": (1, 0.3, 3), "t": (1.2, 0.3, 3)}
        return ([-4, 4], [-3, 3]), _alone(density), free
    if name == "mass_and_time":
        signal = joint(GAUSSIAN, FALLING | {"slope": "ks"})
        background = joint(FALLING, FALLING | {"slope": "kb"})
        free = {"m": MEAN, "s": SIGMA, "ks": (-0.65, -3, -0.1), "kb": (-1.8, -5, -0.1)}
        return (MASS, [0, 8]), _samples(signal, background), free | PEAK_ON_SLOPE
    errors = {"shape": "log_normal", "median": 1.7, "sigma": float(np.log(1.3))}
    signal = joint(GAUSSIAN | {"sigma": "y * scale"}, errors)
    background = joint(FALLING, errors | {"median": 2.1, "sigma": float(np.log(1.4))})
    free = {"m": MEAN, "scale": (1.1, 0.5, 2)}
    return (MASS, [0.5, 5]), _samples(signal, background), free | PEAK_ON_SLOPE


def _read(table):
    return np.genfromtxt(table, delimiter=",", names=True)


def _binned(table):
    peak, free = PEAKS["double_crystal_ball"]
    channel = {
        "data": _read(table)["weight"].tolist(),
        "bins": {"count": 120, "range": MASS},
        "samples": _samples(peak, FALLING),
    }
    return _file({"all": channel}, {"m": MEAN, **free, **PEAK_ON_SLOPE})


def _categories(table, count):
    free = {"ns": (1, -5, 10), "m": MEAN}
    channels = {}
    for i in range(count):
        if i % 3 == 0:
            background = FALLING | {"slope": f"k{i}"}
            free[f"k{i}"] = SLOPE
        elif i % 3 == 1:
            background = _formula(f"exp(k{i}*(x - 100)/100 + q{i}*((x - 100)/100)^2)")
            free |= {f"k{i}": (-3.5, -20, 10), f"q{i}": (1, -20, 20)}
        else:
            background = {"shape": "bernstein", "degree": 2, "c1": f"v{i}", "c2": f"w{i}"}
            free |= {f"v{i}": (0.4, 0, 5), f"w{i}": (0.2, 0, 5)}
        free[f"nb{i}"] = (1500, 0, 7500)
        signal = {
            "shape": "double_crystal_ball",
            "mean": "m * (1 + 0.003*scale)",
            "sigma": f"{1.2 + 0.15 * i:.2f} * 1.1^res",
            "alpha_low": 1.4,
            "n_low": 5,
            "alpha_high": 1.9,
            "n_high": 8,
            "yield": f"ns * 45 * 1.025^lumi * 1.08^eff{i}",
            "yield_in_range": True,
        }
        channels[f"c{i}"] = {
            "unbinned": True,
            "variable": "x",
            "range": MASS,
            "data": {"file": str(table), "cut": f"cat == {i}"},
            "samples": {"signal": signal, "background": background | {"yield": f"nb{i}"}},
        }
    return _file(channels, free, ["lumi", "scale", "res", *(f"eff{i}" for i in range(count))])
