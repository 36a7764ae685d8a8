"""The kinds of label noise: a function for each."""
