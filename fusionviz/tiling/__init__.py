"""Bounds inference: the loops of a tiled kernel, the region of each tensor that they need, and its buffers.

Both the price and the loop nest are derived from this package's `Tiling`.
"""
