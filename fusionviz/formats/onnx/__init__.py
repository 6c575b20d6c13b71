"""Reads ONNX models: `skim` parses without weights, `values` infers and folds, `translate` maps the ops."""
