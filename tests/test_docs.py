"""The examples of the manual run, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil

import pytest

from hepinfer.formats.options import reading_fields
from hepinfer.plugin import backends
from hepinfer.plugin.questions import QUESTIONS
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
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text()))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], name


@pytest.mark.parametrize("verb", QUESTIONS)
def test_the_reference_lists_every_method(verb):
    text = (ROOT / "docs" / "commands.md").read_text()
    (row,) = re.findall(rf"^\| `{verb}` \|.*?\|(.*?)\|", text, re.MULTILINE)
    listed = re.findall(r"`(.+?)`", row)
    assert listed[0] == QUESTIONS[verb].default_method
    assert set(listed) == backends(verb).keys() - {"emcee"}


def test_the_topics_name_real_methods_and_options():
    calls = re.findall(r"`(\w+)\(([^)`]*)\)", (ROOT / "docs" / "topics.md").read_text())
    for verb, arguments in calls:
        known = set(reading_fields())
        if verb != "load":
            (method,) = re.findall(r'method="(.+?)"', arguments) or [QUESTIONS[verb].default_method]
            known |= {"method", *backends(verb)[method].options.model_fields}
        assert set(re.findall(r"(\w+)=", arguments)) <= known, verb
