"""Numerical methods that know nothing of models.

The names are listed in ``__init__.pyi`` and load on first use. Only `kernel`, `inner`, `exp` and
`exponentiate` import numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
