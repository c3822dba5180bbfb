"""Results that earlier releases wrote, from the bundled data, still open whole."""

import gzip
import json
from pathlib import Path

import pytest

import hepinfer

STORED = sorted((Path(__file__).parent / "data").glob("*/*.json.gz"))


def without_new_fields(found, stored):
    """``found`` without the keys that later versions added to what ``stored`` has."""
    if isinstance(found, dict) and isinstance(stored, dict):
        return {key: without_new_fields(found[key], stored[key]) for key in found if key in stored}
    if isinstance(found, list) and isinstance(stored, list):
        return [without_new_fields(*pair) for pair in zip(found, stored, strict=True)]
    return found


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_result_opens_unchanged(path):
    result = hepinfer.load_result(path)
    assert result.versions["hepinfer"] == path.parent.name
    stored = json.loads(gzip.decompress(path.read_bytes()))
    assert without_new_fields(result.to_dict(), stored) == stored
    assert result.summary() in str(result)
