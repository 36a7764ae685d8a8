"""Files and TFDS in, one validated `Dataset` out. Input is checked here, once, on the host."""
