# A few dozen simulated events, fitted one by one, with a signal at 38 GeV.
version: 1
channels:
  rare:
    variable: mass
    label: Mass [GeV]
    unbinned: true
    range: [10, 60]
    data: {file: spectra.root, tree: rare}
    samples:
      background: {shape: exponential}
      signal: {shape: gaussian, mean: mass, sigma: 1.2, yield: mu}
parameters:
  mass: {range: [15, 55]}
poi: mu
search_over: mass
