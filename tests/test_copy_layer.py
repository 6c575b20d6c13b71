from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule, edits
from fusionviz.analysis.scopes import Scopes
from fusionviz.cost.rules import cost_model
from fusionviz.edits.arrange import drop_unneeded_copies, finish
from fusionviz.generate import generate
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.graphs import UNIT, assert_runs, graph_of, groups
from tests.support.models import GPT2_DIMS, MINILM_DIMS, gpt2, minilm
from tests.support.random_graphs import random_schedule

# Three layers of a, b, c and d between a first and a last op. Only b and c can change places.
LAYERS = graph_of(
    {"x": (8, 8)},
    "d0 neg x",
    *(
        op
        for n in (1, 2, 3)
        for op in (f"a{n} relu d{n - 1}", f"b{n} exp a{n}", f"c{n} tanh a{n}", f"d{n} add b{n} c{n}")
    ),
    "end abs d3",
)
MODEL = cost_model(LAYERS, UNIT)


def schedule(*kernels):
    return Schedule(tuple(Kernel(tuple(each.split())) if isinstance(each, str) else each for each in kernels))


def copied(start, source):
    twins = [{f"{op}{source}": f"{op}{n}" for op in "abcd"} for n in (1, 2, 3) if n != source]
    return edits.copy_to_repeats(MODEL, start, twins[0].keys(), twins)


def test_order_tiles_recomputation_and_retention_replace_what_the_repeats_had():
    def layer(n):
        return Kernel((f"a{n}", f"c{n}"), 4, retain=(f"c{n}",)), Kernel((f"a{n}", f"b{n}", f"d{n}"), (2, 8))

    start = schedule("d0", Kernel(("a1", "b1"), 2, retain=("a1",)), "c1 d1", *layer(2), "a3 b3 c3 d3 end")
    assert copied(start, 2) == (schedule("d0", *layer(1), *layer(2), *layer(3), "end"), 2, 0, 0)
    done = copied(start, 2).schedule
    assert copied(done, 2) == (done, 0, 0, 2)


@pytest.mark.parametrize(
    ("source", "start"),
    [
        (1, ["d0", "a1", "c1", "b1", "d1 a2", "b2 c2 d2", "a3", "b3", "c3", "d3", "end"]),
        (2, ["d0", "a1 b1 c1 d1", "a2", "c2", "b2", "d2 a3", "b3", "c3 d3", "end"]),
        (3, ["d0", "a1 b1", "c1", "d1", "a2", "b2", "c2", "d2 a3", "c3", "b3", "d3", "end"]),
    ],
)
def test_a_kernel_across_a_boundary_is_copied_to_every_boundary_between_layers(source, start):
    result = copied(schedule(*start), source).schedule
    assert groups(result) == ["d0", "a1", "c1", "b1", "d1 a2", "c2", "b2", "d2 a3", "c3", "b3", "d3", "end"]


def test_a_kernel_that_reaches_out_of_the_layers_is_cut_in_the_copies():
    start = schedule("d0 a1 b1", "c1 d1", "a2", "b2 c2 d2", "a3 b3 c3 d3", "end")
    assert groups(copied(start, 1).schedule) == [
        "d0 a1 b1",
        "c1 d1",
        "a2 b2",
        "c2 d2",
        "a3 b3",
        "c3 d3",
        "end",
    ]


def test_an_input_that_the_layer_finds_retained_is_retained_for_every_repeat():
    start = schedule(
        "d0", Kernel(("a1", "b1", "c1", "d1"), retain=("d1",)), "a2 b2", "c2 d2", "a3 b3 c3 d3", "end"
    )
    result = copied(start, 2).schedule
    assert [name for kernel in result.kernels for name in kernel.retain] == ["d0", "d1", "d2"]


def test_the_copy_goes_around_a_locked_kernel_and_skips_a_locked_layer():
    part, whole = Kernel(("a2", "b2"), 2, locked=True), Kernel(("a3", "b3", "c3", "d3"), locked=True)
    start = schedule("d0", "a1", "b1 c1 d1", part, "c2", "d2", whole, "end")
    assert copied(start, 1) == (schedule("d0", "a1", "b1 c1 d1", part, "c2 d2", whole, "end"), 0, 2, 0)


def layers_of(graph, name):
    """The ops of each repeated layer, and the mappings from the second layer to the others."""
    members = Scopes(graph).members
    layers = [ops for path, ops in members.items() if "/".join(path).rstrip("0123456789") == name]
    return layers, [dict(zip(layers[1], other, strict=True)) for other in layers if other is not layers[1]]


def test_copying_a_layer_of_minilm_equals_editing_each_layer_by_hand():
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    model = cost_model(graph, graph.machine("generic-gpu"))
    layers, twins = layers_of(graph, "encoder/layer.")

    def edited(start, ops):
        def kernels(*numbers):
            return edits.kernels_of(start, [ops[number] for number in numbers])

        start = edits.group(model, start, kernels(*range(12, 17)))
        start = edits.set_tile(model, start, kernels(12), 32, None)
        start = edits.group(model, start, kernels(*range(22, 31)))
        start = edits.retain(model, start, *kernels(30), [ops[30]])
        start = edits.move(model, start, *kernels(1), later=True)
        return edits.retain(model, start, *kernels(-1), [ops[-1]]) if graph.readers[ops[-1]] else start

    by_hand = one_op_per_kernel(graph)
    for ops in layers:
        by_hand = edited(by_hand, ops)
    start = edited(one_op_per_kernel(graph), layers[1])
    assert edits.copy_to_repeats(model, start, layers[1], twins) == (by_hand, 5, 0, 0)


def test_ops_that_name_no_scope_are_copied_with_the_kernel_that_holds_them():
    graph = fusionviz.load(gpt2(), dims=GPT2_DIMS)
    model = cost_model(graph, graph.machine("generic-gpu"))
    layers, twins = layers_of(graph, "m/transformer/h/")
    start = one_op_per_kernel(graph)
    first = graph.position[layers[1][2]]  # The projection, its reshape, and three slices with no scope.
    start = edits.group(model, start, range(first, first + 5))
    result = edits.copy_to_repeats(model, start, layers[1], twins).schedule
    kinds = [[graph.op[name].kind for name in kernel.ops] for kernel in result.kernels if kernel.ops[1:]]
    assert kinds == [["matmul", "reshape", "slice", "slice", "slice"]] * 12


@pytest.mark.parametrize("seed", range(12))
def test_any_layer_of_any_schedule_is_copied_to_a_valid_schedule(seed):
    graph = generate("transformer", {"layers": 4, "hidden": 16, "heads": 2, "sequence": 8})
    hardware = replace(UNIT, max_fusion_depth=6)
    model, start = cost_model(graph, hardware), random_schedule(graph, hardware, seed)
    start = finish(model, drop_unneeded_copies(graph, start.kernels))  # As after any edit.
    layers, twins = layers_of(graph, "layer")
    result = edits.copy_to_repeats(model, start, layers[1], twins)
    assert_runs(graph, hardware, result.schedule)
    assert (result.made, result.skipped) == (3, 0)

    def middle(kernels, ops):
        """The kernels too far from the layer's ends to be reached by one across a boundary."""
        numbers = {name: number for number, name in enumerate(ops[9:-9])}
        inside = [each for each in kernels if each.ops[-1] in numbers and each.ops[0] in numbers]
        return [(numbers[each.ops[-1]], each.tile, each.depth) for each in inside]

    assert middle(start.kernels, layers[1])
    for ops in layers:
        assert middle(result.schedule.kernels, ops) == middle(start.kernels, layers[1])
