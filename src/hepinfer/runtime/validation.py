"""Strict pydantic models, and their errors in plain words."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar, TypeVar

import pydantic

from hepinfer import wording
from hepinfer.errors import InputError, nearest

LARGEST = 1e50
"""The largest number in a model or histogram. Products and squares of such numbers stay finite."""

Location = tuple[int | str, ...]


def plain_signs(given: Any) -> Any:
    """A text with ``-`` for the minus signs and en dashes that papers and slides have.

    Parameters
    ----------
    given
        Any value. Only text is changed.
    """
    return given.replace("−", "-").replace("–", "-") if isinstance(given, str) else given


class Strict(pydantic.BaseModel):
    """A frozen model that refuses unknown keys and offers the nearest valid one."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    holds_options: ClassVar[bool] = True
    """Whether the fields are options, which messages name by their flags."""

    @classmethod
    def __pydantic_init_subclass__(cls, **settings: Any) -> None:
        if cls.holds_options:
            wording.declare(cls)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    raise UnknownKeyError(key, f"unknown key {key!r}. {nearest(str(key), known)}")
        return given


class UnknownKeyError(ValueError):
    """Carries the key, so that an error can point at its line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


Schema = TypeVar("Schema", bound=pydantic.BaseModel)


def _option(location: Location) -> str:
    return f"Option {location[0]!r}" if location else "Options"


def check_keys(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse an unknown option, where several schemas share the options between them.

    Parameters
    ----------
    given
        The names that the user gave.
    known
        The names in all the schemas.
    """
    for key in given:
        if key not in known:
            raise InputError(f"Option {key!r}: unknown key {key!r}. {nearest(key, known)}")


def validate(
    schema: type[Schema], given: Any, place: Callable[[Location], str] = _option
) -> Schema:
    """Validate ``given``, or raise an `InputError` that starts with ``place(location)``.

    Parameters
    ----------
    schema
        The pydantic model.
    given
        The data, usually a mapping.
    place
        Describes the keys that lead to a fault, for the message.
    """
    try:
        return schema.model_validate(given)
    except pydantic.ValidationError as failure:
        # Among the branches of a union, the one that got furthest is the one that was meant.
        problem = max(failure.errors(), key=lambda found: len(found["loc"]))
    location = problem["loc"]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, UnknownKeyError):
        location += (cause.key,)
    if cause is not None:
        message = str(cause)
    elif problem["type"] == "missing":
        message = f"{location[-1]!r} is required. Add it."
    else:
        message = f"{problem['msg']}, not {repr(problem['input'])[:60]}."
    if message and not message.endswith((".", "?")):
        message += "."
    raise InputError(f"{place(location)}: {message}")
