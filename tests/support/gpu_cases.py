"""Small models that a GPU runs near its peak, if the schedule is right, with their times worked out by hand.

The least time is that of the bytes or flops at the peak of the H100's data sheet. The most is what a
competent kernel reaches, with room to spare.
"""

from typing import NamedTuple

import onnx

import fusionviz

_BYTES_A_MICROSECOND, _FLOPS_A_MICROSECOND = 3.35e6, 989.4e6


class GpuCase(NamedTuple):
    inputs: str
    outputs: str
    nodes: str
    nbytes: float
    flops: float = 0
    slack: float = 1.6

    @property
    def least(self):
        return max(self.nbytes / _BYTES_A_MICROSECOND, self.flops / _FLOPS_A_MICROSECOND)

    @property
    def most(self):
        return self.slack * self.least + 15

    def searched(self, folder, **options):
        """The graph, and the price of the search's schedule on `h100`."""
        head = '<ir_version: 11, opset_import: ["": 24]>'
        text = f"{head} case ({self.inputs}) => ({self.outputs}) {{ {self.nodes} }}"
        onnx.save(onnx.parser.parse_model(text), folder / "case.onnx")
        graph = fusionviz.load(folder / "case.onnx")
        schedule = fusionviz.fuse(graph, "search", hardware="h100", **options)
        return graph, fusionviz.evaluate(graph, schedule, hardware="h100")


def global_sum(rows, columns):
    return GpuCase(f"float[{rows},{columns}] x", "y", "y = ReduceSum <keepdims = 0> (x)", 4 * rows * columns)


def three_reductions(rows, columns):
    nodes = """size = Abs(x)
        largest = ReduceMax <keepdims = 0> (size)
        smallest = ReduceMin <keepdims = 0> (x)
        total = ReduceSum <keepdims = 0> (x)"""
    return GpuCase(f"float[{rows},{columns}] x", "largest, smallest, total", nodes, 4 * rows * columns)


def softmax(rows, columns, axis):
    """A row that does not fit is read twice, so the slack is half as much again."""
    nodes = f"y = Softmax <axis = {axis}> (x)"
    return GpuCase(f"float[{rows},{columns}] x", "y", nodes, 2 * 4 * rows * columns, slack=2.4)


def norm_backward(rows, columns):
    nodes = """first = Constant <value_ints = [0]> ()
        last = Constant <value_ints = [1]> ()
        product = Mul(dy, x)
        per_row = ReduceMean(product, last)
        correction = Mul(x, per_row)
        dx = Sub(dy, correction)
        dw = ReduceSum <keepdims = 0> (product, first)"""
    inputs = f"float16[{rows},{columns}] x, float16[{rows},{columns}] dy"
    return GpuCase(inputs, "dx, dw", nodes, 3 * 2 * rows * columns)


def split_k(rows, columns, depth):
    inputs = f"float16[{rows},{depth}] a, float16[{depth},{columns}] b"
    return GpuCase(inputs, "c", "c = MatMul(a, b)", 2 * depth * (rows + columns), 2 * rows * columns * depth)


def causal_attention(batch, heads, key_heads, tokens, size):
    """Two matmuls, each over half of the scores. Short heads do fewer flops for each exponential."""
    keys = f"float16[{batch},{key_heads},{tokens},{size}]"
    inputs = f"float16[{batch},{heads},{tokens},{size}] q, {keys} k, {keys} v"
    nbytes, flops = 2 * 2 * batch * (heads + key_heads) * tokens * size, 2 * batch * heads * tokens**2 * size
    nodes = "y = Attention <is_causal = 1> (q, k, v)"
    return GpuCase(inputs, "y", nodes, nbytes, flops, slack=2.2 if size >= 128 else 3.3)


def decode_attention(batch, heads, key_heads, cached, size):
    keys = f"float16[{batch},{key_heads},{cached},{size}]"
    inputs = f"float16[{batch},{heads},1,{size}] q, {keys} k, {keys} v"
    return GpuCase(inputs, "y", "y = Attention(q, k, v)", 2 * 2 * batch * key_heads * cached * size)


def cross_entropy(rows, classes):
    inputs = f"float[{rows},{classes}] logits, int64[{rows}] labels"
    return GpuCase(inputs, "y", "y = SoftmaxCrossEntropyLoss(logits, labels)", 4 * rows * classes)


def cache_write(batch, heads, cached, new, size):
    inputs = f"float16[{batch},{heads},{cached},{size}] cache, float16[{batch},{heads},{new},{size}] new"
    nodes = "y = TensorScatter <axis = 2> (cache, new, at)"
    return GpuCase(f"{inputs}, int64[{batch}] at", "y", nodes, 2 * 2 * batch * heads * new * size)


SIZES = {
    global_sum: [(8192, 4096), (1, 50_000_017), (3, 10**7), (10**7, 3), (1000, 1000), (65_536, 16_384)],
    three_reductions: [(8192, 4096), (12_345, 777), (1, 10**8), (2**22, 8)],
    softmax: [
        (2**21, 32, 0),
        (4096, 128_256, 1),
        (3, 10**7, 1),
        (10**6, 100, 0),
        (1, 256_000, 1),
        (64, 151_936, 1),
        (2**23, 8, 0),
        (50_257, 2048, 0),
    ],
    norm_backward: [(32_768, 768), (4096, 8192), (16_384, 4096), (200_000, 384), (10_000, 5120), (2**20, 64)],
    split_k: [(64, 64, 262_144), (100, 36, 10**6), (16, 16, 2**21), (128, 256, 65_536), (1, 1, 2**25)],
    causal_attention: [
        (1, 32, 8, 8192, 128),
        (2, 12, 12, 3000, 64),
        (8, 16, 16, 2048, 128),
        (1, 8, 1, 32_768, 128),
        (1, 16, 8, 4096, 256),
    ],
    decode_attention: [
        (1, 32, 8, 32_768, 128),
        (3, 28, 4, 50_000, 64),
        (1, 32, 1, 131_072, 128),
        (32, 32, 8, 4096, 128),
        (1, 64, 8, 65_536, 128),
        (1, 12, 12, 16_384, 64),
    ],
    cross_entropy: [(4096, 128_256), (7, 2_000_003), (8192, 50_257), (256, 256_000), (10**6, 100)],
    cache_write: [(8, 8, 32_768, 1, 128), (3, 5, 100_000, 700, 96), (1, 32, 8192, 4096, 128)],
}
"""For each kind, the sizes that it is checked at. The tests take the first two, and the benchmark all."""
