"""ONNX import and export.

`skim` parses a model without its weights, `values` infers shapes and folds constants, and `operators` maps
nodes to ops. `writer` turns ops into nodes, and `kernels` groups nodes by a schedule.
"""
