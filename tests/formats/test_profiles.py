"""Opening torch.profiler's traces: written ones, whose answers are known, and real ones."""

import gzip
import json

import pytest

import fusionviz
from fusionviz.importers.document import Document
from fusionviz.importers.profile import trace_file
from fusionviz.ir.errors import FusionvizError
from tests.support import models
from tests.support.traces import H100, T, Trace, block

X = T((64, 32))


def opened(trace):
    return Document("profile.json", trace.content()).project()


def kinds(project):
    return [[project.graph.op[name].kind for name in kernel.ops] for kernel in project.schedule.kernels]


def microseconds(rows):
    return [round(each["measured_seconds"] * 1e6) for each in rows]


def projections(graph, scores, context):
    """The linear layers from which an attention's queries, keys and values come."""

    def source(name):
        return name if graph.op[name].kind == "matmul" else source(graph.op[name].inputs[0])

    return [source(name) for name in (*graph.op[scores].inputs, graph.op[context].inputs[1])]


class TestOneStep:
    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    def test_each_call_has_its_time_beside_its_price(self, run, tmp_path, pack):
        (path := tmp_path / "any.name").write_bytes(pack(block().content()))
        result = run("evaluate", path, "--json").json
        assert microseconds(result["kernels"]) == [40, 200, 35, 10, 40, 200, 35, 10, 760]
        assert microseconds([result]) == [1330]
        assert result["seconds"] == pytest.approx(sum(each["seconds"] for each in result["kernels"]))
        assert result["profile"]["idle_seconds"] == pytest.approx(100e-6)
        assert result["profile"]["span_seconds"] == pytest.approx(1430e-6)
        assert ["slow_because" in each for each in result["kernels"][:3]] == [False, True, False]
        assert "does not vectorise" in result["kernels"][1]["slow_because"]

    def test_it_has_the_modules_the_skips_and_the_device(self):
        project = opened(block())
        graph = project.graph
        assert (project.hardware.name, list(project.schedules)) == ("h100", ["as run"])
        assert graph.op["Block.1/add"].inputs == ("Block.0/add", "Block.1/Linear.1/linear")
        assert [each.shape for each in graph.inputs] == [(4096, 1024)]
        assert graph.weight_bytes == 4 * 2048 * 1024 * 2
        assert graph.macs == 4 * 4096 * 1024 * 2048
        assert all(kernel.stock for kernel in project.schedule.kernels)

    def test_of_several_steps_the_last_whole_one_is_opened(self):
        trace = Trace()
        for number, times in enumerate([[9, 9, 9], [5, 6], [7, 8], [3]]):
            with trace.step(number):
                for took in times:
                    trace.call("relu", X, took=took)
        profile = opened(trace).graph.profile
        assert (profile.step, [each.seconds for each in profile.kernels]) == ("ProfilerStep#2", [7e-6, 8e-6])

    def test_kernels_on_two_streams_overlap(self):
        trace = Trace()
        trace.call("relu", X, took=50)
        with trace.inside("comm::all_reduce", X):
            trace.launch("nccl", 20, idle=-40, stream=9)
        trace.call("relu", X, took=10, idle=25)
        profile = opened(trace).graph.profile
        assert (profile.seconds, profile.idle_seconds, profile.span_seconds) == pytest.approx(
            (80e-6, 5e-6, 65e-6)
        )

    @pytest.mark.parametrize(
        ("name", "memory", "preset"),
        [
            ("NVIDIA A100-SXM4-80GB", 85e9, "a100"),
            ("NVIDIA A100-PG509-200", 42e9, "a100-40gb"),
            ("NVIDIA GeForce RTX 4090", 25e9, "rtx-4090"),
            ("AMD Instinct MI300X VF", 205e9, "mi300x"),
            ("Tesla T4", 16e9, "generic-gpu"),
        ],
    )
    def test_the_device_is_the_one_that_it_names(self, name, memory, preset):
        project = opened(block(Trace(H100 | {"name": name, "totalGlobalMem": memory})))
        assert project.hardware.name == preset
        assert any(name in each for each in project.graph.warnings) == (preset == "generic-gpu")

    @pytest.mark.parametrize(
        ("kernel", "tf32"), [("sm90_xmma_gemm_f32f32_tf32f32", True), ("simt_sgemm", False)]
    )
    def test_the_kernels_names_tell_tf32(self, kernel, tf32):
        trace, square = Trace(), T((64, 64), kind="float")
        trace.call("mm", square, square, took=5, kernel=kernel)
        assert opened(trace).hardware.tf32 is tf32


