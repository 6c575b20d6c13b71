from concurrent.futures import ThreadPoolExecutor

import pytest

import fusionviz
from fusionviz import FusionvizError, lazy
from tests.support.graphs import MEMORY_BOUND, assert_runs, fused, groups

CHAIN = ["a relu x", "b exp a", "c neg b", "d abs c", "e relu d"]


@pytest.mark.parametrize(
    ("ops", "options", "expected", "apart", "reason"),
    [
        (["a relu x", "b exp a", "m matmul b w", "c relu m"], {}, ["a b", "m", "c"], "bm", "sync point"),
        (
            ["a relu x", "o fft a", "c relu o"],
            {},
            ["a", "o", "c"],
            "oc",
            "flushed, as 'o' (fft) is a sync point",
        ),
        (["a relu x", "b relu z", "c add a b"], {}, ["a", "b c"], "ac", "'b' comes next in the queue"),
        (
            ["a relu x", "b exp a", "c neg a", "d add b c", "e relu z"],
            {},
            ["e", "a b c d"],
            "de",
            "reads no result",
        ),
        (CHAIN, {"max_pending_ops": 3}, ["a b c", "d e"], "cd", "max_pending_ops (3)"),
        (CHAIN, {"max_fusion_ops": 2}, ["a b", "c d", "e"], "bc", "max_fusion_ops (2)"),
        (CHAIN, {"max_fusion_ops": 3, "min_fusion_ops": 3}, ["a b c", "d", "e"], "de", "min_fusion_ops (3)"),
    ],
)
def test_groups_and_the_rule_that_cut_them(ops, options, expected, apart, reason):
    fusion = fused("stream", *ops, **options)
    assert groups(fusion.schedule) == expected
    assert reason in fusion.why(*apart).reason


def test_its_decisions_show_the_queue_and_each_flush():
    steps = fused("stream", "a relu x", "m matmul a w", "b relu m").decisions
    assert [(step.queue, step.reason) for step in steps if step.reason.startswith("flush")] == [
        (("a", "m"), "flush: 'm' (matmul) is a sync point"),
        (("b",), "flush: the results are read"),
    ]


def test_the_queue_ends_empty():
    assert fused("stream", "a relu x", "m matmul a w").decisions[-1].queue == ()


def test_operators_build_a_graph():
    recorder = lazy.Recorder()
    x, w, b = recorder.input("x", (8, 4)), recorder.weight("w", (4, 6)), recorder.weight("b", (6,))
    y = 1 - lazy.softmax(lazy.relu(x @ w + b) / 2, axis=0).transpose()
    graph = recorder.graph(y)
    assert [op.kind for op in graph.ops] == ["matmul", "add", "relu", "div", "softmax", "transpose", "sub"]
    assert (y.shape, graph.outputs, graph.macs) == ((6, 8), ("sub",), 8 * 4 * 6)
    assert graph.tensor[graph.op["sub"].inputs[0]].values == (1,)
    assert recorder.fusion(y).schedule == fusionviz.fuse(graph, "stream")


def test_reading_a_value_flushes_and_makes_it_an_output():
    recorder = lazy.Recorder()
    a = lazy.relu(recorder.input("x", (4,)))
    b = lazy.exp(a)
    assert (recorder.pending(), a.state.materialized, a.state.pending_uses) == (("relu", "exp"), False, 1)
    a.read()
    assert (recorder.pending(), a.state.materialized, a.state.pending_uses) == ((), True, 0)
    assert (a.state.producer, a.state.readers) == ("relu", ["exp"])
    lazy.tanh(-b)
    assert recorder.graph().outputs == ("relu", "tanh")
    assert groups(recorder.fusion().schedule) == ["relu exp", "neg tanh"]


def test_reading_from_another_device_flushes_only_that_device():
    recorder = lazy.Recorder()
    here, there, third = (
        lazy.relu(recorder.input(name, (4,), device=name)) for name in ("gpu0", "gpu1", "gpu2")
    )
    total = here + there
    assert (total.device, third.state.materialized) == ("gpu0", False)
    assert [recorder.pending(name) for name in ("gpu0", "gpu1")] == [("relu", "add"), ()]
    assert groups(recorder.fusion().schedule) == ["relu_2", "relu add", "relu_3"]


def test_threads_lose_no_op():
    recorder = lazy.Recorder(max_pending_ops=7)

    def work(number):
        value = recorder.input(f"x{number}", (4,), device=f"gpu{number % 2}")
        for _ in range(200):
            value = lazy.relu(value * 2)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    graph = recorder.graph()
    assert (len(graph.ops), len(graph.outputs)) == (6 * 400, 6)
    assert_runs(graph, MEMORY_BOUND, recorder.fusion(hardware=MEMORY_BOUND).schedule)


def test_a_bad_op_is_refused_at_once_and_leaves_no_trace():
    recorder = lazy.Recorder()
    x = recorder.input("x", (2, 3))
    with pytest.raises(FusionvizError, match="cannot multiply"):
        x @ x
    with pytest.raises(FusionvizError, match="another recorder"):
        x + lazy.Recorder().input("y", (2, 3))
    assert [op.name for op in recorder.graph(lazy.relu(x)).ops] == ["relu"]
