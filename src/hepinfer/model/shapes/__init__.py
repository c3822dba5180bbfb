"""Parametric shapes, summed with templates in binned or unbinned likelihoods."""
