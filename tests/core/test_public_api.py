"""Plugins use only the public API, all of which is documented, and no imports run in a circle."""

import ast
import graphlib
import importlib
import inspect
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support import ROOT

reference = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "write_plugin_api.py")))
MOST_MODULES = 25
NAMED_TUPLE_METHODS = {"_replace", "_asdict", "_fields", "_make"}


def is_public(module, name):
    if f"{module}.{name}" in reference.MODULES:
        return True
    return module in reference.MODULES and name in importlib.import_module(module).__all__


def names_used(tree):
    """Each (module, name) of hepinfer that is imported, taken as an attribute or named in text."""
    modules = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and re.match(r"hepinfer\b", node.module or ""):
            for alias in node.names:
                modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                yield node.module, alias.name
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if re.match(r"hepinfer\b", alias.name):
                    modules[alias.asname or "hepinfer"] = alias.name if alias.asname else "hepinfer"
                if alias.name.startswith("hepinfer."):
                    yield tuple(alias.name.rsplit(".", 1))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"^(hepinfer(?:\.\w+)*):(\w+)$", node.value)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, *rest = ast.unparse(node.value).split(".")
            owner = ".".join([modules.get(first, ""), *rest])
            on_the_way = f"{owner}.{node.attr}" == "hepinfer.model"
            if owner in (*reference.MODULES, "hepinfer.model") and not on_the_way:
                yield owner, node.attr


def trespasses(code):
    tree = ast.parse(code)
    found = {f"{module}.{name}" for module, name in names_used(tree) if not is_public(module, name)}
    for node in ast.walk(tree):
        is_private = isinstance(node, ast.Attribute) and re.match(r"_(?!_)", node.attr)
        is_own = is_private and ast.unparse(node.value) in ("self", "cls")
        if is_private and not is_own and node.attr not in NAMED_TUPLE_METHODS:
            found.add(ast.unparse(node))
    return sorted(found)


def test_plugins_use_only_the_public_api():
    paths = sorted((ROOT / "plugins").rglob("*.py"))
    found = {str(path): trespasses(path.read_text(encoding="utf-8")) for path in paths}
    assert paths
    assert {path: names for path, names in found.items() if names} == {}


def test_the_guide_uses_only_the_public_api():
    guide = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert trespasses("\n".join(re.findall(r"```python\n(.*?)```", guide, re.S))) == []


@pytest.mark.parametrize(
    "code",
    [
        "from hepinfer.fitting.newton import anything",
        "from hepinfer.fitting import scans",
        "from hepinfer.errors import without_credentials",
        "from hepinfer.model import priors\npriors.FormulaPrior",
        "import hepinfer.runtime.clock",
        "import hepinfer\nhepinfer.model.building",
        "import hepinfer.errors as e\ne.ClusterError",
        "run = 'hepinfer.fitting.scans:dips'",
        "model._terms",
    ],
)
def test_a_trespass_is_found(code):
    assert trespasses(code)


def test_the_public_api_is_small():
    assert len(reference.MODULES) <= MOST_MODULES


def gaps_in(name, thing, conventions=""):
    """What its docstring leaves out.

    An argument is listed, or named as code in the text or in the ``conventions`` of its class.
    """
    doc = inspect.getdoc(thing)
    if not doc or doc.startswith(f"{name}("):  # the second is what a dataclass makes up
        yield name
    elif not reference.is_record(thing):
        listed = [names for names, _ in reference.entries(doc)]
        named = re.findall(r"\w+", " ".join(listed + re.findall(r"``(.+?)``", doc + conventions)))
        missing = [one.name for one in reference.arguments(thing) if one.name not in named]
        if missing:
            yield f"{name}({', '.join(missing)})"


@pytest.mark.parametrize("module", reference.MODULES)
def test_every_public_name_is_documented(module):
    gaps = []
    for name, thing in reference.exports(module):
        if not reference.is_routine(thing):
            gaps += [] if reference.constant_doc(module, name) else [name]
            continue
        gaps += gaps_in(name, thing)
        if isinstance(thing, type):
            conventions = reference.prose(inspect.getdoc(thing) or "")
            for member_name, member in reference.members(thing):
                gaps += gaps_in(f"{name}.{member_name}", member, conventions)
    assert not gaps, "; ".join(gaps)


def test_the_reference_is_up_to_date():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.page()
    assert is_current, "Run python tools/write_plugin_api.py"


def test_each_result_is_also_in_a_module_of_its_own():
    from hepinfer.results import Interval, interval

    assert interval.Interval is Interval


def test_importing_a_package_of_the_api_loads_no_numerics():
    packages = "hepinfer.fitting, hepinfer.results, hepinfer.posterior, hepinfer.model.regression"
    code = f"import sys, {packages}; assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def imported_by(node, modules):
    """The modules that are imported at run time, inside functions too."""
    if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        return
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            yield submodule if submodule in modules else node.module
    for child in ast.iter_child_nodes(node):
        yield from imported_by(child, modules)


def test_no_imports_run_in_a_circle():
    modules = {}
    for base in (ROOT / "src", ROOT / "plugins"):
        for path in base.rglob("*.py"):
            name = ".".join(path.relative_to(base).with_suffix("").parts)
            modules[name.removesuffix(".__init__")] = ast.parse(path.read_text(encoding="utf-8"))
    graph = {name: set(imported_by(tree, modules)) - {name} for name, tree in modules.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # CycleError names the circle
    assert order.index("hepinfer.errors") < order.index("hepinfer.model.model")
