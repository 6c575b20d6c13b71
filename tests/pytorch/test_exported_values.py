"""Functions that are easy to get wrong give eager PyTorch's values through Triton and C."""

from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.c_files import QUICK, needs_compiler
from tests.support.graphs import graph_of
from tests.support.op_db import results
from tests.support.triton_compiler import compiled
from tests.support.triton_files import Exported, torch

pytestmark = [needs_compiler, pytest.mark.filterwarnings("ignore")]
F, tensor, nan, inf = torch.nn.functional, torch.tensor, torch.nan, torch.inf
torch.manual_seed(1)
SPECIAL = tensor([1.0, nan, -2, 0.5, inf, -inf, 0])
LARGE = tensor([50331651, 2000000011, -123456789012, 2**62 + 1])


def masked_attention(x):
    """The first query sees no key, and the last holds a NaN."""
    keys = x.nan_to_num()
    return F.scaled_dot_product_attention(x, keys, keys, x[0, :, :1] > keys[0, :, 0] + 0.5)


CASES = {
    "layer norm": (lambda x: F.layer_norm(x, (4096,)), 300 + 0.1 * torch.randn(2, 4096)),
    "group norm": (lambda x: F.group_norm(x, 2), 100 + 0.1 * torch.randn(1, 16, 64, 64)),
    "variance": (lambda x: (x.var(1), x.std(0)), 300 + torch.randn(40, 500)),
    "variance in float16": (lambda x: x.std(), 9 * torch.randn(4000).half()),
    "integer division": (lambda x: (x // 3, x % -7, x.div(-3, rounding_mode="trunc"), x >> 3), LARGE),
    "float64 division": (lambda x: x // 60, tensor([1700000039.0, 1700000099.0], dtype=torch.float64)),
    "float64 constants": (lambda x: (x * 0.1, x > 0.1, x.clamp(0.1) ** 0.3), tensor([0.1, 3]).double()),
    "large constants": (lambda x: (x + (2**60 + 1), x.clamp(max=2**60 + 1), x == 2**62), LARGE),
    "integer maximum": (lambda x: x.amax(0), tensor([16777217, 3, 5], dtype=torch.int32)),
    "integer power": (lambda a, b: a**b, tensor([5, 10, 3, -1, 2]), tensor([5, 9, 39, -3, -1])),
    "integer sum": (lambda x: (x.sum(), x.cumsum(0)), tensor([2**30, 2**30, 12], dtype=torch.int32)),
    "integer product": (lambda x: x @ x.T, torch.randint(2**28, (17, 20))),
    "overflow": (lambda x: (x * x, -x, (x + x).float()), tensor([100, -128, 3], dtype=torch.int8)),
    "sum with a type": (lambda x: x.sum(0, dtype=torch.int64), tensor([1.6, 2.7, 2.2])),
    "logarithm of an integer": (lambda x: (x.log2(), x.log1p(), x.exp2()), tensor([3, 5, 9])),
    "near zero": (lambda x: (F.softplus(x) * 1e8, F.elu(x * 1e-9) * 1e9), tensor([-12.0, -15, -17, -20])),
    "threshold": (lambda x: F.softplus(x, threshold=1), tensor([0.5, 1.5, 3])),
    "cast": (
        lambda x: (x - x.half().float(), x - x.bfloat16().float()),
        tensor([0.1, 1.0001, 2049, 1e-6, 7e4]),
    ),
    "a number beside float16": (lambda x: (x * 1e5, x == 0.1), tensor([0.1, 1e-3]).half()),
    "NaN": (
        lambda x: (x.relu(), x.clamp(-1, 1), x.amax(0), x.argmax(0), x.sign(), x.min(x.flip(0))),
        SPECIAL,
    ),
    "infinity": (lambda x: (x.softmax(0), x.log_softmax(0), x.logsumexp(0)), tensor([1, inf, -inf, 2])),
    "NaN in attention": (masked_attention, tensor([[[0.0, 1], [1, 2], [2, 0], [3, nan]]])),
    "fractional power": (lambda x: x**0.75, tensor([2.5, 1.5, 0.5, 4])),
    "remainder": (lambda x: x.fmod(7), tensor([1e9, 21.0])),
}
_TOLERANCES = {torch.float64: 1e-12, torch.float32: 5e-5, torch.float16: 2e-3}


def schedules_of(graph):
    """Each with the flags for its C. None stands for those in the file's header."""
    fused = fusionviz.fuse(graph, "greedy", hardware="h100")
    sliced = Schedule(replace(each, depth=48, split=3) for each in fused.kernels)
    return {one_op_per_kernel(graph): QUICK, sliced: QUICK, fused: None}


@pytest.mark.parametrize("name", CASES)
def test_the_exported_code_gives_what_eager_pytorch_gives(tmp_path, name):
    function, *inputs = CASES[name]
    graph, expected = fusionviz.from_torch(function, tuple(inputs)), function(*inputs)
    expected = expected if isinstance(expected, tuple) else (expected,)
    # PyTorch's own mean of such a row is a few units in the last place off, and the norm magnifies that.
    floor = 3e-3 if "norm" in name else 0
    for schedule, flags in schedules_of(graph).items():
        assert fusionviz.verify(graph, schedule, hardware="h100").problems == []
        for route, found in results(graph, schedule, inputs, tmp_path, flags):
            for ours, theirs in zip(found, expected, strict=True):
                tolerance = _TOLERANCES.get(theirs.dtype, 0)
                torch.testing.assert_close(
                    ours.to(theirs.dtype),
                    theirs,
                    rtol=tolerance,
                    atol=floor,
                    equal_nan=True,
                    msg=lambda text, route=route: f"{route}: {text}",
                )


def test_for_a_gpu_they_compile_to_exact_instructions(tmp_path):
    """Triton's interpreter follows NumPy, so it can be right where the compiled kernel is not."""
    names = "remainder", "NaN", "cast", "integer power", "integer division", "float64 constants", "variance"
    graphs = [fusionviz.from_torch(CASES[name][0], CASES[name][1:]) for name in names]
    paths = [
        Exported(tmp_path, each, fusionviz.fuse(each, "greedy", hardware="h100")).path for each in graphs
    ]
    code = {
        name: "".join(each["code"] for each in file)
        for name, file in zip(names, compiled(paths, [90]), strict=True)
    }
    assert "__nv_fmodf" in code["remainder"]
    assert "max.NaN.f32" in code["NaN"] and "max.f32" not in code["NaN"]
    assert "cvt.rn.f16" in code["cast"] and "cvt.rn.bf16" in code["cast"]


OUT_OF_RANGE = {
    "embedding": lambda table, index: F.embedding(index, table),
    "two indices": lambda table, index: table[index * 0, index],
    "labels": lambda table, index: F.cross_entropy(table, index),
    "scatter": lambda table, index: table.index_add(0, index, table),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_an_index_out_of_range_is_reported(tmp_path, name):
    table, good, bad = torch.randn(3, 3), tensor([0, 2, 1]), tensor([0, 3, 1])
    graph = fusionviz.from_torch(OUT_OF_RANGE[name], (table, good))
    module = Exported(tmp_path, graph, fusionviz.fuse(graph, "greedy", hardware="h100")).module
    names = [each.name for each in graph.inputs]
    for route in "run", "reference":
        (found,) = module[route](**dict(zip(names, (table, good), strict=True))).values()
        torch.testing.assert_close(found, OUT_OF_RANGE[name](table, good))
        with pytest.raises(Exception, match="an index is out of range"):
            module[route](**dict(zip(names, (table, bad), strict=True)))


def test_a_kernel_that_reads_indices_has_an_assertion_on_a_gpu(tmp_path):
    graph = graph_of({"table": (5, 8), "rows": (3,)}, "y gather table rows", dtype="int64")
    ((kernel,),) = compiled([Exported(tmp_path, graph, Schedule([Kernel(("y",))])).path], [90])
    assert "__assertfail" in kernel["code"]
