"""The `torch-compile` fuser, on networks whose kernels follow from what Inductor is known to do."""

import pytest

import fusionviz
from fusionviz.ir.definition import Family
from tests.support import torch_modules
from tests.support.graphs import assert_runs, graph_of

torch = torch_modules.torch


def kinds(graph, schedule):
    kernels = ([graph.op[name] for name in kernel.ops] for kernel in schedule.kernels)
    return list(
        filter(None, (" ".join(op.kind for op in ops if op.family is not Family.VIEW) for ops in kernels))
    )


@pytest.mark.parametrize("route", ["module", "meta", "file"])
def test_convolutions_are_library_calls_and_what_lies_between_is_fused(route, tmp_path):
    with torch.device("meta" if route == "meta" else "cpu"):
        module, inputs = torch_modules.convnet()
        module = module[:5].eval()
    if route == "file":
        torch.export.save(torch.export.export(module, (), inputs), tmp_path / "net.pt2")
        graph = fusionviz.load(tmp_path / "net.pt2")
    else:
        graph = fusionviz.from_torch(module, inputs)
    fusion = fusionviz.explain(graph, "torch-compile", hardware="h100")
    assert kinds(graph, fusion.schedule) == ["conv2d", "batchnorm relu maxpool", "conv2d"]
    assert "decisions for a CPU" in fusion.warnings[0]


def test_a_library_s_attention_takes_in_no_producer_as_in_the_imitation():
    graph = fusionviz.from_torch(*torch_modules.llama())
    real, imitated = (fusionviz.fuse(graph, name, hardware="h100") for name in ("torch-compile", "inductor"))
    assert_runs(graph, graph.machine("h100"), real)
    for schedule in real, imitated:
        assert kinds(graph, schedule).count("matmul where softmax matmul") == 2


def test_any_other_graph_is_refused():
    with pytest.raises(fusionviz.FusionvizError, match="needs a graph from from_torch"):
        fusionviz.fuse(graph_of({"x": (4,)}, "y relu x"), "torch-compile")
