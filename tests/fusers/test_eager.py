"""The `eager` fuser, its stock kernels, and its part as the baseline."""

import gzip
import json
from collections import Counter
from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule, edits
from fusionviz.cost.rules import cost_model
from fusionviz.formats.project_file import project_data, read_project
from fusionviz.generate import generate
from fusionviz.importers.document import Document
from fusionviz.ir.presets import preset
from fusionviz.project.project import Project
from fusionviz.tasks.loader import Opening
from fusionviz.workspace.links import link_text, read_link
from tests.support import models
from tests.support.graphs import graph_of, worked
from tests.support.tabs import Visitor, server

H100 = preset("h100")


def launches(graph, fuser="eager"):
    """The kinds of each kernel's ops, without views unless those are all that it has."""
    found = []
    for kernel in fusionviz.fuse(graph, fuser, hardware=H100).kernels:
        ops = [op for op in map(graph.op.get, kernel.ops) if not op.is_free_reshape]
        found += [" ".join(op.kind for op in ops if not op.is_strided_view) or "copy"] if ops else []
    return found


def from_pytorch(*ops, **tensors):
    return replace(graph_of(tensors, *ops, dtype="float16"), from_pytorch=True)


def calls_in(trace):
    """The ATen calls that launched something, read from the trace without the importer."""
    events = json.loads(gzip.decompress(models.trace(trace).read_bytes()))["traceEvents"]
    launching = {each["args"].get("External id") for each in events if each.get("cat") == "kernel"}
    calls = (
        each for each in events if each.get("cat") == "cpu_op" and each["args"]["External id"] in launching
    )
    return [each["name"].removeprefix("aten::") for each in sorted(calls, key=lambda each: each["ts"])]


def test_a_profile_of_a_vision_transformer_gets_its_own_launches_again():
    names = {
        "addmm": "matmul",
        "native_layer_norm": "layernorm",
        "cat": "concat",
        "cudnn_convolution": "conv2d",
    }
    names |= {"_flash_attention_forward": "matmul softmax matmul", "add_": "add"}
    graph = Document(str(models.trace("h100-vit"))).project().graph
    assert launches(graph) == [names.get(call, call) for call in calls_in("h100-vit")]


def test_a_config_s_layer_has_the_launches_of_qwen_s_profile_but_for_norms_and_copies():
    """Each of its norms is eight calls, and that `transformers` made four tensors contiguous."""
    calls = calls_in("h100-qwen")
    first, second, *_ = (at for at, call in enumerate(calls) if call == "silu")
    layer = Counter(calls[first:second])
    layer.subtract(2 * ["copy_", "pow", "mean", "add", "rsqrt", "mul", "copy_", "mul"] + 4 * ["copy_"])
    names = {"mm": "matmul", "addmm": "matmul", "cat": "concat"}
    names |= {"_flash_attention_forward": "matmul add softmax matmul"}
    expected = Counter(names.get(call, call) for call in layer.elements())
    expected += Counter(
        rmsnorm=2, concat=2
    )  # Its first step put keys and values in the cache without a copy.
    one, two = (
        Counter(launches(generate("language-model", {"layers": layers, "tokens": 8, "qkv_bias": True})))
        for layers in (1, 2)
    )
    assert two - one == expected


@pytest.mark.slow
def test_an_onnx_export_is_read_as_the_operators_that_it_was_exported_from():
    """MiniLM has six layers, each with six linear layers, an attention, a GELU and two layer norms."""
    found = Counter(launches(fusionviz.load(models.minilm(), dims=models.MINILM_DIMS)))
    assert found["matmul add"] == 36
    assert found["matmul div add softmax matmul"] == found["div erf add mul mul"] == 6
    assert found["reduce sub pow reduce add sqrt div mul add"] == 13
    assert "copy" not in found


def test_a_template_s_linear_layers_and_attention_are_whole():
    assert launches(generate("mlp")) == ["matmul add", "gelu", "matmul add"]
    assert launches(generate("attention")) == ["matmul mul softmax matmul"]


def test_an_attention_that_a_pytorch_program_spells_out_stays_apart():
    graph = from_pytorch("s matmul q q", "p softmax s", "c matmul p q", q=(64, 64))
    assert launches(graph) == ["matmul", "softmax", "matmul"]


def test_appending_to_a_cache_copies_all_of_it():
    graph = generate("language-model", {"layers": 1})
    cost = fusionviz.evaluate(graph, fusionviz.fuse(graph, "eager"))
    (append,) = (each for each in cost.kernels if "layers.0/self_attn/keys" in each.ops)
    assert append.bytes_stored == 2 * 2049 * 32 * 4


def test_a_saved_project_keeps_its_stock_kernels_and_gives_the_same_launches():
    graph = from_pytorch("s matmul q q", "p softmax s", "c matmul p q", q=(64, 64))
    schedule = Schedule([Kernel(("s",), stock=True), Kernel(("p",)), Kernel(("c",), stock="bare")])
    project = Project(graph, H100, {"mine": schedule})
    for again in (
        read_project(json.loads(json.dumps(project_data(project))), ""),
        read_link(link_text(project)),
    ):
        assert again.schedule == schedule
        assert launches(again.graph) == ["matmul", "softmax", "matmul"]


