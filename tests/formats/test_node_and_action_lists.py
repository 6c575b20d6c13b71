import json

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel
from tests.support.graphs import NODE_LIST, UNIT, graph_of, groups, price

T = 262_144


def written(folder, value):
    (folder / "file.json").write_text(json.dumps(value))
    return folder / "file.json"


def node(id_, op, shape, inputs=(), **keys):
    return {"id": id_, "op": op, "shape": shape, "inputs": list(inputs), **keys}


def action(fuse=False, retain=()):
    return {"fuse_with_prev": fuse, "tile": 2, "retain": list(retain)}


def test_the_example_lists_give_the_hand_worked_latency(tmp_path):
    graph = fusionviz.load(NODE_LIST / "long-skip.json")
    schedule = fusionviz.load_schedule(NODE_LIST / "long-skip.actions.json", graph)
    assert schedule.kernels == (
        Kernel(("0",), 128, retain=("0",)),
        Kernel(("1", "2"), 128),
        Kernel(("3", "4", "5"), 64, release=("0",)),
    )
    assert graph.warnings == ("operands that the file does not declare cost nothing (node '0', '2')",)
    cost = fusionviz.evaluate(graph, schedule)
    # The relu is computed for each of two tile columns; all three kernels are bound by compute.
    expected = [262_144, 2 * 6553.6 + 262_144, 65_536 + 2 * 6553.6]
    assert [kernel.latency - 3000 for kernel in cost.kernels] == pytest.approx(expected)
    assert [kernel.bytes_moved for kernel in cost.kernels] == [0, T, 2 * T]
    fusionviz.save(graph, tmp_path / "graph.json")
    assert fusionviz.load(tmp_path / "graph.json") == graph


def test_declared_bytes_win_and_a_further_entry_is_a_graph_input(tmp_path):
    nodes = [node(7, "relu", [4, 4], output_bytes=160, input_bytes=[48])]
    (kernel,) = price(fusionviz.load(written(tmp_path, {"nodes": nodes})), Kernel(("7",), 2)).kernels
    assert (kernel.bytes_loaded, kernel.bytes_stored, kernel.peak_fast_bytes) == (48, 160, 12 + 40)


def test_an_ill_shaped_operand_is_read_in_proportion_with_a_warning(tmp_path):
    graph = fusionviz.load(
        written(tmp_path, {"nodes": [node(0, "relu", [3, 20]), node(1, "gelu", [4, 4], [0])]})
    )
    assert "in proportion to the tile (node '1')" in graph.warnings[1]
    use = price(graph, Kernel(("0",)), Kernel(("1",), 2)).kernels[1].tensors["0"]
    assert (use.loaded_bytes, use.buffer_bytes) == (240, 60)
    assert price(graph, Kernel(("0", "1"), 2), hardware=UNIT).kernels[0].tensors["0"].passes == 1


def test_actions_follow_first_in_first_out_order_by_position(tmp_path):
    graph = graph_of({"x": (4, 4)}, "a relu x", "b relu a", "c relu x", "d add b c")
    path = written(tmp_path, [action(), action(True, [2]), action(retain=[2]), action(True)])
    schedule = fusionviz.load_schedule(path, graph)
    assert groups(schedule) == ["a c", "b d"]
    assert (schedule.kernels[0].retain, schedule.kernels[1].release) == (("c",), ("c",))


@pytest.mark.parametrize(
    ("actions", "message"),
    [([action()], "1 action.*2 op"), ([action(retain=[1]), action()], r"actions\[0\]: it retains 1, which")],
)
def test_a_bad_action_list_is_refused(tmp_path, actions, message):
    with pytest.raises(FusionvizError, match=message):
        fusionviz.load_schedule(written(tmp_path, actions), graph_of({"x": (4,)}, "a relu x", "b relu a"))


def test_a_fused_views_own_flops_are_charged(tmp_path):
    nodes = [
        node(0, "transpose", [4, 4], flops=5000, input_bytes=[64]),
        node(1, "relu", [4, 4], [0], flops=100),
    ]
    graph = fusionviz.load(written(tmp_path, {"nodes": nodes}))
    assert price(graph, Kernel(("0", "1"), 2)).kernels[0].compute_time == 5100
