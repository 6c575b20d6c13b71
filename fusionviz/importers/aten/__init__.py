"""PyTorch's graphs of ATen operators. Each reader gives an `AtenProgram`, and `importer` translates that."""
