"""`load`, and one function for each question, as ``hepinfer VERB MODEL [options]`` has.

``tools/write_verbs.py`` writes the modules here from the options that the backends declare.
"""