class TestTranslation:
    def test_a_copy_of_a_transposed_view_is_a_kernel_that_moves_its_bytes(self):
        trace, turned = Trace(), T((32, 64), (1, 32))
        trace.call("relu", X, took=2)
        with trace.inside("t", X):
            trace.call("as_strided", X, [32, 64], [1, 32], None)
        with trace.inside("clone", turned, 0):
            trace.call("empty", [32, 64], 15, 0, None, None, 0)
            trace.call("copy_", T((32, 64)), turned, False, took=3)
        project = opened(trace)
        assert kinds(project) == [["relu"], ["transpose", "cast"]]
        assert project.graph.readers["relu"] == ("transpose",)
        copy = fusionviz.evaluate(project.graph, project.schedule).kernels[1]
        assert (copy.bytes_loaded, copy.bytes_stored) == (4096, 4096)

    @pytest.mark.parametrize("is_channels_last", [False, True])
    def test_a_convolution_and_its_bias_are_two_kernels(self, is_channels_last):
        trace = Trace()
        x, y = (T((2, c, 8, 8), (64 * c, 1, 8 * c, c) if is_channels_last else None) for c in (4, 16))
        window = [1, 1], [1, 1], [1, 1], False, [0, 0], 1, False, False, True, True
        with trace.inside("_convolution", x, T((16, 4, 3, 3)), T((16,)), *window):
            with trace.inside("cudnn_convolution", x, T((16, 4, 3, 3))):
                trace.launch("nchwToNhwcKernel", 4)
                trace.launch("implicit_gemm", 6)
            trace.call("add_", y, T((1, 16, 1, 1)), 1, took=3)
        trace.call("relu", y, took=2)
        project = opened(trace)
        assert kinds(project) == [["conv2d"], ["add"], ["relu"]]
        assert [each.seconds for each in project.graph.profile.kernels] == [10e-6, 3e-6, 2e-6]
        convolution = project.graph.ops[0]
        assert (len(convolution.inputs), "channels_last" in convolution.attrs) == (2, is_channels_last)

    def test_a_freed_tensor_is_not_read_again(self):
        def with_memory(frees_second):
            trace = Trace()

            def memory(address, nbytes):
                details = {"Addr": address, "Bytes": nbytes}
                trace.events.append(
                    {"cat": "cpu_instant_event", "name": "[memory]", "ts": trace.now, "args": details}
                )
                trace.now += 1

            for address, name in enumerate(["relu", "tanh"]):
                with trace.inside(name, X):
                    memory(address, 4096)
                    trace.launch("kernel", 2)
            trace.call("sum", X, None, took=2)
            memory(int(frees_second), -4096)
            trace.call("amax", X, [0], False, took=2)
            return opened(trace).graph.op["amax"].inputs

        assert (with_memory(True), with_memory(False)) == (("relu",), ("tanh",))

    @pytest.mark.parametrize("is_copied", [False, True])
    def test_an_attention_takes_its_projections_in_the_order_of_their_making(self, is_copied):
        trace, x, heads = Trace(), T((2, 16, 32)), T((2, 4, 16, 8), (512, 8, 32, 1))
        trace.call("relu", x, took=2)
        for _ in "qkv":
            trace.call("linear", x, T((32, 32)), None, took=2)
            trace.call("view", x, [2, 16, 4, 8])
            with trace.inside("transpose", T((2, 16, 4, 8)), 1, 2):
                trace.call("as_strided", T((2, 16, 4, 8)), [*heads.shape], [*heads.strides], None)
        for _ in "qkv" * is_copied:
            with trace.inside("clone", heads, 0):
                trace.call("empty", [*heads.shape], 15, 0, None, None, 0)
                trace.call("copy_", T(heads.shape), heads, False, took=2)
        operands = [T(heads.shape) if is_copied else heads] * 3
        trace.call("_scaled_dot_product_flash_attention", *operands, 0.0, False, False, None, took=9)
        graph = opened(trace).graph
        assert projections(graph, "scores", "context") == ["linear", "linear_1", "linear_2"]
        assert not is_copied or graph.op["scores"].inputs == ("copy", "copy_1")

    def test_a_chain_of_writes_in_place_ends(self):
        trace = Trace()
        trace.call("relu", X, took=2)
        for _ in range(3):
            trace.call("mul_", X, 2, took=2)
            trace.call("add", X, X, 1, took=2)
        assert kinds(opened(trace)) == [["relu"], *[["mul"], ["add"]] * 3]

    @pytest.mark.parametrize(("strides", "kind"), [(None, "scatter"), ((1, 64), "opaque")])
    def test_a_write_at_indices_can_be_priced_through_any_view(self, strides, kind):
        trace = Trace()
        trace.call("index_copy_", T((64, 32), strides), 0, T((4,), kind="long int"), T((4, 32)), took=2)
        project = opened(trace)
        assert kinds(project)[-1][-1] == kind
        assert fusionviz.evaluate(project.graph, project.schedule).feasible

    def test_a_kernel_outside_any_call_keeps_its_time(self):
        trace = Trace()
        trace.call("relu", X, took=2)
        trace.launch("my_triton_kernel", 30, through="cuLaunchKernel")
        project = opened(trace)
        assert project.graph.opaque_ops == ("my_triton_kernel",)
        assert project.graph.profile.seconds == pytest.approx(32e-6)


