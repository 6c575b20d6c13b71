"""`inductor-trace.log` has three records of what PyTorch 2.13 logged as it compiled this for a CPU:

a, b = mlp(norm(x)).softmax(-1).chunk(2, -1)
return (a * b).masked_fill(a > 0, -inf), max_pool2d(conv(im).relu(), 2), sdpa(im, im, im, is_causal=True)
"""

from pathlib import Path

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.importers.aten.logs import logged_compilations

LOG = Path(__file__).with_name("inductor-trace.log")
TEXT = LOG.read_text("utf-8")
KERNELS = [
    "cpp_fused_native_layer_norm_0",
    "extern_kernels.addmm",
    "cpp_fused_gelu_view_1",
    "extern_kernels.addmm",
    "cpp_fused__softmax_convolution_view_2",
    "extern_kernels.convolution",
    "cpp_fused_max_pool2d_with_indices_relu_3",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default",
    "cpp_fused__softmax_gt_masked_fill_mul_split_4",
]


def opened(tmp_path, text):
    (tmp_path / "edited.log").write_text(text, "utf-8")
    return fusionviz.load_project(tmp_path / "edited.log")


def test_a_log_opens_as_inductor_s_graph_with_its_kernels():
    project = fusionviz.load_project(LOG)
    graph, kernels = project.graph, project.schedule.kernels
    assert [kernel.name for kernel in kernels] == KERNELS
    assert kernels[2].ops == ("view_1", "mul_2", "mul_3", "erf", "add_2", "mul_4")
    assert kernels[5].ops == ("convolution",) and "convolution" not in kernels[4].ops
    assert [each.name for each in graph.inputs] == ["x", "im"] and "s.mlp.2.weight" in graph.weight_names
    assert graph.macs == 2 * 64 * 32 * 64 + 2 * 8 * 8 * 8 * 27 + 2 * 6 * 10 * 10 * 10
    assert fusionviz.verify(graph, project.schedule).problems == []


def test_a_debug_folder_opens_like_the_log(tmp_path, run):
    (compilation,) = logged_compilations(LOG.read_bytes())
    (folder := tmp_path / "run_1/torchinductor/model__0_inference_0.0").mkdir(parents=True)
    (folder / "fx_graph_transformed.py").write_text(compilation.graph)
    assert "INDUCTOR_PROVENANCE=1" in run("info", tmp_path).err
    (folder / "inductor_provenance_tracking_node_mappings.json").write_text(compilation.kernels)
    assert fusionviz.load_project(tmp_path).schedule == fusionviz.load_project(LOG).schedule


def test_of_several_graphs_the_largest_is_opened(tmp_path):
    smaller = TEXT.replace("return (where, getitem_4, getitem_6)", "return (relu,)")
    graph = opened(tmp_path, smaller + TEXT).graph
    assert len(graph.outputs) == 3 and "it holds 2 graphs, and this is the largest" in graph.warnings


def test_a_log_that_is_too_long_is_refused_as_a_file_and_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("fusionviz.importers.aten.logs.MAX_LOG_BYTES", LOG.stat().st_size - 1)
    (tmp_path / "dedicated_log_torch_trace_1.log").write_bytes(LOG.read_bytes())
    for path in (LOG, tmp_path):
        with pytest.raises(FusionvizError, match="the limit for a log"):
            fusionviz.load(path)


def test_spaces_at_the_ends_of_lines_change_nothing(tmp_path):
    (tmp_path / LOG.name).write_text(TEXT.replace("\n", " \n"), "utf-8")
    assert fusionviz.load_project(tmp_path / LOG.name) == fusionviz.load_project(LOG)


def test_code_in_a_log_is_only_text(tmp_path):
    call = f"open({str(tmp_path / 'written')!r}, 'w').write(mul_3)"
    graph = opened(tmp_path, TEXT.replace("torch.ops.aten.erf.default(mul_3)", call)).graph
    assert graph.opaque_ops == ("erf",) and not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inductor_post_grad_graph", "something_else", "holds no graph that Inductor compiled"),
        ("node_mappings", "something_else", "run the model again with INDUCTOR_PROVENANCE=1"),
        (
            "f32[4, 16, 32]",
            "f32[s0, 16, 32]",
            r"dynamic shape \[s0, 16, 32\]; compile the model with dynamic=F",
        ),
        ("aten.erf.default(mul_3)", "aten.erf.default(mul_3", "its graph is damaged"),
        ("cppCodeToPost", "other", "not in the form that Inductor writes"),
    ],
)
def test_what_is_wrong_with_a_log_is_named(tmp_path, old, new, message):
    with pytest.raises(FusionvizError, match=f"edited.log: .*{message}"):
        opened(tmp_path, TEXT.replace(old, new))
