# The simulated diphoton peak, over whichever of three background functions fits best.
version: 1
channels:
  diphoton:
    label: Diphoton mass [GeV]
    data: {file: spectra.root, histogram: diphoton}
    samples:
      background:
        shape: choice
        index: function
        parts:
          exponential: {shape: exp_polynomial, degree: 2}
          power: {shape: power_law, degree: 2}
          bernstein: {shape: bernstein, degree: 4}
      signal: {shape: gaussian, mean: mass, sigma: 0.013 * mass, yield: mu}
parameters:
  mass: {range: [110, 150]}
poi: mu
search_over: mass
