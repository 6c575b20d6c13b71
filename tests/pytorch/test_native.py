"""Whole models through `torch.export`: on the meta device, as files, and with their backward pass."""

import json
import zipfile

import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule, edits
from fusionviz.analysis.training import kept_for_backward
from fusionviz.cost.rules import cost_model
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support import torch_modules
from tests.support.running import plain_values, wrong_outputs
from tests.support.tabs import Visitor, server

torch, transformers, nn = torch_modules.torch, torch_modules.transformers, torch_modules.nn


@pytest.mark.parametrize(
    "name", ["llama", "gpt2", "vit", "t5", "whisper", "resnet", "convnext", "detr", "unet"]
)
def test_a_model_has_no_opaque_op_and_gives_its_own_outputs(name):
    graph = fusionviz.from_torch(*getattr(torch_modules, name)(), native=True)
    assert (graph.opaque_ops, wrong_outputs(graph)) == ((), [])


@pytest.mark.parametrize("name", ["llama", "t5", "detr", "unet"])
def test_a_model_has_no_opaque_op_after_an_export_to_onnx_either(name):
    graph = fusionviz.from_torch(*getattr(torch_modules, name)())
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


def test_a_fused_schedule_verifies_against_pytorch():
    graph = fusionviz.from_torch(*torch_modules.encoder(), native=True)
    result = fusionviz.verify(graph, fusionviz.fuse(graph, "tvm"))
    assert (result.problems, result.checks[-1].against) == ([], "PyTorch")


@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_a_model_that_returns_a_cache_is_told_to_leave_it_out(name):
    module, inputs = getattr(torch_modules, name)()
    with pytest.raises(FusionvizError, match="use_cache=False"):
        fusionviz.from_torch(module, inputs | {"use_cache": True}, native=True)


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
    graph = fusionviz.from_torch(module, (torch.randn(1, 8), torch.tensor([7])), native=True)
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


def test_nothing_in_an_archive_is_read_but_its_graph(tmp_path):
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
