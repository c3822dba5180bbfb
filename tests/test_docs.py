"""The examples of the manual run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil

import pytest

from support import BUNDLED, ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(BUNDLED, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            (tmp_path / "example.py").write_text(code)
            namespace = runpy.run_path("example.py", namespace)
            continue
        for words in (
            shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()
        ):
            if words:
                assert words[0] == "hepinfer"
                outcome = command(*words[1:])
                assert outcome.status == 0, f"{words}: {outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
