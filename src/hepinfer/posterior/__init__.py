"""Posteriors: what all Bayesian plugins share.

A sampler needs `Posterior` and `Block`. An evidence estimator needs `Posterior`, and `Hypotheses`
if it builds the result itself. A quadrature method reads its answers off a `Distribution`. The
names are listed in ``__init__.pyi`` and load on first use, so none compiles or loads a kernel
that it does not need.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
