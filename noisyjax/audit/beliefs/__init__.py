"""Rows in, held-out probabilities out."""
