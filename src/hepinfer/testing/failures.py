"""How the checks fail."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def checking(what: str) -> Iterator[None]:
    """Turn any exception into an `AssertionError` that says where it arose.

    Parameters
    ----------
    what
        What is being checked; it starts the message.
    """
    try:
        yield
    except AssertionError as failure:
        raise AssertionError(f"{what}: {failure}") from failure
    except Exception as error:
        raise AssertionError(f"{what}: {type(error).__name__}: {error}") from error
