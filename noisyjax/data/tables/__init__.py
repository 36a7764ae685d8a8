"""From a data frame to features and labels.

`columns.py` decides how each column is used, and records that in a `Column` of `roles.py`.
`features.py` then encodes cells by those records, alike for training and for new rows.
"""
