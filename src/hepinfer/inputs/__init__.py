"""Files to arrays: ROOT histograms, ntuples and tables."""
