"""The part of reading labels that belongs to no one task: pandas' types, and votes.

`columns.py` turns frames and arrays into the plain values that `noisyjax.tasks` reads, and
`written.py` puts corrected labels back into frames.
"""
