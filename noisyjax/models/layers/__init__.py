"""Convolutions and pools as simple loops and matrix products, which XLA runs well in any program.

Images are [B, ..., C]: B rows, any number of spatial axes, and C channels. A kernel is [T, C, O],
with its T taps flattened and O output channels. A `Window` holds the strides and the padding.
"""
