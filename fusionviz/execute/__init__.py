"""Runs a schedule with NumPy, to check it, count it and time it.

Nothing here counts with the cost model's code: the two are there to check each other.
"""
