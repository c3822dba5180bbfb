# The mass of simulated B candidates. The tail of the peak comes from weighted simulation.
version: 1
channels:
  mass:
    label: Candidate mass [GeV]
    variable: mass
    unbinned: true
    range: [5.0, 5.6]
    data: {file: decay.root, tree: candidates}
    samples:
      signal:
        shape: crystal_ball
        mean: peak
        sigma: width
        alpha: alpha
        n: n
        yield: signal_events
        yield_in_range: true
        simulation: {file: decay.root, tree: simulation, weight: weight}
        free_in_data: [peak, width]
      background: {shape: exponential, slope: slope, yield: background_events}
poi: signal_events
