# The efficiency of a simulated muon trigger against transverse momentum.
version: 1
regression:
  data: {file: probes.root, tree: Probes, cut: "abs(eta) < 2.4"}
  response: {column: fired, distribution: bernoulli}
  mean: plateau / 2 * erfc((threshold - pt) / (sqrt(2) * resolution))
parameters:
  plateau: {start: 0.9, range: [0, 1]}
  threshold: {start: 20, range: [10, 40]}
  resolution: {start: 5, range: [0.5, 15]}
poi: threshold
questions:
  - fit
  - interval: {method: profile}
  - predict: {at: {pt: "12:60"}, cl: 0.95}
