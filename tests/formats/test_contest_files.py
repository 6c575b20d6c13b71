import json

import pytest

import fusionviz
from fusionviz import Project, edits
from fusionviz.cost.rules import cost_model
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.contest import contest_graph, problem_of, random_problem, walk_solution, write_json

PROBLEM = problem_of(
    [(256, 128), (128, 256)], ("M", 500, 0, 1), ("P", 100, 2), ("P", 100, 2, 3), capacity=120_000
)
SOLUTION = {
    "subgraphs": [[0], [1, 2]],
    "granularities": [[128, 128, 128], [128, 64, 1]],
    "tensors_to_retain": [[2], []],
    "traversal_orders": [[0, 1, 3, 2], None],
    "subgraph_latencies": [0, 0],
}


def test_a_solution_is_priced_whatever_it_claims(run, tmp_path):
    result = run(
        "evaluate", write_json(tmp_path, "p", PROBLEM), write_json(tmp_path, "s", SOLUTION), "--json"
    )
    # The snake loads five slices of 128 × 128; the second subgraph only writes its result.
    assert [kernel["latency"] for kernel in result.json["kernels"]] == pytest.approx([8192, 6553.6])
    assert (result.status, result.json["kernels"][1]["tile"]) == (0, [64, 128])


@pytest.mark.parametrize("seed", range(20))
def test_a_written_solution_costs_what_it_claims_when_walked_step_by_step(run, tmp_path, seed):
    problem, out = random_problem(seed, 10), tmp_path / "out.json"
    path = write_json(tmp_path, "p", problem)
    result = run("fuse", path, "--fuser", "search", "--option", "iterations=1500", "-o", out, "--json")
    solution = json.loads(out.read_text())
    walked = walk_solution(problem, solution)
    assert solution["subgraph_latencies"] == pytest.approx([each[0] for each in walked])
    assert max(each[3] for each in walked) <= problem["fast_memory_capacity"]
    assert run("evaluate", path, out, "--json").json["latency"] == pytest.approx(result.json["latency"])


def test_a_project_keeps_the_rules_the_ids_and_the_orders(tmp_path):
    graph = fusionviz.load(write_json(tmp_path, "p", PROBLEM | {"outputs": [[2], [3], [4]]}))
    schedule = fusionviz.load_schedule(write_json(tmp_path, "s", SOLUTION), graph)
    fusionviz.save(project := Project(graph, graph.hardware, {"s": schedule}), tmp_path / "project.json")
    again = fusionviz.load_project(tmp_path / "project.json")
    assert again == project
    fusionviz.save(again.schedule, tmp_path / "again.json", graph=again.graph)
    assert json.loads((tmp_path / "again.json").read_text()) | {"subgraph_latencies": [0, 0]} == SOLUTION


@pytest.mark.parametrize("form", ["json", "csv", "dot", "svg"])
def test_every_export_takes_a_problem(run, tmp_path, form):
    files = write_json(tmp_path, "p", PROBLEM), write_json(tmp_path, "s", SOLUTION)
    assert run("export", *files, "--format", form, "-o", tmp_path / "out").status == 0
    assert {"json": "subgraphs", "csv": "K2"}.get(form, "MLSys 2026") in (tmp_path / "out").read_text()


@pytest.mark.parametrize(
    ("problem", "solution", "message"),
    [
        ({"heights": [1]}, {}, "heights: it has 1 entries, but widths has 5"),
        ({"inputs": [[0, 9], [2], [2, 3]]}, {}, "inputs[0]: there is no tensor 9"),
        ({"outputs": [[2], [3, 4], [4]]}, {}, "outputs[1]: an op has one output, not 2"),
        ({"outputs": [[2], [2], [4]]}, {}, "op 0 produces tensor 2 too"),
        ({"op_types": ["MatMul", "Pointwize", "Pointwise"]}, {}, "did you mean 'Pointwise'"),
        ({"heights": [256, 128, 256, 256, 8]}, {}, "tensor 4 is 8 high"),
        (
            {"heights": [256, 1, 256, 256, 256], "inputs": [[1], [2], [1, 3]], "op_types": ["Pointwise"] * 3},
            {},
            "high",
        ),
        ({"inputs": [[0, 1], [4], [2, 3]]}, {}, "cycle"),
        ({"slow_memory_bandwidth": 0}, {}, "slow_memory_bandwidth: should be greater than 0"),
        ({}, {"subgraphs": [[0], [1, 7]]}, "subgraphs[1]: the problem's graph has no op 7"),
        ({}, {"granularities": [[1, 1, 1]]}, "granularities: it has 1 entries, but subgraphs has 2"),
        ({}, {"tensors_to_retain": [[0], []]}, "the contest retains only results"),
        ({}, {"traversal_orders": [[], None]}, "each tile from 0 to 3 once"),
    ],
)
def test_bad_files_are_refused_with_the_place(run, tmp_path, problem, solution, message):
    result = run(
        "evaluate",
        write_json(tmp_path, "p", PROBLEM | problem),
        write_json(tmp_path, "s", SOLUTION | solution),
    )
    assert result.status == 2
    assert message in result.err


def test_a_problem_refuses_a_machine_that_its_rules_cannot_describe(run, tmp_path):
    result = run("evaluate", write_json(tmp_path, "p", PROBLEM), "--hardware", "generic-gpu")
    assert (result.status, "no launch cost" in result.err) == (2, True)


def test_edits_keep_to_the_contests_rules():
    graph = contest_graph([(256, 128), (128, 256)], ("M", 500, 0, 1), ("P", 100, 2), ("P", 100, 2, 3))
    model, unfused = cost_model(graph, graph.hardware), one_op_per_kernel(graph)
    with pytest.raises(edits.RefusedError, match="ephemeral in K1"):
        edits.group(model, unfused, [0, 1])
    with pytest.raises(edits.RefusedError, match="K3 needs '0' too"):
        edits.retain(model, unfused, 0, ["0"])
    retained = edits.retain(model, edits.group(model, unfused, [1, 2]), 0, ["0"])
    assert model.price(retained).bytes_moved < model.price(unfused).bytes_moved
    # With its readers apart again the tensor must be written, so it is no longer retained.
    assert edits.ungroup(model, retained, [1]) == unfused
