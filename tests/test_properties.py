"""What holds on every random graph."""

from hypothesis import given, settings
from hypothesis import strategies as st

import fusionviz
from fusionviz import FusionvizError, Project
from fusionviz.cost.model import TileModel
from fusionviz.workspace.editing import Selection, edit_schedule
from fusionviz.workspace.workspace import Workspace
from tests.support.graphs import assert_runs
from tests.support.random_graphs import random_graph, random_hardware, random_schedule

seeds = st.integers(0, 10**9)
thorough = settings(max_examples=150, deadline=None, derandomize=True)
COMMANDS = ["group"] * 3 + ["ungroup", "split", "earlier", "later", "copy", "retain", "route", "tile"]


def random_project(seed):
    graph, hardware = random_graph(seed), random_hardware(seed)
    return Project(graph, hardware, {"a": random_schedule(graph, hardware, seed)})


@thorough
@given(seeds, st.randoms(use_true_random=False))
def test_edits_keep_a_schedule_valid_and_undo_restores_it(seed, rng):
    workspace = Workspace(random_project(seed))
    graph, history = workspace.project.graph, [workspace.project]
    for _ in range(12):
        command, ops = rng.choice(COMMANDS), tuple(rng.sample(list(graph.op), rng.randint(1, 2)))
        selection = (
            Selection(ops[:1], tensor=rng.choice(graph.op[ops[0]].inputs))
            if command == "route"
            else Selection(ops)
        )
        options = {"way": rng.choice(["spill", "retain", "recompute"]), "tile": rng.choice([None, 2, (1, 2)])}
        try:
            edit_schedule(workspace, command, selection, options | {"between": rng.random() < 0.5})
        except FusionvizError:
            assert workspace.project == history[-1]
        assert_runs(graph, workspace.project.hardware, workspace.project.schedule)
        if workspace.project != history[-1]:
            history.append(workspace.project)
    for project in reversed(history[:-1]):
        workspace.undo()
        assert workspace.project == project
    for project in history[1:]:
        workspace.redo()
        assert workspace.project == project


@thorough
@given(seeds)
def test_saving_and_loading_is_the_identity(tmp_path_factory, seed):
    project, path = random_project(seed), tmp_path_factory.getbasetemp() / "saved.json"
    fusionviz.save(project, path)
    assert fusionviz.load_project(path) == project
    fusionviz.save(project.graph, path)
    assert fusionviz.load(path) == project.graph
    fusionviz.save(project.schedule, path, graph=project.graph)
    assert fusionviz.load_schedule(path, project.graph) == project.schedule


@settings(thorough, max_examples=400)
@given(seeds)
def test_no_schedule_moves_or_computes_less_than_its_outputs_need(seed):
    project = random_project(seed)
    graph = project.graph
    cost = TileModel(graph, project.hardware).price(project.schedule)

    def origin(name):
        while name in graph.op and graph.op[name].kind == "reshape":
            name = graph.op[name].inputs[0]
        return name

    # What reaches an output through ops that skip nothing is needed whole.
    computed = {origin(name) for name in graph.outputs} & set(graph.op)
    needed = set(computed)
    for op in reversed(graph.ops):
        skips = op.kind in ("slice", "gather") or max(op.attrs.get("strides", [1])) > 1
        if op.name in needed:
            needed.update(op.inputs[1:] if skips else op.inputs)
    assert sum(kernel.bytes_stored for kernel in cost.kernels) >= sum(
        graph.tensor[name].nbytes for name in computed
    )
    loaded = sum(kernel.bytes_loaded for kernel in cost.kernels)
    assert loaded >= sum(graph.tensor[name].nbytes for name in needed - set(graph.op))
    done = sum(use.passes * use.work for kernel in cost.kernels for use in kernel.tensors.values())
    assert done >= sum(graph.op[name].work for name in needed & set(graph.op)) * (1 - 1e-9)
