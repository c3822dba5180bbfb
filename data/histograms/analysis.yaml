# A simulated search for a resonance at 700 GeV. A control region fixes the top background.
version: 1
channels:
  signal_region:
    data: {file: data.root, histogram: sr/data}
    samples:
      signal: {source: {file: simulation.root, histogram: sr/signal}, factor: mu}
      top: {source: {file: simulation.root, histogram: sr/top}, factor: k_top}
      diboson: {source: {file: simulation.root, histogram: sr/diboson}}
  control_region:
    data: {file: data.root, histogram: cr/data}
    samples:
      top: {source: {file: simulation.root, histogram: cr/top}, factor: k_top}
      diboson: {source: {file: simulation.root, histogram: cr/diboson}}
systematics:
  luminosity: 2%
  jet_energy:
    up: {histogram: "{nominal}_jet_energy_up"}
    down: {histogram: "{nominal}_jet_energy_down"}
  top_generator:
    samples: top
    up: {histogram: "{nominal}_other_generator"}
    down: mirror
  diboson_rate: {samples: diboson, up: +15%, down: -10%}
groups:
  experiment: [luminosity, jet_energy]
  theory: [top_generator, diboson_rate]
poi: mu
