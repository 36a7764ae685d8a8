"""Files, frames, arrays and TFDS in, one checked `Dataset` out.

Input is checked here, once, on the host. `load.py` is the way in, and `dataset.py` the result.
"""
