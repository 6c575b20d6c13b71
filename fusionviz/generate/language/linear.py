"""A linear layer, with its weights as the checkpoint stores them."""

from collections.abc import Callable
from math import gcd, prod
from typing import Any, NamedTuple

from fusionviz.generate.language.quantisation import STATIC, Activations, Scheme
from fusionviz.generate.language.step import ModelStep
from fusionviz.ir.tensor import Shape, Tensor

_LARGEST = {"float8": 448, "float4": 6, "int8": 127, "int4": 7, "int2": 1}
_ALSO_CALLED = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), ("qkv_proj",)),
    "gate_proj": ("gate_up_proj", "w1"),
    "up_proj": ("gate_up_proj", "w3"),
    "down_proj": ("w2",),
}


class Quantised(NamedTuple):
    values: str
    """With a last axis for each block, if the scales are by block."""
    scales: str | None = None
    """None if the values are not quantised."""
    zeros: str | None = None


class Routed(NamedTuple):
    """Makes a linear layer one of each expert."""

    held: int
    reached: int
    rows: float
    """The rows that all the experts get, without their padding."""
    idle_share: float
    dispatch: Callable[[str, str], str] | None = None
    """Given a tensor by token and a name, it gives each expert's rows. None if the input has those."""


class Linears:
    """Emits the linear layers of one block. Those that read one tensor share its quantisation."""

    def __init__(self, step: ModelStep) -> None:
        self._step, self._build = step, step.build
        self._inputs: dict[tuple[object, ...], Quantised] = {}

    def __call__(
        self,
        x: str,
        name: str,
        outputs: int,
        role: str,
        *,
        has_bias: bool = False,
        within: str = "",
        routed: Routed | None = None,
    ) -> str:
        """`role` is its kernel's. `within` is the checkpoint's module that holds it, inside the block's."""
        step, build, scheme = self._step, self._build, self.scheme(name, within)
        inputs, activations = build.shape(x)[-1], scheme.activations if scheme else None
        given = self._input(x, activations, role, routed)
        step.launch(role)
        weight = self.stored(f"{name}.weight", (outputs, inputs), scheme, routed)
        biases = (
            [self.stored(f"{name}.bias", (1, outputs) if routed else (outputs,), None, routed).values]
            if has_bias
            else []
        )
        attrs: dict[str, Any] = {"transpose_b": True} | (
            {"macs": round(routed.rows * outputs * inputs)} if routed else {}
        )
        if scheme is None:
            return step.op("matmul", given.values, weight.values, *biases, name=name, **attrs)
        if scheme.columns or scheme.zero_dtype or (activations and activations.block > 0):
            # The matrix units take narrow floats with the scales of their blocks.
            narrow = {"scaled": activations.dtype} if activations else {}
            left = self.widened(given, f"{name}_input", None, inputs, **narrow)
            right = self.widened(weight, f"{name}_weight", outputs, inputs, **narrow)
            return step.op("matmul", left, right, *biases, name=name, **attrs, **narrow)
        product = step.op("matmul", given.values, weight.values, name=name, dtype="float32", **attrs)
        scales = filter(None, (given.scales, weight.scales))
        scaled = step.op("mul", product, *scales, name=f"{name}_scaled", dtype=build.dtype)
        return step.op("add", scaled, *biases, name=f"{name}_biased") if biases else scaled

    def scheme(self, name: str, within: str = "") -> Scheme | None:
        leaf = name.removeprefix("shared_") if within else name
        paths = (
            ".".join(filter(None, (self._step.module, within, each)))
            for each in (leaf, *_ALSO_CALLED.get(leaf, ()))
        )
        return self._step.quantisation.scheme(*paths)

    def plain(self, x: str, name: str, outputs: int, *, has_bias: bool = False) -> str:
        """A small layer that no checkpoint quantises, such as a router."""
        weight = self._step.parameter(f"{name}.weight", outputs, self._build.shape(x)[-1])
        biases = [self._step.parameter(f"{name}.bias", outputs)] if has_bias else []
        return self._step.op("matmul", x, weight, *biases, name=name, transpose_b=True)

    def stored(
        self, name: str, shape: Shape, scheme: Scheme | None, routed: Routed | None = None
    ) -> Quantised:
        count = prod(shape) * (routed.held if routed else 1)
        self._step.parameters += count
        self._step.idle_parameters += count * routed.idle_share if routed else 0

        def tensor(name: str, shape: Shape, dtype: str | None) -> str:
            dtype = dtype or self._build.dtype
            if routed is None:
                return self._build.constant(Tensor(name, shape, dtype))
            idle = name.removesuffix(".weight") + ".idle"  # These take memory, but no time.
            self._build.constant(Tensor(idle, (routed.held - routed.reached, *shape), dtype))
            return self._build.constant(Tensor(name, (routed.reached, *shape), dtype))

        if scheme is None:
            return Quantised(tensor(name, shape, None))
        (outputs, inputs), is_by_block = shape, bool(scheme.columns or scheme.zero_dtype)
        rows, columns = gcd(scheme.rows, outputs), gcd(scheme.columns, inputs)
        blocks: Shape = (1, outputs // rows)  # These multiply the product.
        if is_by_block or (scheme.activations and scheme.activations.block > 0):
            shape, blocks = (
                (outputs // rows, rows, inputs // columns, columns),
                (outputs // rows, 1, inputs // columns, 1),
            )
            if rows == 1:
                shape, blocks = (outputs, *shape[2:]), (outputs, *blocks[2:])
        if scheme.has_column_order:
            tensor(f"{name}_groups", (inputs,), "int32")
        values, scales = (
            tensor(name, shape, scheme.dtype),
            tensor(f"{name}_scale", blocks, scheme.scale_dtype),
        )
        return Quantised(
            values, scales, scheme.zero_dtype and tensor(f"{name}_zero", blocks, scheme.zero_dtype)
        )

    def widened(self, stored: Quantised, name: str, outputs: int | None, inputs: int, **attrs: Any) -> str:
        """Its values in the model's type, with `inputs` in a row. A weight has `outputs` rows."""
        if stored.scales is None:
            return stored.values
        step, shape = self._step, self._build.shape(stored.values)
        scaled = step.op("dequantize", *filter(None, stored), name=name, dtype=self._build.dtype, **attrs)
        own = (outputs, inputs) if outputs else (inputs,)
        lead = next(shape[:at] for at in reversed(range(len(shape))) if prod(shape[at:]) == prod(own))
        return step.reshape(scaled, f"{name}_rows", *lead, *own)

    def _input(self, x: str, activations: Activations | None, role: str, routed: Routed | None) -> Quantised:
        if (key := (x, activations, routed and routed.dispatch)) in self._inputs:
            return self._inputs[key]
        if routed and routed.dispatch:
            values, scales, _ = self._input(x, activations, role, None)
            self._step.launch(role)
            is_by_token = scales in self._build.ops
            rows = routed.dispatch(values, "dispatch")
            found = Quantised(
                rows, routed.dispatch(scales, "dispatch_scales") if scales and is_by_token else scales
            )
        elif activations:
            self._step.launch(f"quantise for {role}")
            found = self._quantised(x, activations)
        else:
            found = Quantised(x)
        return self._inputs.setdefault(key, found)

    def _quantised(self, x: str, activations: Activations) -> Quantised:
        step, (dtype, block), name = self._step, activations, x.rpartition("/")[2]
        *rows, size = self._build.shape(x)
        if block == STATIC:
            scales = self._build.constant(Tensor(f"{name}_scale", (), "float32"))
        else:
            if block:
                x = step.reshape(x, f"{name}_blocks", *rows, size // gcd(size, block), gcd(size, block))
            sizes = step.op("abs", x, name=f"{name}_sizes")
            largest = step.op("reduce", sizes, name=f"{name}_largest", mode="max", dtype="float32")
            floored = step.op("clip", largest, name=f"{name}_range", min=1e-10)
            scales = step.with_number("div", floored, _LARGEST[dtype], f"{name}_scale")
        return Quantised(step.op("quantize", x, scales, name=f"{name}_quantised", dtype=dtype), scales)
