"""ONNX as exporters write it. Each model is small, and its MACs are worked out by hand."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fusionviz
from fusionviz import FusionvizError
from fusionviz.importers.onnx.runtime import optimized
from tests.support.models import MINILM_DIMS, RESNET, kokoro, minilm


def parse(text, opset=18):
    imports = f'["": {opset}, "my": 1, "com.microsoft": 1]'
    return onnx.parser.parse_model(f"<ir_version: 9, opset_import: {imports}> {text}")


@pytest.fixture
def load(tmp_path):
    def load(model, opset=18, **sizes):
        (tmp_path / "m.onnx").write_bytes(
            (parse(model, opset) if isinstance(model, str) else model).SerializeToString()
        )
        graph = fusionviz.load(tmp_path / "m.onnx", **sizes)
        assert fusionviz.evaluate(graph, fusionviz.fuse(graph)).feasible
        return graph

    return load


IMAGE, SCALES = "float[1, 4, 9, 6] a", "<float s = {0.5}, uint8 z = {3}>"
CASES = {
    "unequal sides": (f"{IMAGE}, float[8, 4, 3, 2] b", "y = Conv(a, b)", 8 * 7 * 5 * 24),
    "no bias": (f"{IMAGE}, float[8, 4, 1, 1] b", 'y = Conv(a, b, "")', 8 * 54 * 4),
    "depthwise": (
        f"{IMAGE}, float[4, 1, 3, 3] b",
        "y = Conv<group = 4, pads = [1, 1, 1, 1]>(a, b)",
        4 * 54 * 9,
    ),
    "dilated": (f"{IMAGE}, float[2, 4, 3, 3] b", "y = Conv<dilations = [3, 2]>(a, b)", 2 * 3 * 2 * 36),
    "same lower": (
        f"{IMAGE}, float[2, 4, 2, 2] b",
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(a, b)',
        2 * 5 * 3 * 16,
    ),
    "valid": (f"{IMAGE}, float[2, 4, 2, 2] b", 'y = Conv<auto_pad = "VALID">(a, b)', 2 * 8 * 5 * 16),
    "transposed": (
        f"{IMAGE}, float[4, 3, 2, 2] b",
        "y = ConvTranspose<strides = [2, 2]>(a, b)",
        4 * 54 * 3 * 4,
    ),
    "pool, no pads": (
        f"{IMAGE}, float[2, 4, 1, 1] b",
        "p = MaxPool<kernel_shape = [2, 2]>(a) y = Conv(p, b)",
        2 * 8 * 5 * 4,
    ),
    "pool's indices": (IMAGE, "p, y = MaxPool<kernel_shape = [2, 2]>(a)", 0),
    "rank 1": ("float[5] a, float[5] b", "y = MatMul(a, b)", 5),
    "rank 3 by 1": ("float[2, 3, 5] a, float[5] b", "y = MatMul(a, b)", 30),
    "rank 4": ("float[2, 1, 3, 5] a, float[7, 5, 4] b", "y = MatMul(a, b)", 14 * 3 * 5 * 4),
    "einsum": (
        "float[2, 3, 5] a, float[2, 4, 5] b",
        'y = Einsum<equation = "bik,bjk->bij">(a, b)',
        2 * 3 * 4 * 5,
    ),
    "einsum, implicit": (
        "float[2, 3, 5] a, float[5, 4] b",
        'y = Einsum<equation = "...k,kj">(a, b)',
        2 * 3 * 4 * 5,
    ),
    "recurrent": (
        "float[5, 2, 3] a, float[1, 16, 3] w, float[1, 16, 4] r",
        "all, y = LSTM<hidden_size = 4>(a, w, r)",
        10 * 16 * 7,
    ),
    "several results": (
        "float[4, 6] a",
        "k = Constant<value = int64[1] {2}>() v, i = TopK(a, k) c = Cast<to = 1>(i) y = Add(v, c)",
        0,
    ),
    "omitted bound": ("float[4] a, float b", 'y = Clip(a, "", b)', 0),
    "scalars": ("float a, float b", "y = Mul(a, b)", 0),
    "empty": (
        "float[0, 3] a, float[2, 3] c, float[3, 4] b",
        "j = Concat<axis = 0>(a, c) y = MatMul(j, b)",
        24,
    ),
    "all empty": ("float[0, 3] a, float[3, 4] b", "y = MatMul(a, b)", 0),
    "quantised": (
        "float[2, 3] a, uint8[3, 4] b",
        "q = QuantizeLinear(a, s, z) y = QLinearMatMul(q, s, z, b, s, z, s, z)",
        24,
    ),
    "quantised window": (
        "uint8[1, 2, 4, 4] a, uint8[3, 2, 3, 3] b",
        "y = QLinearConv(a, s, z, b, s, z, s, z)",
        12 * 18,
    ),
    "integer": ("uint8[2, 3] a, uint8[3, 4] b", 'y = MatMulInteger(a, b, "", z)', 24),
    "fused product": (
        "float[3, 2] a, float[4, 3] b",
        "y = com.microsoft.FusedMatMul<transA = 1, transB = 1>(a, b)",
        24,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_has_its_macs_and_runs_as_in_onnx_runtime(load, case):
    operands, nodes, macs = CASES[case]
    model = parse(f"g ({operands}) => (y) {SCALES} {{ {nodes} }}")
    graph = load(model)
    assert (graph.macs, any("taken as" in each for each in graph.warnings)) == (macs, False)
    if case != "fused product":  # ONNX's reference lacks it.
        result = fusionviz.verify(graph)
        assert (result.problems, len(result.checks)) == ([], 2), result.notes


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ("2, 3, 7", "kernel_shape = [3], pads = [2, 1]"),
        ("2, 3, 5, 6", "kernel_shape = [3, 2], pads = [1, 0, 2, 1], storage_order = 1"),
        ("2, 3, 7, 6", "kernel_shape = [2, 3], strides = [2, 2], dilations = [2, 1], ceil_mode = 1"),
        ("1, 2, 7, 6", 'kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER"'),
        ("1, 2, 7, 6", 'kernel_shape = [2, 3], auto_pad = "SAME_UPPER"'),
        ("1, 2, 4, 5, 3", "kernel_shape = [2, 2, 2], strides = [1, 2, 1], storage_order = 1"),
    ],
)
def test_a_pools_indices_are_onnx_runtimes(load, shape, attributes):
    nodes = f"p, i = MaxPool<{attributes}>(a) c = Cast<to = 1>(i) y = Add(p, c)"
    result = fusionviz.verify(load(f"g (float[{shape}] a) => (y) {{ {nodes} }}"))
    assert (result.problems, len(result.checks)) == ([], 2), result.notes


def test_an_opaque_contraction_takes_its_time_at_the_matrix_rate(load):
    operands, nodes, macs = CASES["fused product"]
    hardware = fusionviz.Hardware(10**6, 10**6, 0, 8, matrix_rate=8)
    assert (
        fusionviz.evaluate(load(f"g ({operands}) => (y) {{ {nodes} }}"), hardware=hardware).latency
        == macs / 4
    )


@pytest.mark.parametrize(
    ("path", "dims", "macs"), [(minilm, MINILM_DIMS, 1_434_451_968), (lambda: RESNET, {}, 4_089_184_256)]
)
def test_a_model_keeps_its_macs_through_onnx_runtimes_fusions(load, path, dims, macs):
    model = optimized(path().read_bytes())
    del model.graph.value_info[:]
    assert any(node.domain == "com.microsoft" for node in model.graph.node)
    graph = load(model, dims=dims)
    assert (graph.macs, any("taken as" in each for each in graph.warnings)) == (macs, False)


@pytest.mark.parametrize("extent", ["?", "-1"])
def test_a_dimension_without_a_name_asks_for_the_shape(load, extent):
    model = parse("g (float[?, 3] x, float[3, 4] w) => (y) { y = MatMul(x, w) }")
    if extent == "-1":
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    with pytest.raises(FusionvizError, match=r"give --shape x=\?,3"):
        load(model)
    assert load(model, shapes={"x": [5, 3]}).macs == 60


def test_an_if_on_shapes_becomes_its_branch(load):
    branch = "then_branch = t () => (p) { p = MatMul(x, w) }"
    branch += ", else_branch = e () => (p) { p = Neg(x) }"
    graph = load(
        f"""g (float[2, 3] x, float[3, 5] w) => (y, z) <int64 six = {{6}}> {{
            n = Size(x) c = Equal(n, six) d = Not(c) y = If(c) <{branch}> z = If(d) <{branch}> }}"""
    )
    assert (graph.macs, graph.opaque_ops, graph.tensor["z"].shape) == (30, (), (2, 3))
    assert fusionviz.verify(graph).ok


def test_a_loop_is_opaque_and_says_that_its_body_is_not_counted(load):
    graph = load(
        """g (float[3, 3] x) => (float[3, 3] y) <int64 n = {1000000000000}> { y = Loop(n, "", x) <body =
            b (int64 i, bool c, float[3, 3] v) => (bool d, float[3, 3] u) {
                d = Identity(c) u = MatMul(v, x) }> }"""
    )
    assert (graph.macs, "its body are not counted" in graph.warnings[0]) == (0, True)


FUNCTION = '<domain: "my", opset_import: ["": 18, "my": 1]> {} (a) => (b) {{ {} }}'


def test_local_functions_are_inlined_unless_they_never_end(load):
    main = "g (float[3, 3] x) => (y) { h = my.f0(x) y = my.f0(h) }"
    assert load(main + FUNCTION.format("f0", "b = MatMul(a, a)")).macs == 54
    with pytest.raises(FusionvizError, match="call themselves"):
        load(main + FUNCTION.format("f0", "b = my.f0(a)"))
    doubling = (FUNCTION.format(f"f{at}", f"c = my.f{at + 1}(a) b = my.f{at + 1}(c)") for at in range(40))
    with pytest.raises(FusionvizError, match="nodes, more than the limit"):
        load(main + " ".join(doubling))


def test_nodes_without_names_or_with_one_name_and_initializers_among_the_inputs(load):
    model = parse("g (float[2, 3] x, float[3, 3] w) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = Relu(b) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((3, 3), np.float32), "w"))
    model.graph.node[0].name = model.graph.node[1].name = "same"
    graph = load(model)
    assert (list(graph.op), len(graph.inputs), graph.weight_bytes, graph.macs) == (
        ["same", "b", "y"],
        1,
        36,
        36,
    )


@pytest.mark.parametrize("opset", [1, 4, 6, 7, 9])
def test_an_old_opset(load, opset):
    nodes = "s = Slice<starts = [0], ends = [2], axes = [0]>(x) m = MatMul(s, w) r = Relu(m)"
    nodes += " u = Unsqueeze<axes = [0]>(r) y = MatMul(u, w)"
    assert load(f"g (float[4, 3] x, float[3, 3] w) => (y) {{ {nodes} }}", opset).macs == 36


def external(name, shape, location):
    tensor = TensorProto(
        name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    tensor.external_data.add(key="location", value=location)
    return tensor


def test_weights_over_two_gigabytes_are_priced_without_being_read(load):
    model = parse("g (float[1, 40000] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(external("w", [40_000, 40_000], "missing.bin"))
    assert (load(model).macs, load(model).weight_bytes) == (1_600_000_000, 6_400_000_000)


@pytest.mark.parametrize("way", ["up", "absolute", "link", "in a node"])
def test_external_data_outside_the_models_folder_is_never_read(tmp_path, monkeypatch, run, way):
    monkeypatch.chdir(tmp_path)
    (secret := tmp_path / "secret").write_bytes(b"SECRET.." * 2)
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(secret)
    tensor = external(
        "w", [4], {"up": "../secret", "absolute": str(secret), "link": "link"}.get(way, "secret")
    )
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    if way == "in a node":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    (path := folder / "m.onnx").write_bytes(model.SerializeToString())
    result = run("verify", path, "--json")
    assert (len(result.json["checks"]), "seeded" in result.err) == (1, True)
    run("fuse", path, "--fuser", "unfused", "-o", "s.json")
    assert run("export", path, "s.json", "--format", "onnx", "-o", "out.onnx").status == 0
    assert b"SECRET" not in (tmp_path / "out.onnx").read_bytes()


def test_a_huge_constant_is_not_made(load):
    text = """g (float[1] x) => (y) <int64[2] s = {{{0}, {0}}}> {{
        big = ConstantOfShape(s) total = ReduceSum<keepdims = 0>(big) y = Add(x, total) }}"""
    assert fusionviz.verify(load(text.format(10**6))).notes[0].endswith("seeded")
    with pytest.raises(FusionvizError, match=r"more than 2\^50 elements"):
        load(text.format(10**9).replace("Add(x, total)", "Add(x, big)"))


def test_all_the_shapes_to_pin_are_named_at_once(load):
    text = "g (float[4] x) => (y) { a = NonZero(x) c = Cast<to = 1>(a) b = NonZero(c) y = Neg(b) }"
    with pytest.raises(FusionvizError, match=r"give --shape a=1,\? --shape b=2,\?$"):
        load(text)


def test_kokoro_says_what_to_pin_and_then_loads():
    dims, frames = {"sequence_length": 20}, {"/encoder/Range_output_0": [64]}
    with pytest.raises(FusionvizError, match=r"give --shape /encoder/Range_output_0=\?$"):
        fusionviz.load(kokoro(), dims=dims)
    graph = fusionviz.load(kokoro(), dims=dims, shapes=frames)
    # 600 samples a frame and 20 of padding, in windows of 20 every 5. That follows, but may be pinned too.
    spectrum = {"/decoder/decoder/generator/STFT_output_0": [1, 64 * 600 // 5 + 1, 11, 2]}
    assert fusionviz.load(kokoro(), dims=dims, shapes=frames | spectrum) == graph
    assert fusionviz.evaluate(graph).feasible
