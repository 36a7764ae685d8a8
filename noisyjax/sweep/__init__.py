"""The sweep: a grid of runs over noise levels, seeds and methods, and its results."""
