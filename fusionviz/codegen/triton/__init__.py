"""A schedule as one Python file of Triton kernels. docs/triton.md describes the file."""

from fusionviz.codegen.triton.file import triton_file
from fusionviz.codegen.triton.sharing import triton_kernel

__all__ = ["triton_file", "triton_kernel"]
