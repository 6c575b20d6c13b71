import pytest

import fusionviz
from fusionviz import Project
from fusionviz.analysis.finder import find_ops
from fusionviz.analysis.scopes import Scopes
from fusionviz.generate import generate
from fusionviz.render.graph.folding import fold_by_kernel, fold_by_module
from fusionviz.workspace.editing import Selection, edit_schedule
from fusionviz.workspace.workspace import Workspace
from tests.support.graphs import graph_of, groups, worked
from tests.support.models import GPT2_DIMS, MINILM_DIMS, RESNET, gpt2, minilm


def folded(graph, *opened):
    nodes = fold_by_module(Scopes(graph), opened)
    assert sorted(name for node in nodes for name in node.ops) == sorted(graph.op)
    return [(node.title, node.repeats) for node in nodes if node.key is not None]


def test_like_layers_show_once_and_one_of_them_opens():
    graph = generate("transformer", {"layers": 12})
    assert folded(graph) == [("layer", 12)]
    assert folded(graph, "layer3") == [("layer", 3), ("layer", 8)]  # The open layer shows all its ops.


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
            return edit_schedule(workspace, command, selection, {"tile": 64}, repeats)

        assert edit(at_once, 1, Scopes(graph))[1:] == (3, 0, 0)
        for layer in range(4):
            edit(by_hand, layer)
        assert at_once.project == by_hand.project
        at_once.undo()
        assert at_once.project == before
        at_once.redo()


def test_a_repeat_that_is_locked_is_left_alone():
    graph = generate("mlp", {"layers": 3})
    workspace = Workspace(Project(graph, graph.hardware))
    edit_schedule(workspace, "lock", Selection(("layer2/up",)), {})
    repeated = edit_schedule(workspace, "group", Selection(("layer0/up", "layer0/up_add")), {}, Scopes(graph))
    assert repeated[1:] == (1, 1, 0)
    assert [ops for ops in groups(workspace.project.schedule) if " " in ops] == [
        "layer0/up layer0/up_add",
        "layer1/up layer1/up_add",
    ]


def test_a_finished_layer_is_copied_with_its_tiles_and_retained_outputs(visitor):
    visitor.do("open-example", name="Transformer")
    visitor.do("group", "layer3/mlp/up", "layer3/mlp/up_add").do("tile", "layer3/mlp/up", tile=64)
    visitor.do("retain", "layer3/attention/norm")
    assert "Copy layer3 to its 11 repeats" in visitor.text("panel")
    kernels = {each.ops: each for each in visitor.do("copy-layer", path=["layer3"]).project.schedule.kernels}
    for layer in range(12):
        assert kernels[f"layer{layer}/mlp/up", f"layer{layer}/mlp/up_add"].tile == 64
        assert kernels[f"layer{layer}/attention/norm",].retain == (f"layer{layer}/attention/norm",)


def test_an_op_without_a_scope_joins_the_module_around_it():
    graph = graph_of(
        {"x": (4,)},
        "first neg x",
        ("a relu first", {"scope": "m/p"}),
        "lost neg a",
        "too neg lost",
        ("b relu too", {"scope": "m/q"}),
    )
    assert [Scopes(graph).path[name] for name in ("first", "lost", "too")] == [(), ("m",), ("m",)]
