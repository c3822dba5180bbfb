"""Frequentist and Bayesian inference for particle physics, from one model.

The names are listed in ``__init__.pyi`` and load on first use, so importing costs nothing. A
question that a plugin adds is a function here too.
"""

import importlib
import importlib.util

import lazy_loader

__version__ = "0.2.0"
_listed, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        return _listed(name)
    # Python asks here before it imports a submodule, which must not load the plugins.
    is_public = name.isidentifier() and not name.startswith("_")
    if not is_public or importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.api.asking").function_for(name)
