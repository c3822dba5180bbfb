"""Likelihood models: parameters, terms, priors and their compiled kernels."""
