"""Finds the best schedule that a budget allows, under any cost model. docs/search.md explains how."""
