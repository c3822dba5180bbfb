# A bump hunt in the same simulated events: the mass is unknown and the background is a shape.
version: 1
channels:
  dimuon:
    variable: mass
    cut: "Sum$(Muon_pt > 20 && abs(Muon_eta) < 2.4) >= 2 && Muon_charge[0] != Muon_charge[1]"
    label: Dimuon mass [GeV]
    bins: {count: 80, range: [110, 190]}
    data: {file: "data_*.root", tree: Events}
    samples:
      background: {shape: exp_polynomial, degree: 2}
      signal: {shape: gaussian, mean: peak, sigma: 2, yield: mu}
parameters:
  peak: {range: [115, 185]}
poi: mu
search_over: peak
