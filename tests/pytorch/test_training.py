"""Training steps give the gradients of PyTorch's own autograd, as references and as Triton."""

from math import inf

import numpy as np
import pytest

import fusionviz
from fusionviz.analysis.training import kept_for_backward
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.agglomeration import Agglomeration
from tests.support.attention import flash_schedule
from tests.support.running import plain_values
from tests.support.triton_files import Exported, torch

F, aten = torch.nn.functional, torch.ops.aten
attend = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def trained(*shape):
    return torch.randn(shape, requires_grad=True)


def autograd(function, inputs, graph):
    """The result and the gradients, with no code of ours but the seed of the result's gradient."""
    result, seed = function(*inputs), graph.open_source().sample.inputs.get("grad_output_0")
    wanted = [each for each in inputs if each.requires_grad]
    return [
        result.detach(),
        *torch.autograd.grad(result, wanted, None if seed is None else torch.tensor(seed)),
    ]


def in_blocks_of_16(graph):
    """With 40 tokens, each kernel has a ragged tile and takes several steps, of which a mask skips some."""

    def choose(ops):
        shape = graph.tensor[ops[-1]].shape
        return fusionviz.Kernel(ops, (*shape[:-2], 16, 16)[-len(shape) :], 16)

    return flash_schedule(graph, graph.machine("h100"), choose)


def by_inductor(graph):
    return fusionviz.fuse(graph, "inductor", hardware="h100")


def assert_gradients(function, inputs, schedule_of, folder=None):
    """With a `folder`, the schedule's exported Triton is checked too. Returns the graph."""
    graph = fusionviz.from_torch(function, inputs, backward=True)
    values, expected = plain_values(graph), autograd(function, inputs, graph)
    assert graph.opaque_ops == ()
    for name, value in zip(graph.outputs, expected, strict=True):
        np.testing.assert_allclose(values[name], value, atol=2e-5, rtol=1e-4, err_msg=name)
    result = fusionviz.verify(graph, schedule := schedule_of(graph), hardware="h100")
    assert (result.problems, result.checks[-1].against) == ([], "PyTorch")
    if folder:
        exported = Exported(folder, graph, schedule)
        tensors = {
            name: torch.tensor(np.array(values[name])).to(each.dtype)
            for name, each in exported.tensors().items()
        }
        for found, value in zip(exported.module["run"](**tensors).values(), expected, strict=True):
            np.testing.assert_allclose(found, value, atol=1e-4, rtol=1e-3)
        assert "pytorch" not in exported.runs_in or "conv2d" in {op.kind for op in graph.ops}
    return graph


def window(queries, width):
    distance = torch.arange(queries)[:, None] - torch.arange(queries)
    return (distance >= 0) & (distance < width)


def heads(count=2, shared=2, queries=40, keys=40, value_size=16):
    return trained(1, count, queries, 16), trained(1, shared, keys, 16), trained(1, shared, keys, value_size)


def padding():
    """The first query sees no key."""
    flags = torch.rand(1, 1, 40, 40) < 0.7
    flags[..., 0, :] = False
    return flags


ATTENTIONS = {
    "causal": (lambda q, k, v: attend(q, k, v, is_causal=True), heads),
    "grouped": (
        lambda q, k, v: attend(q, k, v, is_causal=True, enable_gqa=True, scale=0.3),
        lambda: heads(4),
    ),
    "window": (lambda q, k, v: attend(q, k, v, window(40, 9)), heads),
    "flags": (lambda q, k, v, m: attend(q, k, v, m, enable_gqa=True), lambda: (*heads(4), padding())),
    "numbers": (lambda q, k, v, m: attend(q, k, v, m), lambda: (*heads(), torch.where(padding(), 0.5, -inf))),
    "trained bias": (
        lambda q, k, v, m: attend(q, k, v, m, enable_gqa=True),
        lambda: (*heads(4), trained(4, 1, 40)),
    ),
    "cross": (lambda q, k, v: attend(q, k, v), lambda: heads(queries=9, keys=33, value_size=8)),
    "one key head": (lambda q, k, v: attend(q, k, v, is_causal=True), lambda: heads(3, 1)),
    "no heads": (lambda q, k, v: attend(q, k, v), lambda: (trained(5, 4), trained(6, 4), trained(6, 3))),
    "broadcast batches": (
        lambda q, k, v, m: attend(q, k, v, m),
        lambda: (trained(2, 3, 2, 5, 4), trained(3, 2, 6, 4), trained(2, 1, 1, 6, 4), trained(3, 1, 5, 6)),
    ),
    "frozen keys": (lambda q, k, v: attend(q, k, v), lambda: (trained(2, 5, 4), *torch.randn(2, 2, 6, 4))),
    "the CPU's operator": (
        lambda q, k, v: aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True)[0],
        heads,
    ),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_has_pytorchs_gradients(name, tmp_path):
    function, inputs = ATTENTIONS[name]
    assert_gradients(function, inputs(), in_blocks_of_16, tmp_path)


def convolution(function, image, filters, **options):
    return lambda x, w: function(x, w, **options), lambda: (trained(*image), trained(*filters))


def pool(function, *arguments, image=(2, 3, 11, 9), **options):
    """The rounding makes ties, of which a max pool takes the first."""
    return lambda x: function(x, *arguments, **options), lambda: (
        trained(*image).round().detach().requires_grad_(),
    )


def loss(function, shape, **options):
    def inputs():
        labels = torch.randint(shape[min(1, len(shape) - 1)], shape[:1] + shape[2:] if shape[1:] else ())
        return trained(*shape), labels.masked_fill((labels == 1) & bool(shape[1:]), -100)

    return lambda x, labels: function(x, labels, **options), inputs


