"""Convolutions and pools as simple loops and matrix products, which XLA runs well in any program.

B counts the rows, C the channels that enter a layer and O those that leave it. A kernel is
[T, C, O], with its T taps flattened. A `Window` holds the strides and the padding.
"""
