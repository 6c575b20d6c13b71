"""What every GPU engineer knows about attention, and so what no fitted constant may contradict.

Measured attention times include a floor that is no part of the kernel. A constant that charges this floor
to fused attention alone would make the search, and the page, advise against FlashAttention.
"""

import pytest

from fusionviz import Kernel
from tests.support.graphs import graph_of, price


@pytest.mark.parametrize("device", ["a100", "h100", "h200", "l40s"])
@pytest.mark.parametrize(
    ("batch", "queries", "keys"), [(1, 1, 2048), (1, 1, 8192), (16, 1, 4096), (1, 512, 512), (1, 4096, 4096)]
)
def test_attention_is_faster_as_one_kernel_than_cut_anywhere(device, batch, queries, keys):
    cache = (batch, 8, 1, keys, 128)
    graph = graph_of(
        {"q": (batch, 8, 4, queries, 128), "k": cache, "v": cache},
        ("s matmul q k", {"transpose_b": True}),
        "p softmax s",
        "o matmul p v",
        dtype="float16",
    )
    fused, *cut = (
        price(graph, *[Kernel(tuple(ops)) for ops in kernels.split()], hardware=device).latency
        for kernels in ("spo", "s po", "sp o", "s p o")
    )
    assert fused < min(cut)
