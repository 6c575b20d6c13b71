"""Write a graph in Python, on lazy tensors. The `stream` runtime records it and computes nothing.

recorder = Recorder()
x, w = recorder.input("x", (64, 32)), recorder.weight("w", (32, 16))
graph = recorder.graph(relu(x @ w + 1))
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import RLock
from typing import Any

from fusionviz.cost.rules import cost_model
from fusionviz.fusers import stream
from fusionviz.fusers.fuser import Fusion
from fusionviz.ir.dtypes import HALF_FLOATS, converted, promoted
from fusionviz.ir.errors import GraphError, located, unknown
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.scalar import nearest
from fusionviz.ir.tensor import Tensor
from fusionviz.ops import OPS, canonical_kind

__all__ = [
    "LazyTensor",
    "Recorder",
    "conv2d",
    "exp",
    "gelu",
    "layernorm",
    "op",
    "relu",
    "sigmoid",
    "softmax",
    "tanh",
]

_DEFAULT_DEVICE = "default"


class Recorder:
    """Records ops in one queue for each device. It is safe to use from several threads.

    The options are those of the `stream` fuser.
    """

    def __init__(self, name: str = "recorded", **options: int) -> None:
        self._name = name
        self._options = stream.FUSER.parse(options)
        self._queues = stream.Queues(self._options["max_pending_ops"])
        self._lock = RLock()
        self._inputs: list[Tensor] = []
        self._weights: list[Tensor] = []
        self._specs: list[OpSpec] = []
        self._read: list[str] = []
        self._counts: Counter[str] = Counter()

    def input(
        self, name: str, shape: Sequence[int], dtype: str = "float32", *, device: str = _DEFAULT_DEVICE
    ) -> "LazyTensor":
        return self._source(self._inputs, Tensor(name, tuple(shape), dtype), device)

    def weight(
        self, name: str, shape: Sequence[int], dtype: str = "float32", *, device: str = _DEFAULT_DEVICE
    ) -> "LazyTensor":
        return self._source(self._weights, Tensor(name, tuple(shape), dtype), device)

    def pending(self, device: str = _DEFAULT_DEVICE) -> tuple[str, ...]:
        """The ops that wait in a device's queue."""
        with self._lock:
            return tuple(each.name for each in self._queues.pending.get(device, ()))

    def graph(self, *outputs: "LazyTensor") -> Graph:
        """Everything recorded so far. Its outputs are what was read, plus `outputs` or the unused results."""
        with self._lock:
            for output in outputs:
                self._check_own(output)
            unused = [spec.name for spec in self._specs if not self._queues.tensors[spec.name].readers]
            names = [*self._read, *([output.name for output in outputs] or unused)]
            return build_graph(self._name, self._inputs, self._weights, self._specs, names)

    def fusion(self, *outputs: "LazyTensor", hardware: Hardware | str | None = None) -> Fusion:
        """The schedule of `graph(*outputs)` that follows from the flushes as they really happened."""
        with self._lock:
            graph, flushes = self.graph(*outputs), self._queues.finished()
        limits = self._options["max_fusion_ops"], self._options["min_fusion_ops"]
        return stream.fuse_flushes(cost_model(graph, graph.machine(hardware)), flushes, *limits)

    def _source(self, kind: list[Tensor], tensor: Tensor, device: str) -> "LazyTensor":
        with self._lock:
            self._check_free(tensor.name)
            kind.append(tensor)
            self._queues.tensors[tensor.name] = stream.Tracked(device)
        return LazyTensor(self, tensor)

    def _submit(
        self,
        kind: str,
        operands: Sequence["LazyTensor | float"],
        name: str | None,
        device: str | None,
        attrs: dict[str, Any],
    ) -> "LazyTensor":
        first = next(each for each in operands if isinstance(each, LazyTensor))
        with self._lock:
            dtype = promoted([each._tensor for each in operands if isinstance(each, LazyTensor)])
            tensors = [self._operand(each, dtype, OPS[kind].dtype == "bool") for each in operands]
            name = name or self._fresh(kind)
            self._check_free(name)
            flops, scope = attrs.pop("flops", None), attrs.pop("scope", "")
            spec = OpSpec(name, kind, [tensor.name for tensor in tensors], attrs, flops, scope)
            with located(f"op {name!r}"):
                inferred = infer_op(spec, tensors)
            # Nothing is kept until the op is known to be good.
            self._weights += [tensor for tensor in tensors if tensor.name not in self._queues.tensors]
            self._specs.append(spec)
            self._queues.submit(inferred, device or first.device)
        return LazyTensor(self, inferred.result)

    def _operand(self, value: "LazyTensor | float", dtype: str, is_compared: bool) -> Tensor:
        """A number takes the type of the tensors beside it, if that holds it. A comparison rounds it."""
        if isinstance(value, LazyTensor):
            self._check_own(value)
            return value._tensor
        if not isinstance(value, int | float):
            raise GraphError(f"an operand must be a lazy tensor or a number, not {type(value).__name__}")
        if (isinstance(value, float) and "float" not in dtype) or (
            dtype in HALF_FLOATS and not is_compared and converted(value, dtype).item() != value
        ):
            dtype = "float32"
        elif "float" not in dtype and not isinstance(value, bool):
            dtype = dtype if dtype != "bool" and nearest(value, dtype) == value else "int64"
        return Tensor(self._fresh("constant"), (), dtype, values=(value,))

    def _fresh(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            name = stem if self._counts[stem] == 1 else f"{stem}_{self._counts[stem]}"
            if name not in self._queues.tensors:
                return name

    def _check_free(self, name: str) -> None:
        if not name or name in self._queues.tensors:
            raise GraphError(f"the name {name!r} is empty or taken")

    def _check_own(self, tensor: "LazyTensor") -> None:
        if not isinstance(tensor, LazyTensor):
            raise TypeError(f"expected a lazy tensor, not {type(tensor).__name__}")
        if tensor._recorder is not self:
            raise GraphError(f"{tensor.name!r} belongs to another recorder")


@dataclass(frozen=True, eq=False)
class LazyTensor:
    """A value that has a shape but no contents. It supports + − * / ** and @, also with numbers."""

    _recorder: Recorder = field(repr=False)
    _tensor: Tensor

    @property
    def name(self) -> str:
        return self._tensor.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def dtype(self) -> str:
        return self._tensor.dtype

    @property
    def device(self) -> str:
        return self.state.device

    @property
    def state(self) -> stream.Tracked:
        """A snapshot: its `device`, `producer`, `readers`, `pending_uses` and `materialized`."""
        with self._recorder._lock:
            tracked = self._recorder._queues.tensors[self.name]
            return replace(tracked, readers=list(tracked.readers))

    def read(self) -> "LazyTensor":
        """Use the value, as printing it would. Its queue is flushed, and it becomes an output."""
        with self._recorder._lock:
            self._recorder._queues.read(self.name, f"{self.name!r} is read")
            self._recorder._read.append(self.name)
        return self

    def to(self, device: str) -> "LazyTensor":
        """A copy on another device."""
        return self if device == self.device else op("cast", self, device=device)

    def reshape(self, *shape: int | Sequence[int]) -> "LazyTensor":
        return op("reshape", self, shape=shape[0] if len(shape) == 1 else shape)

    def transpose(self, *perm: int) -> "LazyTensor":
        """With no order given, the last two axes swap."""
        return op("transpose", self, perm=perm) if perm else op("transpose", self)

    def sum(self, axis: int | Sequence[int] = -1, *, keepdims: bool = True) -> "LazyTensor":
        return op("reduce", self, axes=axis, keepdims=keepdims)

    def mean(self, axis: int | Sequence[int] = -1, *, keepdims: bool = True) -> "LazyTensor":
        return op("reduce", self, axes=axis, keepdims=keepdims, mode="mean")

    def __add__(self, other: "LazyTensor | float") -> "LazyTensor":
        return op("add", self, other)

    def __radd__(self, other: float) -> "LazyTensor":
        return op("add", other, self)

    def __sub__(self, other: "LazyTensor | float") -> "LazyTensor":
        return op("sub", self, other)

    def __rsub__(self, other: float) -> "LazyTensor":
        return op("sub", other, self)

    def __mul__(self, other: "LazyTensor | float") -> "LazyTensor":
        return op("mul", self, other)

    def __rmul__(self, other: float) -> "LazyTensor":
        return op("mul", other, self)

    def __truediv__(self, other: "LazyTensor | float") -> "LazyTensor":
        return _divide(self, other)

    def __rtruediv__(self, other: float) -> "LazyTensor":
        return _divide(other, self)

    def __pow__(self, other: "LazyTensor | float") -> "LazyTensor":
        return op("pow", self, other)

    def __rpow__(self, other: float) -> "LazyTensor":
        return op("pow", other, self)

    def __matmul__(self, other: "LazyTensor") -> "LazyTensor":
        return op("matmul", self, other)

    def __neg__(self) -> "LazyTensor":
        return op("neg", self)


def op(
    kind: str,
    /,
    *operands: LazyTensor | float,
    name: str | None = None,
    device: str | None = None,
    **attrs: Any,
) -> LazyTensor:
    """Record any op, with attributes as in a graph file. By default it runs on its first operand's device."""
    if (known := canonical_kind(kind)) is None:
        raise GraphError(unknown("op", kind, OPS))
    for operand in operands:
        if isinstance(operand, LazyTensor):
            return operand._recorder._submit(known, operands, name, device, attrs)
    raise GraphError(f"{kind} needs a lazy tensor among its operands")


def _divide(*operands: LazyTensor | float) -> LazyTensor:
    """True division, as in Python. The op "div" on integers would truncate."""
    if any(isinstance(each, float) or "float" in getattr(each, "dtype", "") for each in operands):
        return op("div", *operands)
    return op("div", *operands, dtype="float32")


relu = partial(op, "relu")
gelu = partial(op, "gelu")
exp = partial(op, "exp")
tanh = partial(op, "tanh")
sigmoid = partial(op, "sigmoid")
softmax = partial(op, "softmax")
layernorm = partial(op, "layernorm")
conv2d = partial(op, "conv2d")