class TestCommands:
    @pytest.fixture
    def path(self, tmp_path):
        return block().write(tmp_path)

    @pytest.mark.parametrize("fuser", ["unfused", "inductor", "search"])
    def test_a_custom_op_keeps_its_time_in_every_schedule(self, run, path, fuser):
        result = run("fuse", path, "--fuser", fuser, "--json").json
        assert result["kernels"][-1]["seconds"] == pytest.approx(760e-6)
        assert "unknown_work" not in result
        assert 760e3 < result.get("lower_bound", result["latency"]) <= result["latency"]

    def test_an_edit_gains_the_measured_times_less_the_new_price(self, run, path, tmp_path):
        project = fusionviz.load_project(path)
        first, second, *rest = project.schedule.kernels
        schedule = fusionviz.Schedule((fusionviz.Kernel(first.ops + second.ops), *rest))
        fusionviz.save(schedule, edited := tmp_path / "edited.json", graph=project.graph)
        result = run("evaluate", path, edited, "--json").json
        assert result["kernels"][0]["measured_seconds"] is None
        assert result["expected_seconds"] == pytest.approx(1330e-6 - 240e-6 + result["kernels"][0]["seconds"])

    @pytest.mark.parametrize("flags", [("--hardware", "a100"), ("--dtype", "float8")])
    def test_nothing_is_expected_of_another_device_or_type(self, run, path, flags):
        assert "expected_seconds" not in run("evaluate", path, *flags, "--json").json
        assert "only on h100" in run("evaluate", path, *flags).out

    def test_a_saved_project_keeps_the_profile(self, run, path, tmp_path):
        fusionviz.save(fusionviz.load_project(path), saved := tmp_path / "project.json")
        assert run("evaluate", saved, "--json").json == run("evaluate", path, "--json").json

    @pytest.mark.parametrize("kind", ["triton", "c", "onnx"])
    def test_no_code_is_made_from_inferred_edges(self, run, path, tmp_path, kind):
        result = run("export", path, "--format", kind, "-o", output := tmp_path / "code")
        assert (result.status, output.exists()) == (2, False)
        assert "Record an execution trace" in result.err

    def test_calibrating_brings_the_prices_to_the_times(self, run, tmp_path):
        trace = Trace()
        for rows in (2048, 4096, 8192, 16384) * 8:  # Each moves its bytes at 2 TB/s, and an H100 at about 3.
            trace.call("relu", T((rows, 16384)), took=rows * 16384 * 4 / 2e6)
        path, device = trace.write(tmp_path), tmp_path / "device.json"
        assert run("calibrate", "--from", path, "-o", device).status == 0
        before, after = (
            run("evaluate", path, *flags, "--json").json for flags in ((), ("--hardware", device))
        )
        assert before["seconds"] < 0.8 * before["measured_seconds"]
        assert after["seconds"] == pytest.approx(after["measured_seconds"], rel=0.1)
        assert after["expected_seconds"] == pytest.approx(after["measured_seconds"])


