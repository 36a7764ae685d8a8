"""Verified rows, and the page on which a person decides them."""
