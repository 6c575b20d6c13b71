from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.execute.playback import MOST_STEPS, Activity, play
from fusionviz.importers.typed.importer import read_text
from fusionviz.render.export.player import step_html
from tests.support.graphs import UNIT, graph_of, worked
from tests.support.random_attention import random_attention
from tests.support.random_graphs import random_graph, random_hardware, random_schedule


def played(graph, kernel):
    cost = fusionviz.evaluate(graph, schedule := Schedule([kernel]), hardware=UNIT)
    return play(graph, schedule, cost, 0), cost.kernels[0]


def activities(step):
    return {region.tensor: (region.activity, region.box) for region in step.buffers}


def test_a_matmul_keeps_its_rows_while_the_columns_change():
    playback, _ = played(graph_of({"x": (4, 6), "w": (6, 4)}, "y matmul x w"), Kernel(("y",), (2, 2)))
    assert len(playback.steps) == 4
    assert activities(playback.steps[1]) == {
        "x": (Activity.KEPT, [range(2), range(6)]),
        "w": (Activity.LOADED, [range(6), range(2, 4)]),
        "y": (Activity.COMPUTED, [range(2), range(2, 4)]),
    }


def test_depth_slices_are_steps_of_one_tile():
    playback, _ = played(graph_of({"x": (4, 6), "w": (6, 4)}, "y matmul x w"), Kernel(("y",), (4, 4), 2))
    assert [(step.tile, activities(step)["y"][0]) for step in playback.steps] == [
        (0, Activity.SUMMING),
        (0, Activity.SUMMING),
        (0, Activity.COMPUTED),
    ]


def test_a_halo_shows_as_partly_recomputed_and_names_stay_text():
    graph = graph_of({"x": (1, 1, 8, 8), "w": (1, 1, 3, 3)}, "<b> relu x", ("y conv2d <b> w", {"pads": 1}))
    playback, cost = played(graph, Kernel(("<b>", "y"), (1, 1, 4, 4)))
    first, second = (step_html(graph, cost, playback, index) for index in (0, 1))
    assert 'data-played="&lt;b&gt;" data-doing="computed"' in first
    assert 'data-played="&lt;b&gt;" data-doing="partly recomputed"' in second
    assert "[0, 0, 0:5, 3:8]" in second


def test_a_long_kernel_is_cut_short():
    playback, _ = played(worked("matmul"), Kernel(("h", "s", "y"), 8))
    assert (len(playback.steps), playback.is_whole) == (MOST_STEPS, False)


def test_a_huge_reduction_that_loads_nothing_is_cut_short(monkeypatch):
    monkeypatch.setattr("fusionviz.execute.playback._MOST_STATEMENTS", 100)
    graph = graph_of({"x": (1,)}, ("e expand x", {"shape": [10**12]}), "y matmul e e")
    playback, _ = played(graph, Kernel(("e", "y"), (), 1))
    assert (len(playback.steps), playback.is_whole) == (1, False)


@pytest.mark.parametrize("batch", range(3))
def test_the_regions_shown_as_loaded_add_up_to_the_price(batch):
    compared = 0
    for seed in range(50 * batch, 50 * batch + 50):
        graph, hardware = random_graph(seed), random_hardware(seed)
        schedule = random_schedule(graph, hardware, seed)
        cost = fusionviz.evaluate(graph, schedule, hardware=hardware)
        for index, kernel in enumerate(cost.kernels):
            if kernel.is_free or graph.op[kernel.ops[0]].kind == "opaque":
                continue
            playback = play(graph, schedule, cost, index)
            assert "Step 1 of" in step_html(graph, kernel, playback, 0)
            if playback.is_whole and not kernel.resident and graph.inputs[0].dtype != "int4":
                loads = [
                    each
                    for step in playback.steps
                    for each in step.buffers
                    if each.activity is Activity.LOADED
                ]
                sizes = {name: tensor.nbytes // tensor.elements for name, tensor in graph.tensor.items()}
                assert sum(each.elements * sizes[each.tensor] for each in loads) == kernel.bytes_loaded, seed
                compared += 1
    assert compared > 20


def test_splits_and_skipped_blocks_play_to_their_end():
    for graph, schedule in map(random_attention, range(30)):
        cost = fusionviz.evaluate(graph, schedule, hardware=replace(UNIT, gpu_rules=True))
        playback = play(graph, schedule, cost, 0)
        last = len(playback.steps) - 1
        assert f"Step {last + 1:,} of" in step_html(graph, cost.kernels[0], playback, last)


def test_a_tensor_that_is_read_through_a_reshape_is_drawn_in_that_shape():
    graph = read_text("x = torch.randn(4, 64)\ny = x.view(4, 2, 32).transpose(0, 1).relu()", "heads")
    schedule = Schedule([Kernel(tuple(graph.op), (1, 2, 32))])
    cost = fusionviz.evaluate(graph, schedule, hardware="h100")
    drawn = step_html(graph, cost.kernels[0], play(graph, schedule, cost, 0), 0)
    assert "<b>x</b> 4×2×32" in drawn and "[0:2, 0, :]" in drawn
