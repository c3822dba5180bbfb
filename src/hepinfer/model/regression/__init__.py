"""Likelihoods of a response whose mean is a function of columns."""
