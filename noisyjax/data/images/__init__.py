"""Folders and files in, pixels out."""
