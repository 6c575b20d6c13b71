"""Frozen values (tensor, op, graph, hardware, schedule), and the types in which ops are defined."""
