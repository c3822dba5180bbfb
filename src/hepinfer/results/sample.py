"""Draws from a posterior."""

from __future__ import annotations

import contextlib
import math
import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hepinfer.errors import InputError
from hepinfer.files import atomic, check_writable, has_content
from hepinfer.results.base import Result
from hepinfer.results.curve import Density
from hepinfer.results.table import Table, show, with_error

_IN_MEMORY = {"stored": False}


def draws_format(path: str | os.PathLike[str]) -> str:
    """The suffix of a file for draws, which must name a known format and be ours to replace.

    Parameters
    ----------
    path
        The file to be written, ending in ``.nc`` or ``.npz``.
    """
    if (suffix := Path(path).suffix) not in (".nc", ".npz"):
        raise InputError(f"{path}: draws are written as .nc or .npz. Use one of those.")
    check_writable(path)
    if has_content(path) and not _holds_draws(path, suffix):
        raise InputError(f"{path}: exists, and holds no earlier draws. Choose another name.")
    return suffix


def _holds_draws(path: str | os.PathLike[str], suffix: str) -> bool:
    with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile):
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return set(archive.namelist()) == {"draws.npy", "names.npy", "format_version.npy"}
        import h5py

        with h5py.File(path, "r", locking=False) as file:
            return file["posterior"].attrs["inference_library"] in ("hepinfer", b"hepinfer")
    return False


def _variable_name(name: str) -> str:
    """A parameter's name in NetCDF and ArviZ, where a slash starts a group and two are taken."""
    return f"{name}_" if name in ("chain", "draw") else name.replace("/", "∕")


@dataclass(frozen=True, kw_only=True)
class Marginal:
    """One parameter's posterior, and how well the chains know it.

    ``low`` and ``high`` bound the central 68.27%. ``error`` is the Monte Carlo error of ``mean``,
    ``rhat`` the rank-normalised split R-hat, ``ess`` and ``ess_tail`` the effective numbers of
    draws in bulk and tails, and ``autocorrelation_time`` the draws per effective draw.
    """

    mean: float
    sd: float
    median: float
    low: float
    high: float
    error: float
    rhat: float
    ess: float
    ess_tail: float
    autocorrelation_time: float


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What plots show of one parameter: a few thinned chains, and the autocorrelation by lag.

    The ``traces`` of different parameters hold the same draws, so they make a corner plot.
    """

    density: Density
    traces: tuple[tuple[float, ...], ...]
    autocorrelation: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Sample(Result):
    """Converged Markov chains. ``error`` is the Monte Carlo error of the mean of ``poi``.

    The arrays stay in memory and are not in the JSON; `save_draws` writes the draws.

    Attributes
    ----------
    draws
        Shape (chains, length, len(names)), after burn-in, and thinned if memory demanded it.
    poi_draws
        Shape (chains, any length): the parameter of interest, never thinned.
    betas, log_ratios
        Of tempering: rising β from 0 to 1, and at each, draws of r = ln(prior × likelihood /
        base), shape (len(betas), chains, length). The rung at β samples base × exp(β r).
    """

    kind = "sample"

    poi: str | None
    prior: str
    parameters: dict[str, Marginal]
    error: float
    chains: int
    length: int
    divergences: int = 0
    previews: dict[str, Preview] = field(default_factory=dict, repr=False)
    betas: tuple[float, ...] = ()
    names: tuple[str, ...] = field(default=(), repr=False, compare=False, metadata=_IN_MEMORY)
    draws: Any = field(default=None, repr=False, compare=False, metadata=_IN_MEMORY)
    poi_draws: Any = field(default=None, repr=False, compare=False, metadata=_IN_MEMORY)
    log_ratios: Any = field(default=None, repr=False, compare=False, metadata=_IN_MEMORY)

    @property
    def posterior(self) -> dict[str, Any]:
        """Each parameter's draws, shape (chains, length), as NumPy arrays. See also `to_arviz`."""
        if self.draws is None:
            raise InputError("A result read from JSON holds no draws. Save them with --output.")
        return {name: self.draws[:, :, i] for i, name in enumerate(self.names)}

    def to_arviz(self) -> Any:
        """The draws for the installed ArviZ: a ``DataTree``, or before 1.0 ``InferenceData``."""
        try:
            import arviz
        except ImportError:
            raise InputError("to_arviz needs ArviZ. Install the package arviz.") from None
        posterior = {_variable_name(name): draws for name, draws in self.posterior.items()}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior)
        return arviz.from_dict({"posterior": posterior})

    def save_draws(self, path: str | os.PathLike[str]) -> None:
        """Write the draws as NetCDF (``.nc``, for ``arviz.from_netcdf``) or NumPy's ``.npz``.

        Parameters
        ----------
        path
            A new file, or one that holds earlier draws. Its suffix chooses the format.
        """
        import numpy as np

        suffix = draws_format(path)
        posterior = self.posterior
        with atomic(path) as temporary:
            if suffix == ".npz":
                np.savez(temporary, draws=self.draws, names=self.names, format_version=1)
                return
            import h5netcdf

            with h5netcdf.File(temporary, "w") as file:
                group = file.create_group("posterior")
                group.attrs.update(inference_library="hepinfer", format_version=1)
                group.dimensions = {"chain": self.chains, "draw": self.length}
                for axis, size in (("chain", self.chains), ("draw", self.length)):
                    group.create_variable(axis, (axis,), data=np.arange(size))
                for name, draws in posterior.items():
                    group.create_variable(_variable_name(name), ("chain", "draw"), data=draws)

    def summary(self) -> str:
        worst = max(found.rhat for found in self.parameters.values())
        fewest = min(found.ess for found in self.parameters.values())
        text = (
            f"{self.chains} chains of {self.length} draws; R-hat is at most {worst:.3f} and "
            f"the effective number of draws at least {math.floor(fewest)}."
        )
        if self.poi not in self.parameters:
            return text
        found = self.parameters[self.poi]
        return (
            f"{self.poi} = {with_error(found.mean, found.sd)} (posterior mean and sd, {self.prior} "
            f"prior; Monte Carlo error {show(float(f'{found.error:.2g}'))}). {text}"
        )

    def tables(self) -> list[Table]:
        rows = [
            (name, m.mean, m.sd, m.low, m.median, m.high, f"{m.rhat:.3f}", round(m.ess))
            for name, m in sorted(self.parameters.items(), key=lambda item: item[0] != self.poi)
        ]
        columns = ("parameter", "mean", "sd", "16%", "median", "84%", "R-hat", "ESS")
        return [Table("Posterior", columns, rows)]
