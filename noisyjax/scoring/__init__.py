"""Held-out probabilities in; the share, p_wrong and flags out."""
