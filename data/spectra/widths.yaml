# A simulated resonance at 2.4 TeV, of unknown mass and width.
version: 1
channels:
  dijet:
    label: Dijet mass [GeV]
    data: {file: spectra.root, histogram: dijet}
    samples:
      background: {shape: dijet, energy: 13000}
      signal: {shape: gaussian, mean: mass, sigma: width * mass, yield: mu}
parameters:
  mass: {range: [1500, 3500]}
  width: {range: [0.02, 0.08]}
poi: mu
search_over: [mass, width]
