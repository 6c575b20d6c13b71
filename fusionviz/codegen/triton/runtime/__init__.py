"""Code that is copied into the generated file. It needs PyTorch and Triton, so fusionviz never imports it."""
