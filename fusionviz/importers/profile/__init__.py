"""Opens a `torch.profiler` trace as the graph of one step, with the kernels that ran and their times.

`events` reads the calls, and `actions` picks those that matter. `edges` infers what each call read,
unless `execution_trace` knows. `plans` chooses each call's translation, and `builder` emits the ops.
"""
