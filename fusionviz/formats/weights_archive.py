"""A graph's weights as a NumPy `.npz` archive, under the names that generated code takes.

The import folds and rearranges some weights, so the model's own file does not have them all.
"""

from collections.abc import Callable
from io import BytesIO
from zipfile import ZipFile

import numpy as np

from fusionviz.ir.errors import listing
from fusionviz.ir.graph import Graph

_LONGEST_COMMENT = 65_535


def weights_archive(graph: Graph, comment: str, warn: Callable[[str], None]) -> bytes:
    graph.check_computable()
    stored, missing = graph.open_source().weights() if graph.open_source else {}, []
    with ZipFile(content := BytesIO(), "w") as archive:
        archive.comment = comment.encode(errors="replace")[:_LONGEST_COMMENT]
        for weight in (graph.original or graph).weights:
            name, shape, band = weight.name, weight.shape, weight.band
            if (values := band.values(shape) if band else stored.get(name, weight.values)) is None:
                missing.append(name)
                continue
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.reshape(values, shape).astype(_numpy_dtype(weight.dtype)))
    if missing:
        count = f"{len(missing):,} of the {len((graph.original or graph).weights):,} weights"
        warn(f"there are no values for {listing(missing, 2)}, so {count} are left out")
    return content.getvalue()


def _numpy_dtype(dtype: str) -> str:
    """A type that NumPy lacks, such as bfloat16, is written as a wider one."""
    if hasattr(np, dtype):
        return dtype
    return "float32" if "float" in dtype else "int8"
