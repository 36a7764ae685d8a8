"""Parquet files and folders.

A table may be a folder of files, its *parts*. Sub-folders with names such as `year=2024` are
*partitions*: they give all rows below them that value in a column that the parts do not store.
"""
