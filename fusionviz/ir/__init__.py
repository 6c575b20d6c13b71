"""Frozen values (tensor, op, graph, hardware, schedule) and the table of op rules."""
