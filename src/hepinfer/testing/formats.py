"""Checks that a model format is recognised, read rightly, and refused when it is damaged."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from hepinfer.api.loading import load
from hepinfer.errors import InputError
from hepinfer.model.model import Model
from hepinfer.testing.failures import checking
from hepinfer.testing.models import check_model, points_near_best_fit

# A file is cut at each multiple of this share of its length.
_CUTS = 8
# In ln L: above the rounding of numbers that a file stores in single precision.
_AGREEMENT = 1e-4
_JUNK = {"text": b"\n?} ]@ <!\n", "bytes": b"\n\x00\xff\xfe\x80"}


def check_format(
    path: str | os.PathLike[str],
    equivalent: Any = None,
    *,
    by_content: bool = True,
    **options: Any,
) -> None:
    """Check an installed format on one file.

    The file must give a model that passes `check_model`, and the same one under another name. An
    empty or garbled copy must get an `InputError`. So must a truncated one, unless what is left
    is a model too, as when whole lines of a table are lost.

    Parameters
    ----------
    path
        A valid file. Copies are made in a temporary folder, with links to the files beside it.
    equivalent
        The same model from elsewhere, as anything that `hepinfer.load` reads. The two must have
        the same free parameters and, up to a constant, the same ln L.
    by_content
        ``False`` for a format that is known only by the end of the file's name.
    **options
        For `hepinfer.load`.
    """
    path = Path(path).absolute()
    with checking(str(path)):
        model = load(path, **options)
        check_model(model)
    if equivalent is not None:
        with checking(f"{path.name} and its equivalent"):
            _check_same_likelihood(model, load(equivalent))
    content = path.read_bytes()
    names = [f"renamed_{path.name}"]
    if by_content:
        names.append("renamed.unknown")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for neighbour in path.parent.iterdir():
            if neighbour.name not in names:
                (folder / neighbour.name).symlink_to(neighbour)
        for name in names:
            (folder / name).write_bytes(content)
            with checking(f"{path.name} is not read alike under the name {name}"):
                _check_same_likelihood(model, load(folder / name, **options))
        _check_damage(folder / names[0], content, options)


def _check_same_likelihood(model: Model, other: Model) -> None:
    free = {p.name for p in model.parameters if not p.fixed}
    other_free = {p.name for p in other.parameters if not p.fixed}
    assert free == other_free, f"Only one of them fits {sorted(free ^ other_free)}"
    assert model.spec.pois == other.spec.pois, "Their parameters of interest differ"
    near, widths = points_near_best_fit(model, np.random.default_rng(1))
    # Differences grow with the distance from the best fit, so some points are further off.
    x = np.vstack([near, np.minimum(near + widths, model.high)])
    values = [{name: point[model.index(name)] for name in free} for point in x]
    found = model.log_likelihood(x)
    right = other.log_likelihood(np.array([other.point(each) for each in values]))
    message = "Their likelihoods differ"
    assert_allclose(found - found[0], right - right[0], _AGREEMENT, _AGREEMENT, err_msg=message)


def _check_damage(copy: Path, content: bytes, options: dict[str, Any]) -> None:
    def is_refused(what: str, damaged: bytes) -> bool:
        copy.write_bytes(damaged)
        with checking(f"{what} crashed the reader, and should get an InputError"):
            try:
                model = load(copy, **options)
                model.log_likelihood(model.start)
            except InputError:
                return True
        return False

    sizes = [len(content) * k // _CUTS for k in range(1, _CUTS)]
    refusals = [is_refused(f"A copy cut after {size} bytes", content[:size]) for size in sizes]
    assert any(refusals), "Every truncated copy was read as a model. Raise InputError"
    half = len(content) // 2
    hopeless = {"An empty file": b""}
    for kind, junk in _JUNK.items():
        tail = junk * (1 + half // len(junk))
        hopeless[f"A copy whose second half is meaningless {kind}"] = content[:half] + tail
    for what, damaged in hopeless.items():
        assert is_refused(what, damaged), f"{what} was read as a model. Raise InputError"
