"""PyTorch's functions for the opaque ops that it has. A graph only picks among these, and names none."""

from collections.abc import Sequence
from contextlib import suppress

from fusionviz.codegen.triton.blocks import number_text
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op

_FUNCTIONS = {
    **{
        (name, 1): f"torch.{name}" for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "det", "isinf")
    },
    **{
        (name, 1): f"torch.{name}"
        for name in ("asinh", "acosh", "atanh", "lgamma", "digamma", "erfinv", "erfc")
    },
    **{(name, 1): f"F.{name}" for name in ("mish", "softsign")},
    **{(f"bitwise{name}", 2): f"torch.bitwise_{name}" for name in ("and", "or", "xor")},
    **{(name, 2): f"torch.{name}" for name in ("atan2", "hypot", "logaddexp")},
    ("bitwisenot", 1): "torch.bitwise_not",
}
"""By the name in ONNX or ATen, in lower case, and the number of operands. These have no attributes."""


def torch_pads(pads: Sequence[int]) -> tuple[int, ...]:
    """ONNX has all the starts and then all the ends. PyTorch has pairs, from the last axis back."""
    rank = len(pads) // 2
    return tuple(pad for axis in reversed(range(rank)) for pad in (pads[axis], pads[axis + rank]))


def opaque_call(graph: Graph, op: Op, xs: Sequence[str]) -> str:
    """A call of PyTorch, or else of a function that the user supplies."""
    return known_call(graph, op, xs) or f"_opaque({', '.join([ascii(op.name), *xs])})"


def known_call(graph: Graph, op: Op, xs: Sequence[str]) -> str | None:
    if op.kind != "opaque":
        return None
    if op.label == "_grouped_mm" and "transpose_b" in op.attrs and len(xs) == 3:
        return f"torch._grouped_mm({xs[0]}, {xs[1]}{'.mT' if op.attrs['transpose_b'] else ''}, {xs[2]})"
    attrs = {
        name.removeprefix("onnx."): value for name, value in op.attrs.items() if name.startswith("onnx.")
    }
    plain = op.label.removeprefix("aten.").partition(".")[0].lower().replace("_", "")
    if (plain, len(xs)) in _FUNCTIONS and not attrs:
        return f"{_FUNCTIONS[plain, len(xs)]}({', '.join(xs)})"
    # A graph file can give any attributes and operands, and those that ONNX would refuse have no meaning.
    with suppress(TypeError, ValueError, LookupError, OverflowError, ZeroDivisionError):
        return _onnx_call(graph, op, xs, attrs)
    return None


def _onnx_call(graph: Graph, op: Op, xs: Sequence[str], attrs: dict[str, str | float]) -> str | None:
    def number(name: str, default: float) -> str:
        return number_text(float(attrs.get(name, default)))

    x, shape, result = xs[0], graph.tensor[op.inputs[0]].shape, op.result.shape
    constants = [graph.tensor[name].values for name in op.inputs[1:]]
    match op.label, constants:
        case "Selu", []:
            return f"({number('gamma', 1.05070102)} * F.elu({x}, {number('alpha', 1.67326319)}))"
        case "Celu", []:
            return f"F.celu({x}, {number('alpha', 1)})"
        case "ThresholdedRelu", []:
            return f"F.threshold({x}, {number('alpha', 1)}, 0)"
        case "Mean", _:
            return f"(({' + '.join(xs)}) / {len(xs)})"
        case "Tile", _:
            return f"{x}.repeat({tuple(new // old for new, old in zip(result, shape, strict=True))})"
        case "Trilu", [] | [(_,)]:
            diagonal = int(constants[0][0]) if constants and constants[0] else 0
            return f"{x}.tri{'u' if attrs.get('upper', 1) else 'l'}({diagonal})"
        case "TopK", _ if graph.tensor[op.inputs[0]].dtype != "int64":
            axis, part = int(attrs.get("axis", -1)), "indices" if op.result.dtype == "int64" else "values"
            return f"{x}.topk({result[axis]}, {axis}, {bool(attrs.get('largest', 1))}).{part}"
        case "LRN", [] if int(attrs["size"]) % 2:
            factors = f"{number('alpha', 1e-4)}, {number('beta', 0.75)}, {number('bias', 1)}"
            return f"F.local_response_norm({x}, {int(attrs['size'])}, {factors})"
        case "DepthToSpace", [] if attrs.get("mode") == "CRD":
            return f"F.pixel_shuffle({x}, {int(attrs['blocksize'])})"
        case "Pad", [tuple(pads), *_] if len(pads) == 2 * len(shape) and 2 < len(shape) < 6:
            mode = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[str(attrs["mode"])]
            pairs = torch_pads([int(pad) for pad in pads])
            return None if any(pairs[-4:]) else f"F.pad({x}, {pairs[:-4]}, {mode!r})"
    return None
