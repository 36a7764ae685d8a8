"""Faster convolutions and pools under any module.

On a CPU, XLA's own convolution is slow inside a loop and under `vmap`. rewrite.py traces a function
and swaps such operations out. replacements.py and blocks.py choose what stands in for each, and
`layers/` has those stand-ins. A tap is one position of a kernel, so a 3x3 kernel has nine.
"""
