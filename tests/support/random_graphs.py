"""Seeded random graphs with every op family, and random valid schedules for them."""

import random
from dataclasses import replace
from math import prod

from fusionviz.cost.model import TileModel
from fusionviz.ir.graph import build_graph
from fusionviz.ir.hardware import Hardware, OpCost
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.ir.tensor import Tensor

EXTENTS = (1, 2, 3, 4, 4, 6, 8)


class _Maker:
    def __init__(self, rng):
        self.rng = rng
        self.dtype = rng.choice(["float32", "float16", "int8", "int4"])
        shape = tuple(rng.choice(EXTENTS) for _ in range(rng.choice([1, 2, 2, 3, 3, 4])))
        self.tensors = {"x": Tensor("x", shape, self.dtype)}
        self.live = ["x"]
        self.weights = []
        self.specs = []

    def weight(self, *shape, dtype=None):
        self.weights.append(Tensor(f"w{len(self.weights)}", shape, dtype or self.dtype))
        self.tensors[self.weights[-1].name] = self.weights[-1]
        return self.weights[-1].name

    def like(self, shape):
        twins = [name for name in self.live if self.tensors[name].shape == shape]
        return self.rng.choice(twins) if twins and self.rng.random() < 0.8 else self.weight(*shape)

    def grow(self):
        source = self.live[-1] if self.rng.random() < 0.7 else self.rng.choice(self.live)
        kind, others, attrs = self.draw(self.tensors[source].shape)
        spec = OpSpec(f"n{len(self.specs)}", kind, [source, *others], attrs)
        result = infer_op(spec, [self.tensors[name] for name in spec.inputs]).result
        if result.elements <= 1200:
            self.specs.append(spec)
            self.tensors[spec.name] = result
            self.live.append(spec.name)

    def draw(self, shape):
        rng, rank = self.rng, len(shape)
        axis = rng.randrange(rank)
        kinds = (
            "relu add add bias softmax layernorm reduce matmul matmul transpose reshape reshape slice concat"
        )
        kind = rng.choice(
            f"{kinds} expand gather pad opaque{' conv2d conv2d conv2d maxpool' * (rank > 2)}".split()
        )
        if kind == "add":
            return kind, [self.like(shape)], {}
        if kind == "bias":
            return "mul", [self.like(tuple(rng.choice([1, extent]) for extent in shape[axis:]))], {}
        if kind in ("softmax", "layernorm"):
            return kind, [], {"axis": rng.choice([axis, -1])}
        if kind == "reduce":
            axes = sorted({axis, rng.randrange(rank)})
            return kind, [], {"axes": axes, "keepdims": len(axes) == rank or rng.random() < 0.7}
        if kind == "matmul":
            flipped = rng.random() < 0.3
            right = (shape[-1], rng.choice([shape[-1], *EXTENTS]))[:: -1 if flipped else 1]
            return kind, [self.like(rng.choice([(), shape[:-2]]) + right)], {"transpose_b": flipped}
        if kind == "transpose":
            return kind, [], {"perm": rng.sample(range(rank), rank)}
        if kind == "reshape":
            return kind, [], {"shape": self.factors(prod(shape))}
        if kind == "slice":
            start = rng.randrange(shape[axis])
            ends = [rng.randint(start + 1, shape[axis])]
            return (
                kind,
                [],
                {"axes": [axis], "starts": [start], "ends": ends, "steps": [rng.choice([1, 1, 2])]},
            )
        if kind == "concat":
            other = (*shape[:axis], rng.choice([shape[axis], *EXTENTS]), *shape[axis + 1 :])
            return kind, [self.like(other)], {"axis": axis}
        if kind == "expand":
            return kind, [], {"shape": [rng.choice(EXTENTS) if extent == 1 else extent for extent in shape]}
        if kind == "gather":
            return kind, [self.weight(rng.choice(EXTENTS), dtype="int64")], {"axis": axis}
        if kind == "pad":
            return kind, [], {"pads": [rng.choice([0, 0, 1, 3]) for _ in range(2 * rank)]}
        if kind in ("conv2d", "maxpool"):
            return self.window(kind, shape)
        return kind, [], {}

    def window(self, kind, shape):
        rng, image = self.rng, shape[2:]
        kernel = [rng.choice([1, 2, 3, 5]) for _ in image]
        dilations = [rng.choice([1, 1, 2]) for _ in image]
        reaches = [gap * (size - 1) + 1 for size, gap in zip(kernel, dilations, strict=True)]
        pads = [
            max(rng.choice([0, r // 2, r - 1]), (r - n + 1) // 2) for r, n in zip(reaches, image, strict=True)
        ]
        attrs = {"strides": [rng.choice([1, 1, 2]) for _ in image], "dilations": dilations, "pads": pads}
        if kind == "maxpool":
            return kind, [], {"kernel_shape": kernel, **attrs}
        groups = rng.choice([1, 1, *(count for count in (2, shape[1]) if shape[1] % count == 0)])
        filters = groups * rng.choice([1, 2, 3])
        bias = [self.weight(filters)] * (rng.random() < 0.3)
        return kind, [self.weight(filters, shape[1] // groups, *kernel), *bias], {"group": groups, **attrs}

    def factors(self, elements):
        shape = []
        for _ in range(self.rng.randrange(4)):
            shape.append(self.rng.choice([size for size in range(1, 13) if elements % size == 0]))
            elements //= shape[-1]
        shape.insert(self.rng.randint(0, len(shape)), elements)
        return shape


def random_graph(seed, most_ops=9):
    rng = random.Random(seed)
    maker, count = _Maker(rng), rng.randint(2, most_ops)
    while len(maker.specs) < count:
        maker.grow()
    read = {name for spec in maker.specs for name in spec.inputs}
    weights = [weight for weight in maker.weights if weight.name in read]
    return build_graph(f"random-{seed}", [maker.tensors["x"]], weights, maker.specs)


def random_hardware(seed):
    rng = random.Random(seed)
    native = rng.choice([(1, 1), (4, 2), (3, 5)])
    capacity = rng.choice([600, 3000, 20_000])
    return Hardware(
        capacity, 4, 50, rng.choice([4, 12]), 8, 2, native, rng.choice([1, 4]), rng.choice([0, 3])
    )


def random_device(seed):
    """With cores, and some of a cache, rates by type, efficiencies, registers and costs by op."""
    rng, plain = random.Random(seed), random_hardware(seed)
    cores = rng.choice([2, 3, 8])
    extras = [
        {"cache_capacity": rng.choice([100, 2000]), "cache_bandwidth": rng.choice([None, 16])},
        {"matrix_rates": {"int8": 64}, "vector_rates": {"float16": 5}},
        {"compute_efficiency": 0.5, "memory_efficiency": 0.75},
        {"warp_size": 4, "registers": 64},
        {"op_costs": {"add": OpCost(3, 2, 10, 0.5, 7), "transpose": OpCost(1, 0.5)}},
    ]
    chosen = {name: value for extra in extras if rng.random() < 0.6 for name, value in extra.items()}
    return replace(plain, cores=cores, fast_mem_capacity=cores * plain.fast_mem_capacity, **chosen)


def random_gpu(seed):
    """A tiny GPU, so that small graphs meet its cache, its latency and its limit on a kernel's ops."""
    rng = random.Random(seed)
    return replace(
        random_device(seed),
        gpu_rules=True,
        max_fusion_depth=rng.choice([3, 5, 30]),
        cache_capacity=rng.choice([300, 3000, 10**6]),
        cache_bandwidth=rng.choice([None, 1000]),
        slow_mem_bandwidth=rng.choice([0.1, 4, 1000]),
        kernel_launch_cost=rng.choice([0, 50]),
        memory_latency=rng.choice([0, 30, 3000]),
        scalar_access_rate=rng.choice([None, 0.01, 20]),
        overlap=rng.choice([1, 0.5, 0]),
        pipeline_stages=rng.choice([1, 2]),
    )


def with_random_splits(schedule, seed):
    """The schedule with splits, and with depths of their own for some ops."""
    rng = random.Random(seed)
    return Schedule(
        replace(
            kernel,
            split=rng.choice([None, 2, 2, 3, 5]),
            depths={name: rng.choice([1, 2, 3, 64]) for name in kernel.ops if rng.random() < 0.2},
        )
        for kernel in schedule.kernels
    )


def random_schedule(graph, hardware, seed):
    """Runs of ops with some recomputed, then random tiles, depths, retentions and releases."""
    rng = random.Random(seed)
    groups = []
    for op in graph.ops:
        alone = not groups or "opaque" in (op.kind, graph.op[groups[-1][-1]].kind)
        if alone or len(groups[-1]) >= hardware.max_fusion_depth - 1 or rng.random() < 0.25:
            groups.append([])
        groups[-1].append(op.name)
    for group in groups:
        producers = [source for name in group for source in graph.op[name].inputs if source in graph.op]
        copies = [name for name in producers if name not in group and graph.op[name].kind != "opaque"]
        if copies and graph.op[group[0]].kind != "opaque" and rng.random() < 0.2:
            group.insert(0, rng.choice(copies))

    kernels, retained = [], []
    for group in groups:
        touched = [*group, *(source for name in group for source in graph.op[name].inputs)]
        retain = tuple(name for name in dict.fromkeys(touched) if rng.random() < 0.15)
        release = tuple(name for name in retained if rng.random() < 0.2)
        retained += retain
        kernels.append(Kernel(tuple(group), 1, None, retain, release))
    ranks = [len(kernel.tile) for kernel in TileModel(graph, hardware).price(Schedule(kernels)).kernels]
    tiles = [tuple(rng.choice([1, 1, 2, 2, 3, 4, 6, 8, 64]) for _ in range(rank)) for rank in ranks]
    return Schedule(
        Kernel(kernel.ops, tile, rng.choice([None, 1, 2, 3]), kernel.retain, kernel.release)
        for kernel, tile in zip(kernels, tiles, strict=True)
    )
