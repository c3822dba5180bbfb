"""Minimisation: batched Newton, iminuit and the profile likelihood."""
