"""The mathematics, as pure functions that work under `jit` and `vmap`.

One convention holds everywhere: the transition matrix is
`q[noisy, true] = P(noisy label | true label)`, so its columns sum to 1.

The package writes shapes with these letters, unless a file or its folder defines its own:

    N  rows of a data set           K  classes
    M  rows that one run trains on  E  networks that a method trains together
    B  rows in a batch              R  runs that train side by side, in a wave
    D  features of a row            S  steps in a chunk, which is one call of the compiled program
    H, W, C  the height, width and channels of an image
"""
