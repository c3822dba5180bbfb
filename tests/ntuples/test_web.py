"""Files on web servers that misbehave give the local answer, or one clear error."""

import http.server
import re
import threading
import time

import numpy as np
import pyarrow.parquet
import pytest
import uproot

import hepinfer
from hepinfer.inputs import web
from support import command

VALUES = np.random.default_rng(0).random(20_000)
EXPECTED = tuple(np.histogram(VALUES, 4, (0, 1))[0])


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves a folder, with the fault that ``server.fault(number, path)`` names for a request."""

    def do_GET(self):
        fault = self.server.fault(len(self.server.requests), self.path)
        self.server.requests.append(self.path)
        path = self.server.folder / self.path.strip("/")
        if fault == "silent":
            self.server.closing.wait(30)
        elif isinstance(fault, int):
            self.reply(fault, b"")
        elif path.is_dir():
            names = [item.name + "/" * item.is_dir() for item in path.iterdir()]
            page = "".join(f'<a href="{name}">link</a>' for name in names)
            self.reply(200, page.encode(), {"Content-Type": "text/html"})
        else:
            self.send_file(path.read_bytes(), fault)

    def send_file(self, content, fault):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if fault == "grown":
            content += b"0"
        if not asked or fault == "no ranges":
            return self.reply(200, content)
        start = 0 if fault == "wrong range" else int(asked[1])
        part = content[start : int(asked[2]) + 1][: 30_000 if fault == "short ranges" else None]
        size = "*" if fault == "no size" else len(content)
        headers = {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{size}"}
        return self.reply(206, part, headers, cut=fault == "cut")

    def reply(self, status, content, headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)

    def log_message(self, *arguments):
        """Keep standard error for the command under test."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with uproot.recreate(folder / "events.root") as file:
        file.mktree("t", {"x": float, "y": float})
        for part in np.split(VALUES, 2):
            file["t"].extend({"x": part, "y": part})
    pyarrow.parquet.write_table(pyarrow.table({"x": VALUES}), folder / "events.parquet")
    np.savetxt(folder / "events.csv", VALUES, header="x", comments="")
    for name in ("a", "b"):
        (folder / name).mkdir()
        (folder / name / "part.csv").write_text("x\n0.1\n")
    return folder


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setattr(web, "RETRY_PAUSES", (0.001,) * 5)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.folder = folder
        running.requests = []
        running.closing = threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        running.handle_error = lambda *request: None  # a client may hang up
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.closing.set()
        running.shutdown()


def fill(url):
    return hepinfer.histogram(url, variable="x", bins=(4, 0, 1)).values


@pytest.mark.parametrize("name", ["events.root", "events.parquet", "events.csv"])
@pytest.mark.parametrize("fault", [None, "no ranges", "short ranges", "wrong range", "no size"])
def test_any_treatment_of_ranges_gives_the_local_answer(server, name, fault):
    server.fault = lambda number, path: fault
    assert fill(f"{server.url}/{name}") == EXPECTED


@pytest.mark.parametrize("name", ["events.root", "events.csv"])
@pytest.mark.parametrize("fault", [503, 429, "cut"])
def test_a_passing_failure_is_retried(server, name, fault):
    server.fault = lambda number, path: fault if number % 2 == 0 else None
    assert fill(f"{server.url}/{name}") == EXPECTED


def test_a_server_without_ranges_is_asked_once(server):
    server.fault = lambda number, path: "no ranges"
    assert "20,000" in command("inspect", f"{server.url}/events.root").out.replace(
        "20000", "20,000"
    )
    assert len(server.requests) == 1


def test_one_stalled_request_is_repeated(server, monkeypatch):
    monkeypatch.setenv("HEPINFER_HTTP_TIMEOUT", "1")
    server.fault = lambda number, path: "silent" if number == 1 else None
    assert fill(f"{server.url}/events.root") == EXPECTED


@pytest.mark.parametrize("name", ["events.root", "events.csv", "*.root"])
@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [("silent", "sent nothing for 0.3 s", 1), (503, "answered 503", 6), (403, "answers 403", 1)],
)
def test_a_lasting_failure_is_named_soon(server, monkeypatch, name, fault, message, requests):
    if fault == "silent":
        monkeypatch.setenv("HEPINFER_HTTP_TIMEOUT", "0.3")
    server.fault = lambda number, path: fault
    began = time.monotonic()
    outcome = command("histogram", f"{server.url}/{name}", "--variable", "x", "--bins", "1,0,1")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
    assert len(server.requests) <= requests
    assert time.monotonic() - began < 20


@pytest.mark.parametrize(("fault", "message"), [("grown", "changed while"), (503, "503")])
def test_a_failure_at_any_request_is_an_error(server, fault, message):
    server.fault = lambda number, path: None
    fill(f"{server.url}/events.root")
    for first in range(1, len(server.requests)):
        server.requests.clear()
        server.fault = lambda number, path, first=first: fault if number >= first else None
        with pytest.raises(hepinfer.InputError, match=message):
            fill(f"{server.url}/events.root")


def test_a_glob_skips_no_folder(server):
    server.fault = lambda number, path: 503 if number % 2 else None
    assert hepinfer.histogram(
        f"{server.url}/*/part.csv", variable="x", bins=(1, 0, 1), workers=1
    ).values == (2,)
    server.fault = lambda number, path: 503 if path.startswith("/b") else None
    with pytest.raises(hepinfer.InputError, match="503"):
        fill(f"{server.url}/*/part.csv")
