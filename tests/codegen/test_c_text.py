"""The exported C as text: names, comments, warnings and refusals."""

import re
import subprocess
from dataclasses import replace
from itertools import pairwise

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.codegen.c import c_kernel
from fusionviz.cost.rules import cost_model
from fusionviz.generate import generate
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Tensor
from tests.support.c_files import (
    CC,
    STRICT,
    build,
    call,
    exported_c,
    header_flags,
    needs_compiler,
    one_kernel_each,
)
from tests.support.graphs import NODE_LIST, ROOT, UNIT, WORKED, graph_of, worked

HOSTILE = [
    *("int", "y1", "NAN", "INT64_MAX", "linux", "exp_f32", "fast", "scratch", "memory", "tensors", "d0"),
    *("kernel_1", "graph_run", "t_int", "int_tile", "_tile", "9", "_", "ü", "名前", "\u202e", "a\x00b"),
    *(
        "*/ injected /*",
        "/*/ injected",
        "a\ninjected",
        "a\rinjected",
        "*\\\n/ injected",
        "end\\",
        "??/",
        "??)",
    ),
    *('"; injected; "', "#include <injected>", "a " * 48 + "*\\ / injected", "\ud800"),
]


def kernel_listing(graph, *kernels, hardware=UNIT):
    model, schedule = cost_model(graph, hardware), Schedule(kernels)
    return c_kernel(model.dataflow(schedule), model.price(schedule), 0)


@needs_compiler
@pytest.mark.parametrize("is_fused", [False, True])
def test_no_name_becomes_code(tmp_path, is_fused):
    specs = [OpSpec(name, "add", [source, "const"]) for source, name in pairwise(HOSTILE)]
    weights = [Tensor("const", (3,), values=(1, 2, 3))]
    graph = build_graph("*/ injected \\", [Tensor("int", (3,))], weights, specs, HOSTILE[1::2])
    schedule = Schedule([Kernel(tuple(graph.op), 2)]) if is_fused else one_kernel_each(graph, 2)
    text = exported_c(graph, schedule, UNIT, "??/\n*/ injected").text
    assert text.replace("\n", "").isprintable()
    found = call(build(text, tmp_path, ["-std=gnu11", "-trigraphs"]), text, {"int": [0, 0, 10]})
    assert [each.tolist() for each in found.values()] == [[n, 2 * n, 10 + 3 * n] for n in range(1, 34, 2)]
    code = subprocess.run([CC, "-E", "-trigraphs", "-"], input=text.encode(), capture_output=True, check=True)
    assert b"graph_run" in code.stdout and not re.search(rb"\binjected\b", code.stdout)


@needs_compiler
def test_an_opaque_op_is_a_function_for_the_user_to_define(tmp_path):
    kind = "*/ flip"
    graph = build_graph("g", [Tensor("x", (2,))], [], [OpSpec("f", kind, ["x"]), OpSpec("y", "neg", ["f"])])
    code = exported_c(graph, one_kernel_each(graph, 2), UNIT)
    assert code.warnings == ["the C code only declares a function for the opaque 'f', which you must define"]
    text = code.text + "void kernel_1(const float *x, float *y) { y[0] = x[1]; y[1] = x[0]; }\n"
    assert call(build(text, tmp_path), text, {"x": [1, 2]})["y"].tolist() == [-2, -1]


def test_what_has_no_arithmetic_is_refused_by_name(run, tmp_path):
    graph = graph_of({"x": (4,)}, "a relu x", "y pointwise a")
    with pytest.raises(FusionvizError, match=r"K2: op 'y' \(pointwise\) cannot be written as C"):
        exported_c(graph, one_kernel_each(graph, 2), UNIT)
    graph = graph_of({"x": (4,)}, ("y leakyrelu x", {"alpha": "1); injected("}))
    with pytest.raises(FusionvizError, match="'alpha' must be a number"):
        exported_c(graph, one_kernel_each(graph, 2), UNIT)
    files = NODE_LIST / "long-skip.json", NODE_LIST / "long-skip.actions.json"
    result = run("export", *files, "--format", "c", "-o", tmp_path / "out.c")
    assert result.status and "a node list declares the result" in result.err and not list(tmp_path.iterdir())


def test_each_difference_from_the_schedule_is_a_warning_and_a_comment(run, tmp_path):
    files = WORKED / "skip/graph.json", WORKED / "skip/retain.schedule.json"
    flags = "--hardware", "a100", "--dtype", "float16"
    result = run("export", *files, "--format", "c", "-o", tmp_path / "out.c", *flags)
    header = (tmp_path / "out.c").read_text(encoding="utf-8").partition("*/")[0]
    for difference in "tensors of float16 as float32", "runs on one thread", "leaves the retention of 'a'":
        assert difference in result.err and difference in header
    graph = worked("skip")
    assert not exported_c(graph, fusionviz.fuse(graph, "unfused")).warnings


def test_each_line_knows_its_op_and_registers_are_variables():
    lines = kernel_listing(worked("matmul"), Kernel(("h", "s", "y"), 128)).lines

    def code_of(name):
        return " ".join(line.text for line in lines if line.tensor == name)

    assert "matmul_add(" in code_of("h") and "copy_rows(fast->w_tile" in code_of("w")
    assert "float v_s = " in code_of("s") and "max_f32(v_s, 0.0f)" in code_of("y")


def test_a_mask_shortens_the_loop_over_keys():
    graph = generate("attention", {"sequence": 256, "heads": 1, "causal": True})
    kernel = Kernel(tuple(graph.op), (1, 64, 64), 64)
    text = kernel_listing(graph, kernel, hardware=replace(UNIT, gpu_rules=True)).text
    assert "for (int64_t k0 = 0; k0 < i1 + 1; k0++)" in text


@needs_compiler
def test_the_compiler_vectorises_the_inner_loops(tmp_path):
    kinds = "exp", "log", "tanh", "gelu", "silu", "sqrt", "relu", "leakyrelu", "softmax", "layernorm"
    graph = graph_of({"x": (16, 1000)}, *(f"{kind} {kind} x" for kind in kinds), dtype="float32")
    text = exported_c(graph, one_kernel_each(graph, 1000), UNIT).text
    (tmp_path / "k.c").write_text(text, encoding="utf-8")
    is_clang = "clang" in subprocess.run([CC, "--version"], capture_output=True, text=True).stdout
    report = "-Rpass=loop-vectorize" if is_clang else "-fopt-info-vec-optimized"
    command = [CC, *STRICT, *header_flags(text), report, "-c", "k.c"]
    remarks = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    vectorised = set(map(int, re.findall(r"k\.c:(\d+):.*(?:loop vectorized|vectorized loop)", remarks)))
    inner = {at for at, line in enumerate(text.splitlines(), 1) if "for (int64_t d1" in line}
    assert len(inner) >= len(kinds) and inner <= vectorised


@needs_compiler
def test_the_manuals_kernel_is_what_is_written_and_its_program_runs(tmp_path):
    program, kernel = re.findall("```c\n(.*?)```", (ROOT / "docs/exports.md").read_text("utf-8"), re.DOTALL)
    graph = worked("matmul")
    text = exported_c(graph, fusionviz.load_schedule(WORKED / "matmul/tile-128.schedule.json", graph)).text
    assert kernel in text
    (tmp_path / "model.c").write_text(text, encoding="utf-8")
    (tmp_path / "main.c").write_text(program, encoding="utf-8")
    subprocess.run(
        [CC, *STRICT, *header_flags(text), "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True
    )
    assert subprocess.run([tmp_path / "main"], capture_output=True, text=True).stdout == "7\n"
