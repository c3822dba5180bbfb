# A simulated search for a dimuon resonance at 140 GeV, filled straight from ntuples.
version: 1
channels:
  dimuon:
    variable: mass
    cut: "Sum$(Muon_pt > 20 && abs(Muon_eta) < 2.4) >= 2 && Muon_charge[0] != Muon_charge[1]"
    label: Dimuon mass [GeV]
    bins: {count: 20, range: [110, 190]}
    data: {file: "data_*.root", tree: Events}
    samples:
      signal:
        factor: mu
        source: &simulation
          file: signal.root
          tree: Events
          weight: genWeight * muonWeight
          sum_of_weights: {tree: Runs, branch: genEventSumw}
          scale: 120  # cross section × luminosity
      drell_yan:
        factor: k_drell_yan
        source: {<<: *simulation, file: drell_yan.root, scale: 5000}
systematics:
  luminosity: {size: 2%, samples: signal}
  muon_efficiency:
    up: {weight: genWeight * muonWeightUp}
    down: {weight: genWeight * muonWeightDown}
  muon_scale:
    samples: signal
    up: {replace: {mass: mass * 1.005, Muon_pt: Muon_pt_up}}
    down: {replace: {mass: mass * 0.995, Muon_pt: Muon_pt_down}}
poi: mu
