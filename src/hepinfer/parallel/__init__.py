"""Seeded tasks on local cores or a Dask cluster, with progress and checkpoints."""

from hepinfer.parallel.runner import Runner, Work

__all__ = ["Runner", "Work"]
