"""Timing through C: what is run, the fit to the probes' times, and a compiler that is missing or broken."""

import pytest
from onnx import parser, save

import fusionviz
from fusionviz import Hardware
from fusionviz.analysis.comparison import price_entry
from fusionviz.codegen.c.program import c_program
from fusionviz.cost.rules import cost_model
from fusionviz.execute.c_fit import c_probes, fitted_to_probes
from fusionviz.execute.compiled import CMemory, CompiledSchedule
from fusionviz.execute.compiler import find_compiler
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.generate import generate
from fusionviz.ir.hardware import OpCost
from tests.support.c_files import CC, needs_compiler, reference_values
from tests.support.graphs import WORKED

CHAIN = WORKED / "chain/graph.json"


def assert_what_is_timed_gives(expected, graph, fusers, values, source=None):
    model = cost_model(graph, graph.machine("generic-cpu"))
    entries = [price_entry(model, fusionviz.fuse(graph, each, hardware=model.hardware)) for each in fusers]
    programs = [c_program(each.flow, each.cost) for each in entries]
    memory = CMemory(graph, values, max(each.workspace_bytes for each in programs))
    for entry, program in list(zip(entries, programs, strict=True)) * 2:
        (output := memory.tensor(entry.flow.storage(graph.outputs[0]), program)).fill(0)
        seconds = CompiledSchedule(memory, program, find_compiler(), source).play()
        assert [each > 0 for each in seconds] == [not each.is_free for each in entry.cost.kernels]
        assert error_between(output.ravel(), expected.ravel()) < 1e-5


@needs_compiler
def test_what_is_timed_computes_the_right_result_though_layers_share_their_code():
    graph = generate("transformer", {"layers": 2, "hidden": 32, "heads": 2, "sequence": 24, "causal": True})
    values = reference_values(graph)
    given = {each.name: values[each.name] for each in (*graph.inputs, *graph.weights)}
    assert_what_is_timed_gives(values[graph.outputs[0]], graph, ["unfused", "greedy"], given)


@needs_compiler
def test_an_opaque_op_runs_between_compiled_kernels(tmp_path):
    text = "g (float[3, 4, 4] x) => (float[3] y) { a = Tanh(x) d = Det(a) y = Neg(d) }"
    save(parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), tmp_path / "m.onnx")
    graph = fusionviz.load(tmp_path / "m.onnx")
    source = graph.open_source()
    values = starting_values(graph, source, 0, [])
    assert graph.opaque_ops
    assert_what_is_timed_gives(source.runtime_outputs(values)["y"], graph, ["unfused"], values, source)


def test_the_fit_finds_the_figures_of_a_machine_that_follows_the_model():
    costs = {
        "exp": OpCost(flops=20),
        "matmul": OpCost(half_rate_rows=4, half_rate_columns=2, half_rate_depth=8),
        "conv2d": OpCost(parallel_efficiency=0.5, half_rate_rows=10, half_rate_columns=6, half_rate_depth=3),
    }
    machine = Hardware(2**19, 20, 1000, 32, 80, 40, (4, 16), overlap=0, op_costs=costs)
    probes = c_probes(2**19, None)
    times = {name: probe.latency(machine) for name, probe in probes.items()}
    fitted = fitted_to_probes(probes, times, 2**19, None, lanes=8)
    figures = fitted.slow_mem_bandwidth, fitted.kernel_launch_cost, fitted.matrix_rate, fitted.vector_rate
    assert figures == pytest.approx((20, 1000, 80, 40), rel=0.01)
    for kind, cost in costs.items():
        given = {name: value for name, value in vars(cost).items() if value}
        assert {name: getattr(fitted.op_costs[kind], name) for name in given} == pytest.approx(
            given, rel=0.01
        )


def test_without_a_compiler_the_message_says_what_to_install(run, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    for command in ("measure", CHAIN), ("calibrate", "-o", tmp_path / "machine.json"):
        result = run(*command)
        assert result.status == 2 and "install GCC or Clang" in result.err


@needs_compiler
def test_a_compiler_that_fails_is_quoted(run, monkeypatch):
    monkeypatch.setenv("CC", f"{CC} -include absent-header.h")
    result = run("measure", CHAIN, "--rounds", 1)
    assert result.status == 2 and "absent-header.h" in result.err and "name another in CC" in result.err
