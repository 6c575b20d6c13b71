from dataclasses import replace
from itertools import product

import pytest

import fusionviz
from fusionviz import Kernel, Schedule, edits
from fusionviz.cost.model import TileModel
from fusionviz.edits import EdgeRoute
from fusionviz.edits.arrange import divide
from fusionviz.edits.grouping import merged_kernel
from fusionviz.ir.schedule import TileChoice, one_op_per_kernel
from tests.support.graphs import ROOT, UNIT, graph_of, groups, worked
from tests.support.random_graphs import random_graph, random_hardware, random_schedule

# a feeds b and c, which meet in d; e stands apart.
DIAMOND = graph_of({"x": (4, 4)}, "a relu x", "b relu a", "e exp x", "c relu a", "d add b c")
MODEL = TileModel(DIAMOND, UNIT)
UNFUSED = one_op_per_kernel(DIAMOND)


def schedule(*kernels):
    return Schedule(tuple(Kernel(tuple(each.split())) if isinstance(each, str) else each for each in kernels))


def test_grouping_reorders_only_as_far_as_it_must():
    assert groups(edits.group(MODEL, UNFUSED, [1, 4])) == ["a", "e", "c", "b d"]
    assert groups(edits.group(MODEL, UNFUSED, [0, 3])) == ["a c", "b", "e", "d"]


def test_a_cycle_is_refused_with_its_path_and_everything_between():
    with pytest.raises(edits.WouldCycleError, match="a → b → d") as refusal:
        edits.group(MODEL, UNFUSED, [0, 4])
    assert refusal.value.between == ("b", "c")
    assert groups(edits.group(MODEL, UNFUSED, [0, 4, *refusal.value.kernels])) == ["a b c d", "e"]


def test_a_group_deeper_than_the_hardware_allows_is_refused():
    with pytest.raises(edits.RefusedError, match="would hold 3 ops, but this hardware fuses at most 2"):
        edits.group(TileModel(DIAMOND, replace(UNIT, max_fusion_depth=2)), UNFUSED, [0, 1, 3])


def test_grouping_drops_a_retention_that_no_longer_reaches_anyone():
    retained = schedule("a", Kernel(("b",), retain=("b",)), "e", "c", "d")
    assert not any(kernel.retain for kernel in edits.group(MODEL, retained, [1, 4]).kernels)


@pytest.mark.parametrize(
    ("taken", "expected"), [("a", ["a", "b c d"]), ("d", ["a b c", "d"]), ("b", ["a", "b", "c d"])]
)
def test_splitting_keeps_the_rest_together_where_it_can(taken, expected):
    assert groups(edits.split(MODEL, schedule("a b c d", "e"), 0, [taken])) == [*expected, "e"]


def test_ungrouping_drops_copies_and_keeps_the_tile():
    after = edits.ungroup(MODEL, schedule("a b", Kernel(("a", "c", "d"), 2), "e"), [1])
    assert after == schedule("a b", Kernel(("c",), 2), Kernel(("d",), 2), "e")


def test_a_kernel_moves_past_a_stranger_but_not_past_its_producer():
    assert groups(edits.move(MODEL, UNFUSED, 1, later=True)) == ["a", "e", "b", "c", "d"]
    with pytest.raises(edits.RefusedError, match="K2 reads 'a', so it must run after K1"):
        edits.move(MODEL, UNFUSED, 1, later=False)


def test_recomputing_keeps_the_original_only_while_something_needs_it():
    once = edits.recompute(MODEL, UNFUSED, "a", [3])
    assert groups(once) == ["a", "b", "e", "a c", "d"]
    assert groups(edits.recompute(MODEL, once, "a", [1])) == ["a b", "e", "a c", "d"]


def test_releasing_in_a_later_kernel_ends_the_stay_there_and_retaining_undoes_that():
    retained = edits.retain(MODEL, UNFUSED, 0, ["a"])
    released = edits.release(MODEL, retained, 1, ["a"])
    assert [kernel.resident for kernel in MODEL.price(released).kernels] == [("a",), ("a",), (), (), ()]
    assert edits.retain(MODEL, released, 1, ["a"]) == retained
    assert edits.release(MODEL, retained, 0, ["a"]) == UNFUSED


@pytest.mark.parametrize("start", [EdgeRoute.SPILL, EdgeRoute.RETAIN, EdgeRoute.RECOMPUTE])
@pytest.mark.parametrize(("way", "latency"), [("spill", 169_840), ("retain", 104_304)])
def test_an_edge_goes_from_any_way_to_any_other_at_the_worked_price(start, way, latency):
    graph = worked("skip")
    model = TileModel(graph, graph.hardware)
    spilled = schedule(Kernel(("a",), 128), Kernel(("h",), 128), Kernel(("n", "y"), (64, 256)))
    begun = edits.route(model, spilled, "a", 2, start)
    assert edits.edge_route(model.dataflow(begun), "a", 2) is start
    ended = edits.route(model, begun, "a", 2, EdgeRoute(way))
    assert model.price(ended).latency == latency


