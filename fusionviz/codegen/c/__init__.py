"""The C back end. docs/exports.md describes the file that it writes.

A kernel's nest is flattened into `steps`, which are sped up and then printed.
"""

from fusionviz.codegen.c.file import c_file, c_kernel

__all__ = ["c_file", "c_kernel"]
