import pytest

import fusionviz
from fusionviz import Kernel, Project, Schedule
from fusionviz.analysis.extracting import extracted
from fusionviz.analysis.scopes import Scopes
from fusionviz.generate import generate
from fusionviz.render.explore.listings import find_ops
from fusionviz.render.graph.folding import fold_by_kernel, fold_by_scope
from fusionviz.workspace.commands import Selection, run_command
from fusionviz.workspace.workspace import Workspace
from tests.support.graphs import assert_runs, groups, worked
from tests.support.models import GPT2_DIMS, MINILM_DIMS, RESNET, gpt2, minilm
from tests.support.random_graphs import random_graph, random_hardware, random_schedule


def folded(graph, *opened):
    nodes = fold_by_scope(Scopes(graph), opened)
    assert sorted(name for node in nodes for name in node.ops) == sorted(graph.op)
    return [(node.title, node.repeats) for node in nodes if node.key is not None]


def test_like_layers_show_once_and_one_of_them_opens():
    graph = generate("transformer", {"layers": 12})
    assert folded(graph) == [("layer", 12)]
    assert folded(graph, "layer3") == [("layer", 3), ("attention", 1), ("mlp", 1), ("layer", 8)]


def test_real_models_fold_into_their_layers():
    assert folded(fusionviz.load(minilm(), dims=MINILM_DIMS)) == [("embeddings", 1), ("layer", 6)]
    assert 12 in dict(folded(fusionviz.load(gpt2(), dims=GPT2_DIMS))).values()
    # ResNet-50 names no scopes. Each of its four stages is one block that projects, then 2, 3, 5 and 2 alike;
    # the very last has the classifier behind it.
    assert [count for _, count in folded(fusionviz.load(RESNET)) if count > 1] == [2, 3, 5]


def test_a_kernel_folds_without_its_recomputed_copies():
    nodes = fold_by_kernel(worked("skip"), [("a", "h"), ("a", "n", "y")], ())
    assert [(node.ops, node.title) for node in nodes] == [
        (("a", "h"), "gelu + matmul"),
        (("n", "y"), "layernorm + add"),
    ]


def test_ops_are_found_by_name_kind_or_shape():
    graph = generate("transformer", {"layers": 2, "sequence": 100})
    assert find_ops(graph, "SOFTMAX") == ["layer0/attention/softmax", "layer1/attention/softmax"]
    assert (
        find_ops(graph, "layer1 matmul [100, 2048]")
        == find_ops(graph, "layer1/mlp/up matmul")
        == ["layer1/mlp/up"]
    )
    assert (len(find_ops(graph, "100x100")), find_ops(graph, "204"), find_ops(graph, " ")) == (6, [], [])


@pytest.mark.parametrize(
    "edits",
    [
        [("group", "mlp/up", "mlp/up_add"), ("tile", "mlp/up")],
        [("retain", "attention/norm")],
        [("copy", "attention/norm", "attention/key")],
        [("group", "mlp/up", "mlp/up_add", "mlp/activation"), ("split", "mlp/up_add"), ("lock", "mlp/up")],
        [("later", "attention/query_heads")],
    ],
)
def test_an_edit_in_every_repeat_equals_that_edit_made_in_each_by_hand(edits):
    graph = generate("transformer", {"layers": 4})
    at_once, by_hand = (Workspace(Project(graph, graph.hardware)) for _ in range(2))
    for command, *ops in edits:
        before = at_once.project

        def edit(workspace, layer, repeats=None, command=command, ops=ops):
            selection = Selection(tuple(f"layer{layer}/{name}" for name in ops))
            return run_command(workspace, command, selection, {"tile": 64}, repeats)

        assert edit(at_once, 1, Scopes(graph))[1:] == (3, 0)
        for layer in range(4):
            edit(by_hand, layer)
        assert at_once.project == by_hand.project
        at_once.undo()
        assert at_once.project == before
        at_once.redo()


def test_a_repeat_that_is_locked_is_left_alone():
    graph = generate("mlp", {"layers": 3})
    workspace = Workspace(Project(graph, graph.hardware))
    run_command(workspace, "lock", Selection(("layer2/up",)), {})
    repeated = run_command(workspace, "group", Selection(("layer0/up", "layer0/up_add")), {}, Scopes(graph))
    assert repeated[1:] == (1, 1)
    assert [ops for ops in groups(workspace.project.schedule) if " " in ops] == [
        "layer0/up layer0/up_add",
        "layer1/up layer1/up_add",
    ]


def test_a_selection_becomes_a_graph_with_its_part_of_the_schedule():
    graph = worked("skip")
    schedule = Schedule([Kernel(("a",), retain=("a",)), Kernel(("h",), 64), Kernel(("n", "y"))])
    part = extracted(Project(graph, graph.hardware, {"s": schedule}), ["h", "n"])
    assert ([each.name for each in part.graph.inputs], part.graph.outputs) == (["a"], ("n",))
    assert part.schedule == Schedule([Kernel(("h",), 64), Kernel(("n",))])


@pytest.mark.parametrize("seed", range(40))
def test_any_selection_opens_and_saves(seed, tmp_path):
    graph, hardware = random_graph(seed), random_hardware(seed)
    project = Project(graph, hardware, {"s": random_schedule(graph, hardware, seed)})
    part = extracted(project, list(graph.op)[seed % 2 :: 1 + seed % 3])
    assert_runs(part.graph, hardware, part.schedule)
    fusionviz.save(part, tmp_path / "part")
    assert fusionviz.load_project(tmp_path / "part") == part
