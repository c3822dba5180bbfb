"""Pulls of toys in mass and decay time. The first argument is the number of toys."""

import sys
from pathlib import Path

import numpy as np

import hepinfer
from hepinfer.fitting.minimise import minimise

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench_shapes_2d import analysis, events

if __name__ == "__main__":
    model = hepinfer.load(analysis(events(3000)))
    toys = model.simulate(model.start, np.random.default_rng(0), int(sys.argv[1]))
    fits = minimise(model, toys)
    errors = np.sqrt(np.diagonal(np.linalg.inv(model.curvature(fits.x, toys)[2]), 0, 1, 2))
    for name, pulls in zip(model.names, ((fits.x - model.start) / errors).T, strict=True):
        print(f"{name:24} mean {pulls.mean():+.3f}  width {pulls.std():.3f}")
