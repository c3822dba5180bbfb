# The decay time of the signal alone, with the sWeights of the mass fit. Its lifetime is 1.52 ps.
version: 1
channels:
  time:
    label: Decay time [ps]
    variable: time
    unbinned: true
    range: [0, 10]
    data:
      file: decay.root
      tree: candidates
      weight: {sweights: mass.yaml, sample: signal}
    samples:
      signal: {shape: exponential, slope: -1 / lifetime, yield: decays}
parameters:
  lifetime: {start: 1, range: [0.1, 10]}
poi: lifetime
