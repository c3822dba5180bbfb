"""Seeded tasks on local cores or a Dask cluster, with progress and checkpoints."""

from hepinfer.parallel.runner import Runner, Work
from hepinfer.runtime.process_state import ignoring_warnings

__all__ = ["Runner", "Work", "ignoring_warnings"]