def test_a_file_with_another_word_for_stock_is_refused():
    data = project_data(Project(worked("matmul"), H100, {"mine": Schedule([Kernel(("h", "s", "y"))])}))
    data["schedules"]["mine"]["kernels"][0]["stock"] = "cublas"
    with pytest.raises(fusionviz.FusionvizError, match="true, false, 'bare' or 'channels-last'"):
        read_project(data, "")


class TestEdits:
    graph = from_pytorch("a exp x", "b relu a", "m matmul b x", x=(512, 512))
    model = cost_model(graph, H100)
    eager = Schedule([Kernel((name,), stock=True) for name in "abm"])

    def stock(self, schedule):
        return [kernel.stock for kernel in schedule.kernels]

    def test_a_kernel_with_other_ops_is_the_user_s_own(self):
        grouped = edits.group(self.model, self.eager, [0, 1])
        assert self.stock(grouped) == [False, True]
        assert self.stock(edits.ungroup(self.model, grouped, [0])) == [False, False, True]

    def test_so_is_one_with_another_tile_but_not_one_that_keeps_its_tile(self):
        priced = self.model.price(self.eager).kernels[2].choice
        for choice, stays in ((priced._replace(stock=False), True), (priced._replace(tile=(16, 512)), False)):
            assert self.stock(edits.set_loops(self.model, self.eager, [2], choice)) == [True, True, stays]
        assert self.stock(edits.set_tile(self.model, self.eager, [0], 8, None)) == [False, True, True]

    def test_a_copy_to_a_repeat_keeps_it(self):
        model = cost_model(from_pytorch("a exp x", "b exp a", x=(512, 512)), H100)
        start = Schedule([Kernel(("a",), stock=True), Kernel(("b",))])
        assert self.stock(edits.copy_to_repeats(model, start, ["a"], [{"a": "b"}]).schedule) == [True, True]

    def test_other_sizes_keep_it(self):
        schedule = fusionviz.fuse(generate("mlp"), "eager", hardware=H100)
        resized = edits.at_other_sizes(cost_model(generate("mlp", {"batch": 4096}), H100), schedule)
        assert self.stock(resized) == [True] * 3

    def test_a_search_of_the_other_kernels_keeps_it(self):
        start = edits.set_locked(self.eager, [2], True)
        found = fusionviz.fuse(self.graph, "search", hardware=H100, start=start, iterations=100)
        assert [(kernel.ops, kernel.stock) for kernel in found.kernels] == [
            (("a", "b"), False),
            (("m",), True),
        ]


def convolutions(*weights, group=1):
    ops = [(f"c{at} conv2d x w{at}", {"group": group}) for at in range(len(weights))]
    image = (8, weights[0][1] * group, *[32] * (len(weights[0]) - 2))
    return from_pytorch(*ops, "y relu c0", x=image, **{f"w{at}": each for at, each in enumerate(weights)})


@pytest.mark.parametrize(
    ("graph", "stock"),
    [
        (convolutions((128, 64, 3, 3)), "channels-last"),
        (convolutions((128, 4, 3, 3), group=32), "bare"),
        (convolutions((128, 64, 3, 3, 3)), "bare"),
        (from_pytorch("c matmul x x", "y relu c", x=(64, 64)), True),
    ],
)
def test_inductor_s_library_calls_are_stock_and_its_triton_kernels_are_not(graph, stock):
    assert [each.stock for each in fusionviz.fuse(graph, "inductor", hardware=H100).kernels] == [stock, False]


def test_inductor_finishes_a_split_reduction_before_it_uses_the_result():
    ops = ("m reduce x", {"axes": [0, 2], "mode": "mean"}), "y sub x m"
    assert launches(from_pytorch(*ops, x=(64, 32, 4096)), "inductor") == ["reduce", "sub"]
    assert launches(from_pytorch(*ops, x=(4, 4096, 64)), "inductor") == ["reduce sub"]


def test_inductor_too_copies_the_heads_that_a_batched_matmul_cannot_read():
    graph = from_pytorch(("t transpose x", {"perm": [0, 2, 1, 3]}), "y matmul t t", x=(2, 64, 4, 64))
    assert launches(graph, "inductor") == launches(graph) == ["copy", "matmul"]


@pytest.mark.parametrize(("template", "baseline"), [("language-model", "eager"), ("mlp", "unfused")])
def test_a_comparison_measures_speed_ups_against_the_baseline(template, baseline, run, tmp_path):
    fusionviz.save(
        generate(template, {"layers": 1, "hidden": 16, "ffn": 16}), path := tmp_path / "graph.json"
    )
    header, _, *rows = run("compare", path, "--time-limit", "0").out.splitlines()
    assert ("speed-up over eager" in header) == (baseline == "eager")
    assert " 1.00× " in next(row for row in rows if row.split()[0] == baseline)
    if baseline == "eager":
        assert [row.split()[0] for row in rows[:2]] == ["eager", "inductor"]


def test_the_page_names_the_baseline_before_any_fuser_has_run(tmp_path):
    fusionviz.save(generate("language-model", {"layers": 1}), path := tmp_path / "graph.json")
    visitor = Visitor(server(tmp_path / "data", Opening(str(path))))
    assert "slower than eager, with nothing fused yet" in visitor.text("totals")


def test_an_eager_schedule_computes_what_the_graph_does():
    graph = generate("language-model", {"layers": 1, "tokens": 4, "context": 8, "hidden": 32, "ffn": 32})
    assert fusionviz.verify(graph, fusionviz.fuse(graph, "eager")).ok
