"""The analysis file."""
