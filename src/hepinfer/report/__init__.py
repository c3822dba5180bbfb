"""Runs an analysis's questions, and presents results as plots, HTML, LaTeX and HEPData."""
