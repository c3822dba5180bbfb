"""``Double32_t`` and ``Float16_t``, which ROOT packs as a title such as ``[0,100,12]`` says.

uproot takes the first brackets of a title for that range, even those of ``x[3]/d[0,100,12]``, and
knows neither ``2pi`` nor ROOT's limit on a mantissa. It then reads other numbers without an error.
"""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np
import uproot
from uproot.interpretation.numerical import AsDouble32, AsFloat16

# ROOT looks for the range in the first brackets, or in the second if those hold a dimension.
_MEMBER_RANGE = re.compile(r"[^[]*(?:\[[^],]*\][^[]*)?\[([^],]*),([^],]*)(?:,([^]]*))?\]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_TURNS = {"2pi": 2.0, "2*pi": 2.0, "twopi": 2.0, "pi/2": 0.5, "pi/4": 0.25, "pi": 1.0}
_WORD_BITS = 32  # of a number packed into a range, by default and at most
_MAX_MANTISSA_BITS = 14  # ROOT ignores a request for more without a range
_FLOAT16_MANTISSA_BITS = 12  # ROOT's default
_LEAF_TYPES = {"TLeafD32": "Double32_t", "TLeafF16": "Float16_t"}


class Packing(NamedTuple):
    """A number is one of 2^``bits`` steps between two ends or, if both are 0, a short mantissa."""

    low: float
    high: float
    bits: int


def interpretation(branch: Any) -> Any:
    """How to read a branch of packed numbers; ``None`` for any other branch.

    Parameters
    ----------
    branch
        Uproot's branch.
    """
    leaves = branch.member("fLeaves")
    if len(leaves) != 1 or branch.branches:
        return None
    kind = _LEAF_TYPES.get(leaves[0].classname)
    if kind is None and leaves[0].classname != "TLeafElement":
        return None
    guess = branch.interpretation
    jagged = isinstance(guess, uproot.AsJagged)
    content = guess.content if jagged else guess
    if not isinstance(content, uproot.AsDtype | AsDouble32 | AsFloat16):
        return None
    if kind:
        # Either x[2][3]/d[0,100,12] or, in older files, d[0,100,12].
        title = re.sub(r"\[[^],]*\]", "", leaves[0].member("fTitle"))
    elif branch.streamer is not None and (kind := _packed_type(branch.streamer)):
        title = branch.streamer.title
    else:
        return None
    shape = content.to_dtype.shape
    packing = _packing(kind, title)
    if packing is None:
        content = uproot.AsDtype(np.dtype((">f4", shape)), np.dtype(("f8", shape)))
    else:
        content = (AsDouble32 if kind == "Double32_t" else AsFloat16)(*packing, shape)
    return uproot.AsJagged(content, guess.header_bytes) if jagged else content


def misread_members(branch: Any) -> set[str]:
    """The members of an unsplit object that have other than the default packing.

    Parameters
    ----------
    branch
        Uproot's branch.
    """
    if not isinstance(branch.interpretation, uproot.AsObjects):
        return set()
    streamers = branch.file.streamers
    pending = [branch.typename]
    seen: set[str] = set()
    found = set()
    while pending:
        text = pending.pop()
        for name in {text, *re.findall(r"[\w:]+", text)} & streamers.keys() - seen:
            seen.add(name)
            for element in (item for info in streamers[name].values() for item in info.elements):
                pending.append(element.name if element.typename == "BASE" else element.typename)
                kind = _packed_type(element)
                if kind and _packing(kind, element.title) != _packing(kind, ""):
                    found.add(element.name)
    return found


def _packed_type(element: Any) -> str | None:
    return element.typename if element.typename in _LEAF_TYPES.values() else None


def _packing(kind: str, title: str) -> Packing | None:
    """The packing that ROOT takes from a title; ``None`` for a plain float."""
    low = high = 0.0
    bits = _WORD_BITS
    if match := _MEMBER_RANGE.match(title):
        low = _end(match[1])
        high = _end(match[2])
        given = int(_end(match[3] or ""))
        bits = given if 2 <= given <= _WORD_BITS else _WORD_BITS
    if low < high:
        return Packing(low, high, bits)
    if bits <= _MAX_MANTISSA_BITS:
        return Packing(0.0, 0.0, bits)
    return None if kind == "Double32_t" else Packing(0.0, 0.0, _FLOAT16_MANTISSA_BITS)


def _end(text: str) -> float:
    text = text.lower().replace(" ", "")
    for spelling, multiple in _TURNS.items():
        if spelling in text:
            return math.pi * (-multiple if "-" in text else multiple)
    number = _NUMBER.match(text)
    return float(number[0]) if number else 0.0
