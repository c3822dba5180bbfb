"""Densities of observables, and the likelihoods of channels that are made of them.

What a plugin needs to add a density is listed in ``__init__.pyi``, and loads on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
