"""The picture of the graph: which boxes are drawn, where, and in which colours."""
