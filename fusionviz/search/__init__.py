"""Searches for the best schedule within a budget, under any cost model. docs/search.md explains
the method.
"""
