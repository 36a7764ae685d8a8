"""Cells that hold several items: lists, the text of lists, and items joined by a mark.

Tags are written so. Classes may be too, with one item to a row, so both tasks use this package.
"""
