"""Fuses named sequences of ops.

`project.patterns` defines the patterns, `matcher` finds them in a graph, and `selection` picks among the
matches.
"""

from fusionviz.fusers.patterns.selection import FUSER

__all__ = ["FUSER"]
