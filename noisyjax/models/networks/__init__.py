"""The built-in networks, as ordinary Flax modules."""
