"""hepinfer's default answers on awkward likelihoods, against brute force.

``likelihood``, ``oracle`` and ``tails`` are the brute force, and import nothing from hepinfer.
``polynomials``, ``systematics`` and ``spectra`` draw the models, ``judge`` compares answers, and
``run`` is the command.
"""
