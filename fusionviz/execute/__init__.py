"""Runs the loop nests of a schedule with NumPy: to verify it, to time it, and for the tile player."""
