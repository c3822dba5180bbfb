"""Model descriptions: each format gives the one specification."""
