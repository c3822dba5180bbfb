"""Blinded data and credentials stay hidden, and inputs and special files stay intact."""

import functools
import http.server
import io
import os
import shutil
import sys
import threading

import pytest

import hepinfer
from hepinfer.cli import main
from hepinfer.files import write_text
from support import BUNDLED, command
from workspaces import simple

COUNTS = ("--observed", 3, "--background", 1)
SPECTRUM = BUNDLED / "spectra" / "diphoton.yaml"


def analysis(name, data, factor="mu"):
    samples = {"s": {"source": [3], "factor": factor}, "b": [20]}
    return {"channels": {name: {"data": data, "samples": samples}}}


def test_a_combination_never_opens_blinded_data():
    parts = [analysis("sr", "absent.root:data"), analysis("cr", [22])]
    assert hepinfer.load(parts, blind="s?").blinded == ("sr",)
    with pytest.raises(hepinfer.InputError, match="No channel matches 'tr'"):
        hepinfer.load(parts, blind=["sr", "tr"])


def test_channels_with_shapes_are_masked_and_never_left_unblinded():
    spectrum = hepinfer.load(SPECTRUM)
    both, name = spectrum * hepinfer.load(analysis("cr", [22])), spectrum.terms[0].spectrum.name
    masked = hepinfer.load(both, mask=name)
    assert (masked.spec.shape_channels, masked.floating) == ((), ())
    with pytest.raises(hepinfer.InputError, match="when the analysis is loaded"):
        hepinfer.load(both, blind="*")


def test_a_mask_takes_formulas_and_whole_models_with_it():
    extra = analysis("cr", [22], "mu * k") | {"parameters": {"k": {"start": 1}}}
    parts = [analysis("sr", [25]), extra]
    assert hepinfer.load(parts, mask="cr").names == ("mu",)
    assert hepinfer.load(hepinfer.load(parts), mask="cr").names == ("mu",)


def test_a_mask_does_not_bring_back_replaced_data():
    model = hepinfer.load([analysis("sr", [25]), analysis("cr", [22])])
    with pytest.raises(hepinfer.InputError, match="replace its data afterwards"):
        hepinfer.load(model.with_data(model.expected(model.start)), mask="cr")


def test_independent_signal_strengths_are_pointed_out():
    model = hepinfer.load([simple([3], [20], [25]), analysis("cr", [22], "r")])
    assert "mu, r, are independent" in model.spec.notes[-1]


@pytest.fixture
def server(tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            """Keep standard error for the command under test."""

    (tmp_path / "events.csv").write_text("x\n0\n1\n")
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize(("name", "status"), [("events.csv", 0), ("absent.root", 2)])
def test_credentials_reach_no_note_or_message(server, name, status):
    url = f"http://me:secret@{server}/{name}?token=secret"
    outcome = command("histogram", url, "--variable", "1/x", "--bins", "1,0,2", "--json")
    assert outcome.status == status
    assert f"{server}/{name}" in outcome.out + outcome.err
    assert "secret" not in outcome.out + outcome.err


@pytest.mark.parametrize("verb", [("fit", "--save"), ("export", "-o")])
@pytest.mark.parametrize("name", ["data.root", "analysis.yaml"])
def test_inputs_are_never_overwritten(tmp_path, verb, name):
    folder = shutil.copytree(BUNDLED / "histograms", tmp_path / "copy")
    assert command(verb[0], folder / "analysis.yaml", verb[1], folder / name).status == 2
    assert (folder / name).read_bytes() == (BUNDLED / "histograms" / name).read_bytes()


def test_links_and_permissions_survive_a_write(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o600)
    link.symlink_to(real)
    write_text(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "new")
        assert (reader.read(), pipe.is_fifo()) == ("new", True)


def test_a_terminal_without_greek_letters(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert main(["limit", *map(str, COUNTS)]) == 0
    assert b"\\u03c3" in sys.stdout.buffer.getvalue()
