"""Atomic files, result folders, and the versions of the formats that are stored in them."""
