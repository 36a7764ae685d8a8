"""The data sets that the benchmarks run on, and the errors that they are given."""
