"""Bytes in, a frame or arrays out; and the writer of each format's corrected copy."""