WAYS = (EdgeRoute.SPILL, EdgeRoute.RETAIN, EdgeRoute.RECOMPUTE)


def routed(model, start, tensor, reader, *ways):
    for way in ways:
        index = max(at for at, kernel in enumerate(start.kernels) if reader in kernel.ops)
        start = edits.route(model, start, tensor, index, way)
    return start


@pytest.mark.parametrize("ways", list(product(WAYS, repeat=3)))
def test_in_the_skip_lesson_any_choices_end_at_the_solution_of_the_last(ways):
    project = fusionviz.load_project(next((ROOT / "examples" / "lessons").glob("4-*.json")))
    model, solutions = TileModel(project.graph, project.hardware), project.lesson.solutions
    assert routed(model, solutions["spill"], "a", "y", *ways) == solutions[ways[-1]]


def test_spilling_keeps_a_retention_that_was_there_for_a_nearer_reader():
    near = schedule(Kernel(("a",), retain=("a",)), Kernel(("b",), release=("a",)), "e", "c", "d")
    far = routed(MODEL, near, "a", "c", EdgeRoute.RETAIN)
    assert [kernel.resident for kernel in MODEL.price(far).kernels] == [("a",)] * 4 + [()]
    assert routed(MODEL, far, "a", "c", EdgeRoute.SPILL) == near


@pytest.mark.parametrize("seed", range(60))
def test_any_order_of_choices_on_an_edge_gives_the_price_of_the_last_alone(seed):
    graph = random_graph(seed)
    model, start = TileModel(graph, random_hardware(seed)), one_op_per_kernel(graph)
    for reader, tensor in [(op.name, source) for op in graph.ops for source in op.inputs]:
        choices = edits.route_choices(model, start, tensor, graph.position[reader])
        offered = [way for way in WAYS if choices[way].schedule]
        for ways in product(offered, repeat=3):
            assert model.price(routed(model, start, tensor, reader, *ways)).latency == pytest.approx(
                choices[ways[-1]].cost.latency
            )


@pytest.mark.parametrize("seed", range(30))
def test_the_choices_for_an_edge_keep_their_prices_while_they_are_tried(seed):
    graph, hardware = random_graph(seed), random_hardware(seed)
    model, start = TileModel(graph, hardware), random_schedule(graph, hardware, seed)
    index = len(start.kernels) - 1
    for tensor in model.dataflow(start).boundaries[index].reads:
        first = edits.route_choices(model, start, tensor, index)
        for choice in first.values():
            assert bool(choice.refusal) == (choice.schedule is None)
            if choice.schedule:
                assert choice.cost == fusionviz.evaluate(graph, choice.schedule, hardware=hardware)
                assert edits.route_choices(model, choice.schedule, tensor, index, first) == first


def test_retaining_a_reshaped_tensor_retains_it_where_it_is_computed():
    graph = graph_of({"x": (4, 4)}, "a relu x", ("r reshape a", {"shape": [16]}), "y relu r")
    retained = edits.retain(TileModel(graph, UNIT), one_op_per_kernel(graph), 1, ["r"])
    assert [kernel.retain for kernel in retained.kernels] == [("a",), (), ()]


def test_shallower_hardware_cuts_deep_kernels():
    model = TileModel(DIAMOND, replace(UNIT, max_fusion_depth=3))
    assert groups(edits.fit_to_depth(model, schedule("a b c d", "e"))) == ["a b c", "d", "e"]


PRODUCTS = graph_of(
    {"x": (8, 8), "w": (8, 8), "cache": (8, 8)},
    "a matmul x w",
    "b matmul a w",
    "c relu b",
    "d concat cache c",
)


def test_an_op_s_depth_a_split_and_a_copy_follow_their_ops():
    whole = Kernel(("a", "b", "c", "d"), 4, 2, split=2, depths={"a": 8}, copy=True)
    assert [
        (part.split, part.depths, part.copy) for part in divide(PRODUCTS, whole, ["a", "b", "c", "d"])
    ] == [
        (2, (("a", 8),), False),
        (2, (), False),
        (None, (), False),
        (None, (), True),
    ]
    parts = divide(PRODUCTS, whole, ["a", "bc", "d"])
    assert merged_kernel(TileModel(PRODUCTS, UNIT), parts) == whole


def test_a_split_and_an_op_s_depth_outlast_a_new_tile_but_not_an_automatic_one():
    model, start = TileModel(PRODUCTS, UNIT), schedule("a", "b c", "d")
    changed = edits.set_loops(model, start, [1], TileChoice(split=2, depths=(("b", 2),)))
    tiled = edits.set_tile(model, changed, [1], 4, 4)
    assert tiled.kernels[1] == Kernel(("b", "c"), 4, 4, split=2, depths={"b": 2})
    assert edits.set_tile(model, tiled, [1], None, None) == start
