"""Flax networks and their fast layers. The rest of the package sees only `Network`."""
