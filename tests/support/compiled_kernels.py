"""Kernels whose shared memory and fit are held against what Triton's compiler reports."""

from typing import NamedTuple

from fusionviz import Kernel, Schedule
from fusionviz.generate import generate
from tests.support.graphs import graph_of

ARCHITECTURES = {"a100": 80, "l40s": 89, "h100": 90}
MOST_SHARED = {"a100": 163 * 1024, "l40s": 99 * 1024, "h100": 227 * 1024}
"""What a thread block may use, by the CUDA programming guide's table of compute capabilities."""
MOST_SPILLED = 128
"""A thread that spills more bytes than this has lost a good part of its registers."""


class Tiled(NamedTuple):
    name: str
    graph: object
    schedule: Schedule


def _whole(name, graph, tile, depth=None, **more):
    label = f"{name}, {'×'.join(str(each) for each in tile if each > 1)}" + (f" /{depth}" if depth else "")
    return Tiled(label, graph, Schedule([Kernel(tuple(graph.op), tile, depth, **more)]))


def matmul(tile, depth, dtype="float16"):
    graph = graph_of({"a": (2048, 4096), "b": (4096, 2048)}, "y matmul a b", dtype=dtype)
    return _whole(f"{dtype} matmul", graph, tile, depth)


def epilogue(tile, depth):
    tensors = {"a": (2048, 4096), "b": (4096, 2048), "bias": (2048,), "skip": (2048, 2048)}
    graph = graph_of(tensors, "h matmul a b", "c add h bias", "g gelu c", "y add g skip", dtype="float16")
    return _whole("matmul, bias, GELU and skip", graph, tile, depth)


def gated(tile, depth):
    tensors = {"x": (2048, 4096), "up": (4096, 2048), "gate": (4096, 2048)}
    graph = graph_of(tensors, "u matmul x up", "g matmul x gate", "s silu g", "y mul s u", dtype="float16")
    return _whole("gated MLP", graph, tile, depth)


def chained(tile, depth):
    tensors = {"x": (8192, 128), "a": (128, 1024), "b": (1024, 128)}
    graph = graph_of(tensors, "h matmul x a", "r relu h", "y matmul r b", dtype="float16")
    return _whole("two matmuls", graph, tile, depth, depths={"h": 128})


def attention(rows, keys, size):
    settings = {"sequence": 4096, "heads": 8, "head_size": size, "causal": True, "dtype": "float16"}
    return _whole(
        "attention", generate("attention", settings), (1, rows, size), keys, depths={"scores": size}
    )


def by_rows(kind, tile, columns):
    graph = graph_of({"x": (8192, columns)}, f"y {kind} x", dtype="float16")
    return _whole(kind, graph, tile)


def elementwise(tile):
    graph = graph_of({"a": (8192, 8192), "b": (8192, 8192)}, "s add a b", "y relu s", dtype="float16")
    return _whole("add and ReLU", graph, tile)


def transpose(tile):
    return _whole("transpose", graph_of({"x": (8192, 8192)}, "y transpose x", dtype="float16"), tile)


def kernels():
    tiles = [((64, 64), 32), ((128, 64), 64), ((128, 128), 32), ((128, 128), 64), ((128, 128), 128)]
    tiles += [((128, 256), 64), ((16, 128), 256), ((256, 256), 64), ((128, 128), 256), ((128, 256), 256)]
    return [
        *(matmul(*each) for each in tiles),
        *(matmul(*each, "float32") for each in [((64, 64), 32), ((128, 128), 16), ((32, 64), 64)]),
        *(epilogue(*each) for each in [((64, 64), 64), ((128, 128), 64)]),
        *(gated(*each) for each in [((64, 64), 64), ((128, 128), 32)]),
        *(chained(*each) for each in [((64, 128), 64), ((128, 128), 64)]),
        *(attention(*each) for each in [(64, 64, 64), (128, 64, 64), (64, 64, 128), (128, 64, 128)]),
        *(attention(*each) for each in [(128, 128, 128), (64, 256, 128)]),
        *(
            by_rows("softmax", (rows, columns), columns)
            for rows, columns in [(1, 4096), (4, 8192), (1, 65536)]
        ),
        *(by_rows("layernorm", (rows, columns), columns) for rows, columns in [(8, 1024), (16, 4096)]),
        *map(elementwise, [(1, 1024), (64, 128), (128, 256)]),
        *map(transpose, [(64, 64), (128, 128)]),
    ]
