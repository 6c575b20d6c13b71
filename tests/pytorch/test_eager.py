"""The `eager` fuser, against the calls that PyTorch's dispatcher sees when a model really runs."""

from collections import Counter

import pytest

import fusionviz
from fusionviz.fusers.calls import is_attention, is_view
from tests.support import torch_modules
from tests.support.graphs import assert_runs

torch = torch_modules.torch
nn = torch.nn

_KINDS = dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), "matmul") | {"convolution": "convolution"}
_KINDS |= {"_scaled_dot_product_flash_attention_for_cpu": "attention", "clone": "copy"}
_NO_LAUNCH = ("_unsafe_view", "empty", "detach", "_assert_tensor_metadata")


class Launches(torch.utils._python_dispatch.TorchDispatchMode):
    """Counts the calls that compute. What depends on no input or weight is folded by an import."""

    def __init__(self, sources):
        super().__init__()
        self.names, self._varying = [], _tensors(sources)

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result, name = function(*arguments, **(keywords or {})), function.__name__.partition(".")[0]
        varying = {each.untyped_storage().data_ptr() for each in self._varying}
        if any(each.untyped_storage().data_ptr() in varying for each in _tensors((arguments, keywords))):
            self._varying += _tensors(result)
            self.names += [] if function.is_view or name in _NO_LAUNCH else [name]
        return result

    @property
    def kinds(self):
        return Counter(_KINDS.get(name, "other") for name in self.names)


def _tensors(value):
    return [each for each in torch.utils._pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def launched(module, inputs):
    """Some modules take another path while they are exported, so it is the exported one that runs."""
    module = torch.export.export(module, (), inputs).module()
    with Launches([inputs, list(module.parameters()), list(module.buffers())]) as launches:
        module(**inputs)
    return launches


def kernels(graph):
    schedule = fusionviz.fuse(graph, "eager", hardware="h100")
    assert_runs(graph, graph.machine("h100"), schedule)
    return [[graph.op[name] for name in each.ops] for each in schedule.kernels if each.stock]


def kinds(graph):
    def kind(ops):
        if is_attention(graph, [op.name for op in ops]):
            return "attention"
        products = [op.kind.replace("conv2d", "convolution") for op in ops if op.access.contracts]
        return products[0] if products else "copy" if all(map(is_view, ops)) else "other"

    return Counter(map(kind, kernels(graph)))


@pytest.mark.parametrize("name", ["convnet", "llama", "bert", "vit", "whisper"])
def test_a_model_has_the_launches_that_pytorch_makes(name):
    module, inputs = getattr(torch_modules, name)()
    assert kinds(fusionviz.from_torch(module.eval(), inputs)) == launched(module, inputs).kinds


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda x: x.transpose(1, 2).exp(), 0),
        (lambda x: x.exp().transpose(1, 2), 0),
        (lambda x: x.transpose(1, 2).contiguous().exp(), 1),
        (lambda x: x.transpose(1, 2).reshape(2, 24, 8).exp(), 1),
        (lambda x: x.transpose(0, 1).reshape(4, 2, 48).exp(), 0),
        (lambda x: x[..., :4].reshape(8, 6, 4).exp(), 0),
        (lambda x: x[..., :4].reshape(8, 24).exp(), 1),
        (lambda x: x[:, :1].expand(2, 3, 6, 8).reshape(6, 48).exp(), 1),
        (lambda x: x @ x.transpose(2, 3), 0),
        (lambda x: x.transpose(1, 2) @ x.permute(0, 2, 3, 1), 2),
        (lambda x: x.mT.exp().mT.reshape(8, 48).exp(), 0),
    ],
)
def test_a_view_is_copied_just_where_pytorch_copies_it(function, copies):
    module, inputs = Function(function), {"x": torch.randn(2, 4, 6, 8)}
    real = launched(module, inputs).kinds
    assert real["copy"] == copies
    assert kinds(fusionviz.from_torch(module, inputs)) == real


def test_a_training_step_keeps_the_operators_that_tracing_takes_apart():
    module, inputs = torch_modules.mlp()
    seed = torch.randn(32, 64)
    with Launches([inputs, seed, list(module.parameters())]) as real:
        torch.autograd.grad(module(**inputs), list(module.parameters()), seed)
    assert {"gelu_backward", "native_layer_norm_backward"} <= set(real.names)
    assert kinds(fusionviz.from_torch(module, inputs, backward=True)) == real.kinds


def test_a_layer_norm_s_gradients_take_one_kernel_along_the_rows_and_one_down_the_columns():
    graph = fusionviz.from_torch(
        nn.LayerNorm(64), {"input": torch.randn(32, 64, requires_grad=True)}, backward=True
    )
    backward = [ops for ops in kernels(graph) if ops[-1].is_backward]
    assert sorted([op.attrs["axes"] for op in ops if op.kind == "reduce"] for ops in backward) == [
        [(0,), (0,)],
        [(1,), (1,)],
    ]


def test_a_config_has_the_launches_of_transformers_but_for_its_norms(tmp_path):
    """`transformers` spells an RMS norm out in six operators, where the config's graph has one op.

    Once for the whole model, it also casts the positions, and multiplies the cosines and the sines by 1.
    """
    module, inputs = torch_modules.llama()
    module.config.to_json_file(path := tmp_path / "config.json", use_diff=False)
    inputs |= {"position_ids": torch.arange(16)[None]}
    with torch.no_grad(), Launches([inputs, list(module.parameters())]) as real:
        module(**inputs, use_cache=True)
    graph = fusionviz.load(path, dims={"batch": 2, "tokens": 16, "context": 0})
    norms = sum(op.kind == "rmsnorm" for op in graph.ops)
    assert kinds(graph) + Counter(other=5 * norms + 3) == real.kinds


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("route", ["module", "file"])
def test_a_convolution_knows_whether_its_tensors_are_channels_last(layout, route, tmp_path):
    module, x = nn.Conv2d(4, 8, 3).to(memory_format=layout), torch.randn(2, 4, 8, 8)
    if route == "file":
        torch.export.save(torch.export.export(module, (x,)), tmp_path / "conv.pt2")
    graph = (
        fusionviz.load(tmp_path / "conv.pt2")
        if route == "file"
        else fusionviz.from_torch(module, {"input": x})
    )
    is_channels_last = module(x).is_contiguous(memory_format=torch.channels_last)
    assert is_channels_last == (layout is torch.channels_last)
    assert graph.ops[0].attrs.get("channels_last", False) == is_channels_last
