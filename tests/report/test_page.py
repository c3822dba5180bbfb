"""The report in a real browser, and its exported tables."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

import hepinfer
from hepinfer.report.latex import latex
from hepinfer.results.table import Table

# The report allows no script, so a page around it looks inside.
PROBE = """<!doctype html><pre id="found"></pre>
<iframe src="{url}" width="1000" height="800" onload="
  const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  found.textContent = JSON.stringify({{
    tags: [...new Set(all('body *').map((node) => node.localName))],
    cells: all('td').map((cell) => cell.textContent),
    headings: all('h2').map((heading) => heading.textContent),
    images: all('img').map((image) => image.naturalWidth),
    links: all('a').map((link) => link.getAttribute('href')),
    anchors: all('[id]').map((node) => '#' + node.id),
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }});"></iframe>"""
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]


def test_the_report_in_a_browser(written, awkward, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    _, output = written
    alone = shutil.copy(output / "report.html", tmp_path / "alone.html")
    (tmp_path / "probe.html").write_text(PROBE.format(url=alone.as_uri()))
    arguments = [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        [browser, *FLAGS, *arguments, (tmp_path / "probe.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=180,
        check=True,
    ).stdout
    seen = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.S)[1]))
    assert set(awkward) <= set(seen["cells"])
    assert not {"script", "svg", "title"} & set(seen["tags"])
    assert seen["headings"][:2] == ["Answers", "Data and model"]
    assert len(seen["images"]) == len(list(output.glob("plots/*.pdf"))) == 6
    assert min(seen["images"]) > 500
    assert all(link in seen["anchors"] or (output / link).is_file() for link in seen["links"])
    assert (seen["fetched"], seen["overflow"]) == (0, 0)


def test_every_plot_is_drawn_and_stays_in_its_folder(written):
    _, output = written
    assert "could not be drawn" not in (output / "report.html").read_text()
    assert (output / "plots" / "yields_postfit_b_sr.pdf").read_bytes().startswith(b"%PDF")


# The validator uses a deprecated API and leaves files open.
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_the_hepdata_submission_is_valid_and_exact(written):
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    run, output = written
    validator = FullSubmissionValidator()
    valid = validator.validate(directory=str(output / "hepdata"))
    assert valid, [m.message for found in validator.get_messages().values() for m in found]
    table = yaml.safe_load((output / "hepdata" / "fit_Best_fit.yaml").read_text())
    best = run["fit"].parameters[run["fit"].poi]
    assert table["dependent_variables"][0]["values"][0] == {
        "value": best.value,
        "errors": [{"symerror": best.error, "label": "error"}],
    }


def test_latex_escapes_text_and_sets_numbers():
    rows = [("a_b$c", -1.5e-7, "2.0 ± 0.3"), (r"[\input{x}&%#<]", None, "λ₀ é 衰")]
    lines = latex(Table("−2σ", ("name", "value", ""), rows)).splitlines()
    assert r"\caption{$-$2$\sigma$}" in lines
    assert r"a\_b\$c & $-1.5\times10^{-7}$ & $2.0 \pm 0.3$ \\" in lines
    assert (
        r"{[}\textbackslash{}input\{x\}\&\%\#$<$] &  & $\lambda$\textsubscript{0} é U+8870 \\"
    ) in lines


def test_the_tables_compile(written, tmp_path):
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not on PATH")
    tables = [path.read_text() for path in written[1].glob("tables/*.tex")]
    tables.append(latex(Table("Long", ("*", "x"), [("[1]", 0.5)] * 100)))
    preamble = r"\documentclass{article}\usepackage{longtable}\begin{document}"
    (tmp_path / "all.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]))
    arguments = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout[-600:]


def test_a_saved_result_gives_a_report(tmp_path):
    hepinfer.limit(observed=30, background=25, method="asymptotic").save(tmp_path / "limit.json")
    loaded = hepinfer.load_result(tmp_path / "limit.json")
    hepinfer.write_report(loaded, tmp_path)
    assert html.escape(loaded.summary()) in (tmp_path / "report.html").read_text()
    assert hepinfer.load_result(tmp_path / "results.json")["limit"] == loaded