WINDOWS = {
    "3x3": convolution(F.conv2d, (3, 4, 9, 8), (5, 4, 3, 3), padding=1),
    "strided": convolution(F.conv2d, (2, 3, 12, 11), (4, 3, 5, 3), stride=(2, 3), padding=(2, 0)),
    "1x1 strided": convolution(F.conv2d, (2, 3, 8, 8), (4, 3, 1, 1), stride=2),
    "dilated groups": convolution(
        F.conv2d, (2, 4, 12, 11), (6, 2, 3, 2), stride=2, dilation=(2, 3), groups=2
    ),
    "depthwise": convolution(F.conv2d, (2, 4, 7, 7), (8, 1, 3, 3), padding=1, groups=4),
    "wide padding": convolution(F.conv1d, (2, 3, 5), (4, 3, 2), padding=4, stride=3),
    "same": convolution(F.conv2d, (3, 6, 6), (2, 3, 2, 4), padding="same"),
    "3d": convolution(F.conv3d, (1, 2, 5, 6, 4), (3, 2, 2, 3, 1), stride=(1, 2, 2), padding=1),
    "transposed": convolution(
        F.conv_transpose2d, (2, 4, 5, 4), (4, 3, 3, 4), stride=2, padding=1, output_padding=1, groups=2
    ),
    "transposed dilated": convolution(F.conv_transpose1d, (2, 3, 5), (3, 2, 3), dilation=3, output_padding=2),
    "max": pool(F.max_pool2d, 3, 2, 1),
    "max ceil": pool(F.max_pool2d, 2, dilation=2, ceil_mode=True, image=(3, 11, 9)),
    "max 1d": pool(F.max_pool1d, 2, image=(2, 3, 9)),
    "max 3d": pool(F.max_pool3d, 2, 1, image=(1, 2, 4, 3, 5)),
    "adaptive max": pool(F.adaptive_max_pool2d, (4, 2)),
    "average": pool(F.avg_pool2d, 2),
    "average overlapping": pool(F.avg_pool2d, 3, 2, 1, count_include_pad=False),
    "average ceil": pool(F.avg_pool2d, (4, 3), (3, 1), (2, 1), ceil_mode=True, image=(3, 12, 9)),
    "average with gaps": pool(F.avg_pool1d, 2, 3, 1, image=(2, 3, 11)),
    "average 3d": pool(F.avg_pool3d, 2, 1, image=(1, 2, 4, 3, 5)),
    "average with a divisor": pool(F.avg_pool2d, 2, divisor_override=3),
    "adaptive average": pool(F.adaptive_avg_pool2d, (4, 3)),
    "adaptive average up": pool(F.adaptive_avg_pool2d, (5, 4), image=(2, 2, 2)),
}
LOSSES = {
    "mean": loss(F.cross_entropy, (6, 5)),
    "one example": loss(F.cross_entropy, (5,)),
    "weighted": loss(F.cross_entropy, (6, 5), weight=torch.arange(1.0, 6), reduction="none"),
    "sequences": loss(F.cross_entropy, (3, 5, 4), reduction="sum"),
    "volumes": loss(F.cross_entropy, (2, 5, 2, 3, 2), weight=torch.arange(1.0, 6)),
    "smoothed": loss(F.cross_entropy, (6, 5), label_smoothing=0.1),
    "likelihood": loss(lambda x, labels: F.nll_loss(x.log_softmax(0), labels), (6, 5)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", WINDOWS)
def test_a_convolution_or_a_pool_has_pytorchs_gradients(name, tmp_path):
    function, inputs = WINDOWS[name]
    assert_gradients(function, inputs(), by_inductor, tmp_path if name in ("strided", "max 1d") else None)


@pytest.mark.parametrize("name", LOSSES)
def test_a_cross_entropys_gradient_fills_no_tensor_with_zeros(name):
    function, inputs = LOSSES[name]
    graph = assert_gradients(function, inputs(), by_inductor)
    assert "scatter" not in {op.kind for op in graph.ops}
    if name not in ("smoothed", "likelihood"):
        whole = [
            op.kind for op in graph.ops if op.is_backward and op.result.elements == graph.inputs[0].elements
        ]
        assert [kind for kind in whole if kind != "reshape"] == ["exp", "equal", "sub", "mul"]


def long_step(dropout=0.0):
    inputs = [torch.empty(1, count, 8192, 128, device="meta", dtype=torch.bfloat16) for count in (32, 8, 8)]
    return fusionviz.from_torch(
        lambda q, k, v: attend(q, k, v, is_causal=True, enable_gqa=True, dropout_p=dropout),
        tuple(each.requires_grad_() for each in inputs),
        backward=True,
    )


def by_merging(graph):
    """The search's first schedule. Its later steps would run the real Inductor, which is slow."""
    return list(Agglomeration(cost_model(graph, graph.machine("h100"))).usual_merges())[-1]


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize(
    "schedule_of", [lambda graph: fusionviz.fuse(graph, "eager", hardware="h100"), by_inductor, by_merging]
)
def test_attention_keeps_no_scores_for_its_backward_pass(schedule_of, dropout):
    graph = long_step(dropout)
    model, schedule = cost_model(graph, graph.machine("h100")), schedule_of(graph)
    cost = model.price(schedule)
    kept = [graph.tensor[name].elements for name in kept_for_backward(model.dataflow(schedule), cost)]
    assert cost.feasible and 32 * 8192 in kept and max(kept) <= 32 * 8192 * 128
    assert graph.macs == 7 * 32 * 8192 * 8192 * 128  # As PyTorch's flop counter has it.
