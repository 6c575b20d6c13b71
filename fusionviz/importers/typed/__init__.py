"""PyTorch text as a graph. The text is parsed and never run, so it needs no PyTorch."""
