"""Profiles that PyTorch records on the CPU, held against torch.export's graph and PyTorch's own results."""

import numpy as np
import pytest

import fusionviz
from tests.support import torch_modules
from tests.support.c_files import outputs_of
from tests.support.optional import optional
from tests.support.profiled_modules import SEEN, UNSEEN
from tests.support.tabs import Visitor, server
from tests.support.torch_profiles import agreement, exported_calls, record

torch = optional("torch")
nn = torch.nn


@pytest.mark.parametrize("name", ["qwen2", "bert", "resnet-deep", "gpt2", "segformer", "roberta"])
def test_nine_edges_in_ten_are_those_of_the_exported_graph(name, tmp_path):
    module, inputs = (SEEN | UNSEEN)[name]()
    found = agreement(exported_calls(module, inputs), fusionviz.load(record(module, inputs, tmp_path)))
    assert found.compared > 0.65 * found.edges
    assert found.right >= 0.9 * found.compared and found.wrong <= 0.1 * found.compared


@pytest.mark.parametrize("name", ["llama", "bert", "t5", "gpt2", "albert"])
def test_an_attentions_operands_are_in_the_order_of_the_exact_edges(name, tmp_path):
    """The comparison with the exported graph counts edges, and does not see their order."""

    def attentions(graph):
        calls = [kernel for kernel in graph.profile.kernels if kernel.call]
        number = {op: at for at, kernel in enumerate(calls) for op in kernel.ops}

        def source(op, at):
            return source(graph.op[op].inputs[0], at) if number.get(op, at) == at else number[op]

        scores = [graph.op[op] for kernel in calls for op in kernel.ops if op.endswith("/scores")]
        return [[source(each, number[op.name]) for each in op.inputs[:2]] for op in scores]

    path = record(*(SEEN | UNSEEN)[name](), tmp_path, with_execution_trace=True)
    exact = fusionviz.load(path)
    (tmp_path / "execution.json").unlink()
    inferred = fusionviz.load(path)
    assert exact.profile.exact_edges and not inferred.profile.exact_edges
    assert attentions(inferred) == attentions(exact) != []


@pytest.mark.parametrize("key_heads", [4, 2])
def test_a_profiled_backward_pass_recomputes_the_scores_of_its_forward_pass(key_heads, tmp_path):
    layers = [nn.Linear(8, 16 * heads) for heads in (4, key_heads, key_heads)]
    with torch.profiler.profile(record_shapes=True) as profiler:
        x = torch.randn(2, 32, 8)
        operands = [layer(x).view(2, 32, -1, 16).transpose(1, 2) for layer in layers]
        context = nn.functional.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)
        context.square().sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "profile.json"))
    graph = fusionviz.load(tmp_path / "profile.json")

    def sources(name):
        def behind(each):
            return each if graph.op[each].macs else behind(graph.op[each].inputs[0])

        (op,) = (op for op in graph.ops if op.name == name)
        return list(map(behind, op.inputs[:2]))

    assert not [name for name in graph.opaque_ops if "attention" in name]
    assert sources("backward/scores") == sources("scores") == ["linear", "linear_1"]
    assert graph.op["backward/masked"].inputs[1] in {each.name for each in graph.weights if each.band}


class Tangle(nn.Module):
    """Its tensors all have one shape, and it reads them in an order that no rule could guess."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        first, second, third = x.sin(), self.linear(x), nn.functional.gelu(x, approximate="tanh")
        left, right = (first.exp() - third).chunk(2, -1)
        mixed = torch.cat([right.t().softmax(0).t(), left], 1) @ second.t()
        return mixed.t().mul_(first).t().contiguous() / third[::2, 1::2].sum().abs()


def tangle():
    return Tangle(), {"x": torch.empty(8, 8)}


def channels_last():
    module, inputs = torch_modules.convnet()
    return module.to(memory_format=torch.channels_last), {
        "input": inputs["input"].to(memory_format=torch.channels_last)
    }


def contents(elements, is_input):
    """Values that depend only on a tensor's size, since a profile's tensors have no names."""
    values = np.random.default_rng(elements).uniform(-1, 1, elements)
    return (values if is_input else values / elements**0.25 if elements > 300 else values / 4 + 0.5).astype(
        "f"
    )


def in_memory(tensor):
    return tensor.detach().as_strided([tensor.numel()], [1])


@pytest.mark.parametrize(
    "build", [tangle, channels_last, torch_modules.unet, torch_modules.vit, torch_modules.convnext]
)
def test_the_code_from_an_execution_trace_gives_pytorchs_result(build, tmp_path):
    module, inputs = build()
    for tensors, is_input in ((module.state_dict().values(), False), (inputs.values(), True)):
        for each in tensors:
            in_memory(each).copy_(torch.from_numpy(contents(each.numel(), is_input)))
    project = fusionviz.load_project(record(module, inputs, tmp_path, with_execution_trace=True))
    graph, expected = project.graph, module(**inputs)
    assert graph.profile.exact_edges
    values = {
        each.name: contents(each.elements, each in graph.inputs).reshape(each.shape)
        for each in (*graph.inputs, *graph.weights)
        if each.values is None
    }
    images = {each.shape: each for each in (*module.parameters(), *inputs.values()) if each.dim() == 4}
    for name, value in values.items():  # A channels-last tensor keeps its axes.
        values[name] = images[value.shape].detach().contiguous().numpy() if value.shape in images else value
    constants = {each.name: np.reshape(each.values, each.shape) for each in graph.weights if each.values}
    found = outputs_of(graph, project.schedule, values | constants, tmp_path)[graph.outputs[-1]]
    expected = expected if isinstance(expected, torch.Tensor) else expected.pooler_output
    np.testing.assert_allclose(found.ravel(), in_memory(expected), rtol=2e-3, atol=2e-4)


def test_the_page_takes_an_execution_trace_after_its_profile(tmp_path):
    path = record(Tangle(), {"x": torch.ones(8, 8)}, tmp_path, with_execution_trace=True)
    visitor = Visitor(server(tmp_path / "data")).upload(path)
    assert "inferred edges" in visitor.text("totals")
    assert "exact edges" in visitor.upload(tmp_path / "execution.json").text("totals")
    assert "Triton kernels" in visitor.do("view", name="export").text("sheet")


def test_the_execution_trace_of_another_run_is_not_used(tmp_path, run):
    record(*torch_modules.mlp(), tmp_path, with_execution_trace=True)
    result = run("evaluate", record(*torch_modules.mlp(), tmp_path), "--json")
    assert not result.json["profile"]["exact_edges"]
    assert "is of another run" in result.err
