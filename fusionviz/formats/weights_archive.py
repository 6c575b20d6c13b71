"""A graph's weights as a NumPy `.npz` archive, under the names that generated code takes.

The import folds and rearranges some weights, so the model's own file does not have them all.
"""

from collections.abc import Callable
from io import BytesIO
from zipfile import ZipFile

import numpy as np

from fusionviz.ir.errors import FormatError, listing
from fusionviz.ir.graph import Graph


def weights_archive(graph: Graph, warn: Callable[[str], None]) -> bytes:
    """A type that NumPy lacks, such as bfloat16, is written as float32 or int8."""
    if graph.open_source is None:
        raise FormatError("its weights have no values here; those come with an ONNX model")
    graph.check_computable()
    stored, missing = graph.open_source().weights(), []
    with ZipFile(content := BytesIO(), "w") as archive:
        for weight in (graph.original or graph).weights:
            values = (
                weight.band.values(weight.shape) if weight.band else stored.get(weight.name, weight.values)
            )
            if values is None:
                missing.append(weight.name)
                continue
            dtype = (
                weight.dtype
                if hasattr(np, weight.dtype)
                else "float32"
                if "float" in weight.dtype
                else "int8"
            )
            with archive.open(f"{weight.name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.reshape(values, weight.shape).astype(dtype))
    if missing:
        warn(f"the model's file has no values for {listing(missing, 2)}, so they are left out")
    return content.getvalue()
