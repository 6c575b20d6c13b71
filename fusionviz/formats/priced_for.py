"""What a schedule was priced for: the device, the data type and the sizes. Every export records them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.formats.hardware_file import hardware_data
from fusionviz.formats.schema import Record
from fusionviz.generate import template_dims
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import operand_dtype

_MOST_SHAPES = 4


class PricedFor(Record):
    """The conditions under which a schedule's prices hold. One that is missing is unknown."""

    device: str | None = None
    dtype: str | None = None
    sizes: str | None = None
    device_digest: str | None = None
    """Of the device's figures, since an edited device may keep its name."""
    sizes_digest: str | None = None
    """Of the shapes of all inputs and weights, since `sizes` names only the inputs."""

    @classmethod
    def of(cls, graph: Graph, hardware: Hardware | None) -> "PricedFor":
        # A decomposition's own constants are left out: a file from before it was added must still agree.
        decomposed, read = (
            graph.decomposed_ops,
            {name for each in graph.decompositions for name in each.inputs},
        )
        added = {name for op in decomposed for name in graph.op[op].inputs} - read
        shapes = sorted(
            (each.name, each.shape) for each in (*graph.inputs, *graph.weights) if each.name not in added
        )
        return cls(
            device=hardware.title if hardware else None,
            dtype=_dtypes_text(graph) if rules_of(graph).supports(Feature.DATA_TYPES) else None,
            sizes=_sizes_text(graph),
            device_digest=_digest(_figures(hardware)) if hardware else None,
            sizes_digest=_digest(shapes),
        )

    @property
    def columns(self) -> dict[str, str]:
        """The columns that every row of a CSV export ends with."""
        return {"device": self.device or "", "dtype": self.dtype or "", "sizes": self.sizes or ""}

    @property
    def sentence(self) -> str:
        """For example, "Priced for h100, float16, sizes x=128×512."."""
        parts = self.device, self.dtype, self.sizes and f"sizes {self.sizes}"
        return f"Priced for {', '.join(filter(None, parts))}."

    def differences(self, now: "PricedFor") -> Iterator[str]:
        """A clause for each recorded condition that does not hold `now`."""
        if _differs(self.device_digest, now.device_digest, self.device, now.device):
            is_renamed = self.device != now.device
            yield f"{self.device}, not {now.device}" if is_renamed else f"{self.device} with other figures"
        if self.dtype not in (None, now.dtype):
            yield f"{self.dtype}, not {now.dtype}"
        if _differs(self.sizes_digest, now.sizes_digest, self.sizes, now.sizes):
            yield f"sizes {self.sizes}, not {now.sizes}" if self.sizes != now.sizes else "other tensor sizes"


def main_dtype(graph: Graph) -> str:
    """The type that the graph was switched to, or else the one in which it does most of its work."""
    if graph.what_if_dtype is not None:
        return graph.what_if_dtype
    work: Counter[str] = Counter()
    for op in graph.ops:
        work[operand_dtype(op, [graph.tensor[name] for name in op.inputs])] += round(op.work)
    return work.most_common(1)[0][0]


def _dtypes_text(graph: Graph) -> str:
    weights = graph.what_if_weight_dtype
    return f"{main_dtype(graph)} with {weights} weights" if weights else main_dtype(graph)


def _differs(digest: str | None, digest_now: str | None, name: str | None, name_now: str | None) -> bool:
    """A file that was written by hand has names, but no digests."""
    return digest != digest_now if digest is not None else name not in (None, name_now)


def _sizes_text(graph: Graph) -> str:
    """A model's dimensions by name if it has any, or else the shapes of the inputs."""
    if dims := graph.dims or template_dims(graph):
        return " ".join(f"{name}={size}" for name, size in sorted(dims.items()))
    shapes = [f"{each.name}={'×'.join(map(str, each.shape)) or 'scalar'}" for each in graph.inputs]
    rest = f" and {len(shapes) - _MOST_SHAPES} more inputs" if len(shapes) > _MOST_SHAPES else ""
    return " ".join(shapes[:_MOST_SHAPES]) + rest


def _figures(hardware: Hardware) -> Any:
    """The figures that decide prices, as floats, since a file may give 16 where a preset has 16.0."""
    data = hardware_data(hardware)
    figures = {key: value for key, value in data.items() if key not in ("name", "source", "assumed")}
    return json.loads(json.dumps(figures), parse_int=float)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
