"""Convolutions and pools as simple loops and matrix products, which XLA runs well in any program.

In shapes, B counts the rows, H and W an image's height and width, C the channels that enter a layer
and O those that leave it. A kernel is [T, C, O], with its T taps flattened. A `Window` holds the
strides and the padding. In a backward rule, `grad` is the gradient of the layer's output.

The order of the operations and the layouts here were chosen by timing them. A change that looks
harmless can slow a layer down, or change its rounding and with that every stored run's numbers.
"""

FEW_CHANNELS = 4  # With no more input channels than this, a transform costs more than it spares.
