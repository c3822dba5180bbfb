# The diphoton spectrum again, with the signal interpolated between simulated masses.
version: 1
channels:
  diphoton:
    label: Diphoton mass [GeV]
    data: {file: spectra.root, histogram: diphoton}
    samples:
      background: {shape: exp_polynomial, degree: 2}
      signal:
        templates:
          110: spectra.root:signal_110
          130: spectra.root:signal_130
          150: spectra.root:signal_150
        factor: mu
poi: mu
search_over: mass
