"""Typed results, one module for each question."""
