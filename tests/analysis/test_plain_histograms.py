"""The direct decoder gives exactly what uproot gives, or leaves the histogram to it."""

import contextlib
import dataclasses
import subprocess
import sys

import hist
import numpy as np
import pytest
import uproot

from hepinfer.errors import InputError
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.plain_file import PlainFile
from hepinfer.inputs.rootfile import RootFile
from support import BUNDLED, REAL

SIMULATION = BUNDLED / "histograms" / "simulation.root"


def outcome(source):
    """Every field of the histogram, arrays as bytes; or the message that refuses it."""
    try:
        histogram = Histogram.from_root(source, "h")
    except InputError as error:
        return str(error)
    fields = dataclasses.asdict(histogram)
    arrays = [fields.pop("sums"), fields.pop("squares"), *fields.pop("axes")]
    return fields, [(array.dtype, array.tobytes()) for array in arrays]


def names_decoded(path):
    """Compare every histogram that the decoder takes, and return their names."""
    names = []
    with contextlib.closing(PlainFile(path)) as plain, RootFile(path) as file:
        for name in file.classnames():
            if source := plain.histogram(name):
                assert outcome(source) == outcome(file.directory[name]), f"{path}:{name}"
                names.append(name)
    return names


def th1(values, squares=(), edges=(), title="", total_squares=1.0):
    writing = uproot.writing.identify
    edges = np.array(edges, dtype=float)
    axis = writing.to_TAxis("xaxis", title, len(values) - 2, -0.3, 1.7, fXbins=edges)
    statistics = (1.0, float(values.sum()), total_squares, 0.0, 0.0)
    return writing.to_TH1x("h", "", values, *statistics, np.array(squares, dtype=float), axis)


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(4), uproot.LZMA(1)])
def test_plain_histograms_are_those_of_uproot(tmp_path, compression):
    rng = np.random.default_rng(0)
    counts = rng.poisson(3, 300).astype(np.float32)
    plain = {
        "counts": th1(counts),
        "scaled": th1(counts / 4, total_squares=float(counts.sum()) / 16),
        "a/b/signed": th1(rng.normal(size=5), rng.normal(size=5), [0, 1, 5, 6], "μ [GeV] " * 50),
        "a/not_finite": th1(np.array([0, np.nan, 0])),
    }
    with uproot.recreate(tmp_path / "h.root", compression=compression) as file:
        file.update(plain)
    assert set(names_decoded(tmp_path / "h.root")) == set(plain)


def test_other_histograms_are_left_to_uproot(tmp_path):
    with uproot.recreate(tmp_path / "h.root") as file:
        file["labelled"] = hist.Hist.new.StrCat(["a", "b"]).Double().fill(["a"])
        file["plane"] = hist.Hist.new.Reg(2, 0, 1).Reg(1, 0, 1).Double().fill([0.2], [0.2])
        file["integers"] = th1(np.array([0, 1, 0, 0], dtype=np.int32))
        file["twice"] = th1(np.array([0, 7.0, 0, 0]))
        file["twice"] = th1(np.array([0, 1.0, 0, 0]))
        source = th1(np.array([0, 1.0, 0, 0]))
        source.bases[0]._members.update(fBufferSize=3, fBuffer=np.zeros(3, ">f8"))
        file["buffered"] = source
        file.compression = uproot.ZSTD(1)
        file["zstd"] = th1(np.array([0, 1.0, 0, 0]))
    assert not names_decoded(tmp_path / "h.root")
    with RootFile(tmp_path / "h.root") as file:
        for name in file.classnames():
            assert file.histogram(name).values.tolist() == [1, 0]


def test_a_damaged_file_never_raises_in_the_decoder(tmp_path):
    path = tmp_path / "h.root"
    with uproot.recreate(path, compression=None) as file:
        file["a/h"] = th1(np.arange(6.0))
    content = path.read_bytes()
    rng = np.random.default_rng(0)
    places = np.flatnonzero(np.frombuffer(content[:4000], np.uint8))
    declined = 0
    for place in rng.choice(places, 300):
        path.write_bytes(content[:place] + rng.bytes(2) + content[place + 2 :])
        with contextlib.closing(PlainFile(path)) as plain:
            declined += plain.histogram("a/h") is None
    assert 0 < declined < 300


def test_plain_histograms_need_no_import_of_uproot():
    program = (
        "import sys; from hepinfer.inputs.rootfile import RootFile\n"
        "with RootFile(sys.argv[1]) as file: assert file.histogram('sr/top').shape == (11,)\n"
        "assert 'uproot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, SIMULATION], check=True)


@pytest.mark.real_data
def test_public_histograms_are_those_of_uproot():
    paths = [*(REAL / "root").glob("*.root"), *REAL.glob("datacards/**/part4/common/*.root")]
    assert sum(len(names_decoded(path)) for path in paths) > 500
