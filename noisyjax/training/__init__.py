"""Data and a list of runs in, trained models out."""
