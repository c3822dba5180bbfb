"""What `hepinfer.posterior` and `hepinfer.numerics` offer to plugins."""

import inspect
import re
import types

import pytest

from hepinfer import numerics, posterior
from support import ROOT


def functions_of(exported):
    """The function; or a class and its public methods, each with the signature to document."""
    if isinstance(exported, types.GenericAlias):
        return
    if inspect.isclass(exported):
        if "__init__" in vars(exported):
            yield exported
        for name in vars(exported):
            member = getattr(exported, name, None)
            if not name.startswith("_") and inspect.isfunction(member):
                yield member
    elif callable(exported):
        yield exported


@pytest.mark.parametrize("package", [posterior, numerics], ids=lambda package: package.__name__)
def test_every_exported_argument_is_documented(package):
    undocumented = []
    for name in package.__all__:
        for function in functions_of(getattr(package, name)):
            documented = " ".join(re.findall(r"^([\w*, ]+)\n    ", inspect.getdoc(function), re.M))
            wanted = set(inspect.signature(function).parameters) - {"self", "names"}
            missing = wanted - set(re.findall(r"\w+", documented))
            undocumented += [f"{function.__qualname__}({one})" for one in missing]
    assert not undocumented


@pytest.mark.parametrize("plugin", ["evidence", "integration", "mcmc"])
def test_bayesian_plugins_import_from_no_submodule(plugin):
    for path in (ROOT / "plugins" / f"hepinfer_{plugin}").glob("*.py"):
        assert not re.findall(r"from hepinfer\.(?:posterior|numerics)\.\w+", path.read_text()), path
