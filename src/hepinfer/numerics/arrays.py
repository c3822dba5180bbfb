"""The array type used in annotations, and the form that kernels expect."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
"""A NumPy array of any shape and type."""


def doubles(values: Any) -> Array:
    """A writable, contiguous float64 array: any other kind would compile kernels again.

    Parameters
    ----------
    values
        An array or a sequence. It is copied only if it is not of that kind.
    """
    array = np.ascontiguousarray(values, dtype=float)
    return array if array.flags.writeable else array.copy()
