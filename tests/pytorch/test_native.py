"""Whole models through `torch.export`: on the meta device, as files, and with their backward pass."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule, edits
from fusionviz.analysis.training import kept_for_backward
from fusionviz.cost.rules import cost_model
from fusionviz.importers.aten.schemas import listed_schemas
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support import stored_modules, torch_modules
from tests.support.aten_schemas import installed_schemas
from tests.support.graphs import ROOT
from tests.support.running import plain_values, wrong_outputs
from tests.support.tabs import Visitor, server

torch, transformers, nn = torch_modules.torch, torch_modules.transformers, torch_modules.nn


@pytest.mark.parametrize(
    "name", ["llama", "gpt2", "vit", "t5", "whisper", "resnet", "convnext", "detr", "unet"]
)
def test_a_model_has_no_opaque_op_and_gives_its_own_outputs(name):
    graph = fusionviz.from_torch(*getattr(torch_modules, name)())
    assert (graph.opaque_ops, wrong_outputs(graph)) == ((), [])


@pytest.mark.parametrize("name", ["llama", "t5", "detr", "unet"])
def test_a_model_has_no_opaque_op_after_an_export_to_onnx_either(name):
    graph = fusionviz.from_torch(*getattr(torch_modules, name)(), native=False)
    assert ([graph.op[each].label for each in graph.opaque_ops], wrong_outputs(graph)) == ([], [])


def test_a_meta_module_has_familiar_names_a_causal_band_and_pytorch_s_macs():
    with torch.device("meta"):
        module, inputs = torch_modules.llama()
    graph = fusionviz.from_torch(module, inputs)
    op = graph.op["model/layers/1/self_attn/q_proj/linear"]
    assert (op.scope, op.inputs[1]) == (
        "model/layers/1/self_attn/q_proj",
        "model.layers.1.self_attn.q_proj.weight",
    )
    assert {weight.band[:2] for weight in graph.weights if weight.band} == {(None, 0)}
    matrices = sum(
        each.numel() for name, each in module.named_parameters() if "proj" in name or "head" in name
    )
    assert graph.macs == 2 * 16 * (matrices + 2 * 2 * 16 * 64)  # Two layers of two products with 16 keys.


def _by_comparing(n):
    places = torch.arange(n)
    return (places <= places[:, None]) & (places > places[:, None] - 1024)


def _by_distance(n):
    distance = torch.arange(n)[:, None] - torch.arange(n)
    return torch.where((distance >= 0) & (distance < 1024), 0.0, -torch.inf)[None, None]


def _by_triangles(n):
    return torch.ones(n, n, dtype=torch.bool).tril().triu(-1023)


@pytest.mark.parametrize("mask", [_by_comparing, _by_distance, _by_triangles])
def test_the_window_of_a_long_sequence_becomes_a_band(mask):
    """As an array, its 17 billion elements would not fit in memory."""
    attend, x = nn.functional.scaled_dot_product_attention, torch.empty(1, 1, 131_072, 8, device="meta")
    with torch.device("meta"):
        graph = fusionviz.from_torch(lambda x: attend(x, x, x, mask(x.shape[2])), x)
    assert [weight.band[:2] for weight in graph.weights if weight.band] == [(-1023, 0)]
    assert len(graph.ops) == 4  # The two matmuls, the mask's op and the softmax.


def test_a_fused_schedule_verifies_against_pytorch():
    graph = fusionviz.from_torch(*torch_modules.encoder())
    result = fusionviz.verify(graph, fusionviz.fuse(graph, "tvm"))
    assert (result.problems, result.checks[-1].against) == ([], "PyTorch")


@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_a_model_that_returns_a_cache_is_told_to_leave_it_out(name):
    module, inputs = getattr(torch_modules, name)()
    with pytest.raises(FusionvizError, match="use_cache=False"):
        fusionviz.from_torch(module, inputs | {"use_cache": True})


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.randn(100, 8))

    def forward(self, row, place):
        self.cache.index_copy_(0, place, row)
        return self.cache @ row.T


def test_a_buffer_that_is_written_is_a_cache_and_is_updated_in_place():
    module = Cached()
    before = module.cache.clone()
    graph = fusionviz.from_torch(module, (torch.randn(1, 8), torch.tensor([7])))
    assert "cache" in [each.name for each in graph.inputs] and wrong_outputs(graph) == []
    assert [
        kernel.bytes_stored for kernel in fusionviz.evaluate(graph).kernels if "index_copy" in kernel.ops
    ] == [32]
    assert torch.equal(module.cache, before)


def test_dynamic_shapes_take_the_example_s_sizes(tmp_path):
    module, inputs = torch_modules.mlp()
    program = torch.export.export(module, (), inputs, dynamic_shapes={"input": {0: torch.export.Dim.AUTO}})
    torch.export.save(program, tmp_path / "mlp.pt2")
    for graph in fusionviz.from_torch(program), fusionviz.load(tmp_path / "mlp.pt2"):
        assert graph.macs == 2 * 32 * 64 * 256 and "dynamic shapes" in graph.warnings[0]


def test_sizes_and_numbers_that_follow_from_a_dimension_are_worked_out_again(tmp_path):
    class Halves(nn.Module):
        def forward(self, x):
            return x.reshape(2 * x.shape[0], -1)[: x.shape[0] // 2] / x.shape[0] ** 0.5

    dynamic = torch.export.export(Halves(), (torch.ones(8, 6),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(dynamic, tmp_path / "halves.pt2")
    graph, fixed = (
        fusionviz.load(tmp_path / "halves.pt2", dims={"batch": 25}),
        fusionviz.from_torch(Halves(), torch.ones(25, 6)),
    )
    assert (graph.ops, graph.weights) == (fixed.ops, fixed.weights)


def test_a_file_keeps_the_tensors_that_the_code_spells_out(tmp_path):
    class Picks(nn.Module):
        def forward(self, x):
            return x[[2, 0]] * torch.tensor([[1.5, 2, 3], [4, 5, 6]]) + torch.tensor(7.0)

    torch.export.save(torch.export.export(Picks(), (torch.ones(3, 3),)), tmp_path / "picks.pt2")
    weights = fusionviz.load(tmp_path / "picks.pt2").weights
    assert [each.values for each in weights] == [(2, 0), (1.5, 2, 3, 4, 5, 6), (7,)]


def test_an_archive_needs_nothing_but_its_graph(tmp_path):
    module, inputs = torch_modules.mlp()
    torch.export.save(torch.export.export(module, (), inputs), tmp_path / "whole.pt2")
    with (
        zipfile.ZipFile(tmp_path / "whole.pt2") as whole,
        zipfile.ZipFile(tmp_path / "mlp.pt2", "w") as spoilt,
    ):
        for name in whole.namelist():
            spoilt.writestr(name, whole.read(name) if name.endswith("models/model.json") else b"rubbish")
        assert json.loads(whole.read("whole/models/model.json"))["schema_version"]["major"] == 8
    assert fusionviz.load(tmp_path / "mlp.pt2").ops == fusionviz.load(tmp_path / "whole.pt2").ops


def test_the_gradients_are_those_of_autograd():
    module, inputs = torch_modules.gpt2()
    graph = fusionviz.from_torch(module.eval(), inputs, backward=True)
    module(**inputs).loss.backward()
    values = plain_values(graph)
    gradients = [values[name] for name in graph.outputs[2:]]
    for name, parameter in module.named_parameters():
        alike = [each for each in gradients if each.shape == parameter.shape]
        assert any(np.allclose(each, parameter.grad, atol=1e-6, rtol=1e-3) for each in alike), name
    assert "backward/transformer/h/1/mlp/c_fc" in {op.scope for op in graph.ops}


def test_a_training_step_on_the_meta_device_has_its_macs():
    with torch.device("meta"):
        module, inputs = torch_modules.convnet()
    forward, step = (fusionviz.from_torch(module, inputs, backward=each) for each in (False, True))
    first = forward.ops[0].macs  # Nothing needs the gradient of the image.
    assert step.macs == 3 * forward.macs - first


@pytest.fixture(scope="module")
def step():
    module = nn.Sequential(nn.Linear(8, 64, bias=False), nn.GELU(), nn.Linear(64, 8, bias=False))
    return fusionviz.from_torch(module, torch.randn(100, 8), backward=True)


def test_recomputing_an_activation_frees_its_memory(step):
    model, unfused = cost_model(step, step.machine("h100")), one_op_per_kernel(step)

    def kept(schedule):
        return set(kept_for_backward(model.dataflow(schedule), model.price(schedule)))

    assert kept(unfused) == {"0/mm", "1/gelu"}
    readers = [at for at, kernel in enumerate(unfused.kernels) if step.op[kernel.ops[0]].is_backward]
    assert kept(edits.recompute(model, unfused, "1/gelu", readers)) == {"0/mm"}
    assert kept(Schedule([Kernel(tuple(step.op))])) == set()


def test_the_page_shows_what_recomputing_trades(step, tmp_path):
    fusionviz.save(step, tmp_path / "step.json")
    visitor = Visitor(server(tmp_path / "data")).upload(tmp_path / "step.json")
    assert "51.2 kB kept for backward" in visitor.text("totals")  # Two activations of 100 × 64 floats.
    visitor.do("select", step.readers["1/gelu"][-1], tensor="1/gelu")
    assert "−25.6 kB kept for backward" in visitor.text("panel")
    visitor.tab.close()
    visitor.tab.library.release(keep=0)


def test_attention_is_trained_in_the_type_that_it_has():
    graph = fusionviz.from_torch(*stored_modules.attention(), backward=True)
    assert {graph.tensor[name].dtype for op in graph.ops if op.macs for name in op.inputs[:2]} == {"bfloat16"}
    wide = [op.name for op in graph.ops if op.result.dtype == "float32" and not op.is_free_reshape]
    assert wide == ["logsumexp", "backward/terms", "backward/delta"]  # As in FlashAttention.


def test_a_product_under_autocast_runs_in_the_narrow_type():
    def project(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ weight.T

    graph = fusionviz.from_torch(project, (torch.randn(4, 8), torch.randn(2, 8)))
    assert [graph.tensor[name].dtype for name in graph.ops[-1].inputs] == ["bfloat16"] * 2


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_tied_weights_count_once_and_others_of_their_shape_do_not(device, tmp_path):
    with torch.device(device):
        module, inputs = torch_modules.t5()
    inputs = {name: each.to(device) if torch.is_tensor(each) else each for name, each in inputs.items()}
    torch.export.save(torch.export.export(module.eval(), (), inputs), tmp_path / "t5.pt2")
    for graph in fusionviz.from_torch(module, inputs), fusionviz.load(tmp_path / "t5.pt2"):
        learned = replace(graph, weights=[each for each in graph.weights if each.name.endswith("weight")])
        assert learned.weight_bytes == 4 * module.num_parameters()


RECURRENT = [
    (nn.LSTM, {"batch_first": True}),
    (nn.LSTM, {"num_layers": 2, "bidirectional": True, "proj_size": 3}),
    (nn.GRU, {"num_layers": 2, "bias": False, "bidirectional": True, "batch_first": True}),
    (nn.GRU, {}),
    (nn.RNN, {"nonlinearity": "relu"}),
    (nn.LSTMCell, {}),
    (nn.GRUCell, {}),
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "options"), RECURRENT)
def test_a_recurrent_module_is_unrolled(kind, options):
    module, x = kind(4, 6, **options), torch.randn(3, 4) if "Cell" in kind.__name__ else torch.randn(3, 2, 4)
    graph = fusionviz.from_torch(module, x)
    assert (graph.opaque_ops, wrong_outputs(graph)) == ((), [])
    assert graph.macs == x[..., 0].numel() * sum(
        each.numel() for each in module.parameters() if each.dim() == 2
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_recurrence_that_is_too_long_to_unroll_keeps_its_macs_whichever_result_is_used():
    module = nn.GRU(2, 3)
    graph = fusionviz.from_torch(lambda x: module(x)[1], torch.randn(513, 1, 2))
    assert graph.macs == 513 * 3 * 3 * (2 + 3)
    assert "513 steps are more than the 512" in graph.warnings[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_lstm_can_be_trained():
    module, x = nn.LSTM(4, 4), torch.randn(3, 2, 4)
    graph = fusionviz.from_torch(lambda given: module(given)[0].sum(), x.requires_grad_(), backward=True)
    module(x)[0].sum().backward()
    assert graph.opaque_ops == ()
    np.testing.assert_allclose(plain_values(graph)[graph.outputs[-1]], x.grad, atol=1e-6)


def test_products_have_the_macs_that_their_shapes_give():
    def eight_bits(*shape):
        return torch.randn(shape).to(torch.float8_e4m3fn)

    attend, one = nn.functional.scaled_dot_product_attention, torch.tensor(1.0)
    heads, ints = torch.randn(2, 3, 2, 5, 8), torch.ones(32, 32, dtype=torch.int8)
    cases = [
        (
            lambda a, b: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16),
            (eight_bits(16, 32), eight_bits(48, 32)),
            16 * 32 * 48,
        ),
        (torch._int_mm, (ints, ints.clone()), 32**3),
        (lambda x: attend(x, x, x), heads, 2 * 3 * 2 * 5 * 5 * 16),
        (lambda x: attend(x, x, x, dropout_p=0.5), heads[0], 3 * 2 * 5 * 5 * 16),
        (lambda x: torch.einsum("ii,ij->j", x, x), torch.randn(5, 5), 25),
        (
            lambda x: torch.cond(x.sum() > 0, lambda y: y @ y, lambda y: y @ y @ y, (x,)),
            torch.randn(4, 4),
            128,
        ),
    ]
    graphs = [fusionviz.from_torch(function, inputs) for function, inputs, _ in cases]
    assert [graph.macs for graph in graphs] == [macs for *_, macs in cases]
    assert [bool(graph.opaque_ops) for graph in graphs] == [False] * 4 + [True] * 2
    assert [graphs[0].tensor[name].dtype for name in graphs[0].ops[0].inputs] == ["float8"] * 2


@pytest.mark.parametrize("ends", [[0, 1, 1, 1, 3, 3, 3, 3], [2, 2, 7, 8, 8, 15, 20, 24]])
def test_a_grouped_product_reads_only_the_experts_that_its_rows_reach(ends):
    rows, experts = torch.randn(ends[-1], 64).bfloat16(), torch.randn(8, 128, 64).bfloat16()
    graph = fusionviz.from_torch(
        lambda x, w, stops: torch._grouped_mm(x, w.mT, stops), (rows, experts, torch.tensor(ends).int())
    )
    schedule = fusionviz.fuse(graph, "unfused", hardware="h100")
    loaded = sum(each.bytes_loaded for each in fusionviz.evaluate(graph, schedule, hardware="h100").kernels)
    assert (graph.macs, loaded // experts[0].nbytes) == (len(rows) * 128 * 64, min(len(rows), 8))
    result = fusionviz.verify(graph, schedule, hardware="h100")
    assert result.problems == [] and "PyTorch" in [check.against for check in result.checks]


def test_a_custom_operator_writes_what_its_schema_says():
    @torch.library.custom_op("fusionviz_tests::scale_into", mutates_args=["target"])
    def scale_into(source: torch.Tensor, target: torch.Tensor) -> None:
        target.copy_(2 * source[0])

    def use(x):
        source, target = x + 1, x - 1
        scale_into(source, target[1])
        return source.exp(), target.relu()

    graph = fusionviz.from_torch(use, torch.randn(3, 4))
    assert graph.opaque_ops == ("scale_into",)
    assert (graph.op["exp"].inputs, graph.op["relu"].inputs) == (("add",), ("cat",))


def test_the_listed_schemas_are_those_of_pytorch():
    """If a new version of PyTorch fails this, run `python -m tests.support.aten_schemas`."""
    installed = {name: json.dumps(schema) for name, schema in installed_schemas().items()}
    assert {
        name: json.dumps(schema._replace(positions=dict(schema.positions)))
        for name, schema in listed_schemas().items()
    } == installed


@pytest.mark.parametrize(
    ("name", "module", "backward", "fused"),
    [
        (
            "block-through-onnx",
            "block",
            False,
            ("0/conv2d", "2/relu", "6/linear", "9/silu", "10/project/linear"),
        ),
        ("attention-backward", "attention", True, ("context", "out/addmm", "relu", "backward/out/mm_1")),
        ("shared-heads-backward", "shared_heads", True, ("scores", "masked", "attention")),
        ("shared-heads-backward", "shared_heads", True, ("backward/key_gradient", "backward/value_gradient")),
        ("encoder-backward", "encoder", True, ("layers/1/linear1/addmm", "layers/1/relu")),
        ("long-window", "long_window", False, ("scores", "context")),
        ("classifier-backward", "classifier", True, ("grouped/convolution", "avg_pool2d", "head/addmm")),
        ("convolutions-backward", "convolutions", True, ("backward/filter_gradient", "backward/as_filters")),
    ],
)
def test_what_the_second_release_stored_for_a_module_keeps_its_kernels(name, module, backward, fused):
    graph = fusionviz.from_torch(*getattr(stored_modules, module)(), backward=backward)
    with pytest.warns(UserWarning, match="earlier import"):
        schedule = fusionviz.load_schedule(ROOT / f"tests/formats/version-2/{name}.schedule.json", graph)
    assert any(set(kernel.ops) >= set(fused) for kernel in schedule.kernels)
    assert (
        fusionviz.evaluate(graph, schedule, hardware="h100").latency
        < fusionviz.evaluate(graph, hardware="h100").latency
    )
