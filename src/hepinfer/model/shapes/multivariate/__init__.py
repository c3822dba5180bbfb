"""Channels of several observables, whose samples are sums of products of densities."""
