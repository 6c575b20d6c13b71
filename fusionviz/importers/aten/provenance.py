"""Inductor's record of the nodes that each of its kernels computes."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fusionviz.importers.aten.program import operator_name
from fusionviz.ir.source import CompiledKernel

_LIBRARY_PREFIXES = ("extern_kernels.", "torch.ops.", "aten.")


def compiled_kernels(
    mappings: Mapping[str, Any], ops_of: Callable[[str], Iterable[str]]
) -> list[CompiledKernel]:
    """The kernels in the order in which they run. `ops_of` gives the ops for a post-grad node."""
    numbered = []
    for position, (label, nodes) in enumerate(mappings["cppCodeToPost"].items()):
        name, _, number = label.partition(":")
        if is_library := name.startswith(_LIBRARY_PREFIXES):
            # A call with several results also lists the producers of its operands.
            nodes = [node for node in nodes if re.sub(r"_\d+$", "", node) == operator_name(name)] or nodes
        kernel = CompiledKernel(name, frozenset(op for node in nodes for op in ops_of(node)), is_library)
        numbered.append((int(number) if number.isdecimal() else position, kernel))
    return [kernel for _, kernel in sorted(numbered, key=lambda each: each[0])]
