"""The functions that `import hepinfer` offers: the verbs, `run`, `inspect` and `histogram`."""