class TestBadInput:
    def refusal(self, content):
        with pytest.raises(FusionvizError) as error:
            Document("profile.json", content).project()
        return str(error.value)

    def test_no_shapes(self):
        trace = Trace()
        with trace.span("cpu_op", "aten::relu"):
            trace.launch("kernel", 3)
        assert "record_shapes=True" in self.refusal(trace.content())

    def test_a_replayed_graph(self):
        trace = block()
        trace.launch("gemm", 2000, through="cudaGraphLaunch")
        assert "replay of a CUDA graph" in self.refusal(trace.content())

    def test_no_calls(self):
        assert "ProfilerActivity.CPU" in self.refusal(Trace().content())

    def test_a_file_that_was_cut_short(self):
        content = block().content()
        assert "ends too early" in self.refusal(content[:-40])
        assert "damaged or cut short" in self.refusal(gzip.compress(content)[:-40])

    def test_no_more_than_the_limit_is_unpacked(self, monkeypatch):
        monkeypatch.setattr(trace_file, "MAX_JSON_BYTES", 1_000_000)
        # The damage at its end would be reported if the whole were unpacked.
        assert "over 1 MB" in self.refusal(gzip.compress(b" " * 20_000_000)[:-20])

    @pytest.mark.parametrize("value", [None, "text", -1, 1e300, float("nan"), [[[]]], {}, [-5, 2**70]])
    def test_a_wrong_value_anywhere_is_refused_or_priced(self, value):
        outcomes = set()
        for category, key in [
            *(
                (category, key)
                for category in ("cpu_op", "kernel")
                for key in ("name", "ts", "dur", "args", "tid")
            ),
            *(("cpu_op", key) for key in ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")),
        ]:
            data = json.loads(block().content())
            event = next(each for each in data["traceEvents"] if each["cat"] == category)
            if key in event:
                event[key] = value
            else:
                event["args"][key][0] = value
            try:
                project = Document("profile.json", json.dumps(data).encode()).project()
            except FusionvizError:
                outcomes.add("refused")
            else:
                assert 0 < fusionviz.evaluate(project.graph, project.schedule).seconds < 1
                assert 0 <= project.graph.profile.idle_seconds <= project.graph.profile.span_seconds < 1e9
        assert "refused" in outcomes


def launched_in(path, step):
    """The microseconds of the GPU's work that was launched in a step, summed straight from the events."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    marks = [each for each in events if each.get("cat") == "user_annotation" and each["name"] == step]
    start, end = (marks[0]["ts"], marks[0]["ts"] + marks[0]["dur"]) if step else (0, 1e99)
    launches = (each for each in events if each.get("cat") in ("cuda_runtime", "cuda_driver"))
    numbers = {each["args"]["correlation"] for each in launches if start <= each["ts"] < end}
    work = (each for each in events if each.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"))
    return sum(each["dur"] for each in work if each["args"]["correlation"] in numbers)


@pytest.mark.parametrize(
    ("name", "device", "weights"),
    [
        ("h100-vit", "h100", 86.4e6),
        ("mi300x-qwen", "mi300x", 464e6),
        ("mi300x-resnet-training", "mi300x", None),
        ("mi300x-compiled", "mi300x", None),
        ("mi300x-sglang-prefill", "mi300x", None),
        ("b200-vllm-gpt-oss", "b200", None),
        ("a100-training", "a100-40gb", None),
    ],
)
def test_a_real_models_profile_keeps_all_its_time(name, device, weights):
    """The numbers of weights are the published ones of ViT-B/16 and Qwen 1.5 0.5B."""
    project = fusionviz.load_project(path := models.trace(name))
    profile = project.graph.profile
    assert project.hardware.name == device
    assert profile.seconds * 1e6 == pytest.approx(launched_in(path, profile.step), rel=1e-4)
    assert fusionviz.evaluate(project.graph, project.schedule).feasible
    assert weights is None or project.graph.weight_bytes / 2 == pytest.approx(weights, rel=0.005)


@pytest.mark.parametrize(
    ("name", "advice"), [("a100-alexnet-no-shapes", "record_shapes"), ("mi300x-sglang-decode", "CUDA graph")]
)
def test_a_real_models_profile_without_ops_says_how_to_record_one(run, name, advice):
    result = run("evaluate", models.trace(name))
    assert result.status == 2 and advice in result.err


@pytest.mark.parametrize(
    ("name", "scores", "context"),
    [("h100-qwen", "scores", "context"), ("h100-vit", "scores", "context"), ("h100-owlv2", "bmm", "bmm_1")],
)
def test_a_real_models_attentions_have_queries_keys_and_values_in_their_places(name, scores, context):
    graph = fusionviz.load(models.trace(name))
    scopes = [op.scope for op in graph.ops if op.name.endswith(f"Attention/{scores}")]
    assert len(scopes) >= 12
    for scope in scopes:
        found = projections(graph, f"{scope}/{scores}", f"{scope}/{context}")
        assert found == [f"{scope}/Linear.{number}/linear" for number in range(3)]
