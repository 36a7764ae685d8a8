"""The mathematics, as pure functions that work under `jit` and `vmap`.

One convention holds everywhere: `q[noisy, true] = P(noisy label | true label)`, so the columns
of a noise matrix sum to 1.

Shapes are written with these letters:

    R  runs in a wave      N  rows of a data set      M  rows that one run trains on
    B  rows in a batch     K  classes                 S  steps in a chunk
    E  members of an ensemble
"""
