"""Opens a `torch.profiler` trace as the graph of one step, with the kernels that ran and their times.

`events` reads the calls, and `actions` picks those that matter. `edges` infers which results each call read,
unless `execution_trace` knows. `plans` chooses each call's translation, and `importer` builds the graph.
"""
