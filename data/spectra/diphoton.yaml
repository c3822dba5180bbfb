# A simulated narrow peak at 127 GeV on a falling background, with scale and resolution errors.
version: 1
channels:
  diphoton:
    label: Diphoton mass [GeV]
    data: {file: spectra.root, histogram: diphoton}
    samples:
      background: {shape: exp_polynomial, degree: 2}
      signal:
        shape: gaussian
        mean: mass * scale
        sigma: 0.013 * mass * resolution
        yield: mu
        systematics: {luminosity: 3%}
parameters:
  mass: {range: [110, 150]}
  scale: {gaussian: {mean: 1, sigma: 0.003}}
  resolution: {gaussian: {mean: 1, sigma: 0.08}, range: [0.5, 1.5]}
poi: mu
search_over: mass
