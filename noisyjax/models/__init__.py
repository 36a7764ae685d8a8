"""Flax networks and their fast layers. The rest of the package sees only `Network`.

`rewrite` and `layers` serve any module. The small built-in CNNs have layers of their own, in `conv`
and the files that it uses, which keep images as [H, W, C, B]: with the batch last, every matrix
product and every elementwise pass runs along a long contiguous axis. C counts the channels that
enter a layer and O those that leave it. Each layer computes the same function,

    relu(max_pool_2x2(conv_same(x, kernel)) + bias),

where an odd edge is pooled too, so that H rows become ceil(H / 2).
"""
