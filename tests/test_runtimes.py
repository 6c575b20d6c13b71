"""Stacks and break-evens worked by hand.

The graph is relu then exp on 1,000 bytes. A cycle is 1 µs, a byte takes one, a launch 10, and a flop 0.5.
Unfused, relu computes for 0.5 ms and exp for 2, and each moves bytes for 2. Fused: 2.5 ms, and 2 of traffic.
"""

from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Hardware, Kernel, Schedule
from fusionviz.formats.deployment_file import read_deployment
from fusionviz.project.deployment import DeploymentFieldError
from fusionviz.tasks.deployment import deployment_of, with_profile, with_runtime
from tests.support.contest import problem_of, write_json
from tests.support.graphs import graph_of, worked

GRAPH = replace(
    graph_of({"x": (10, 100)}, "a relu x", "y exp a"), hardware=Hardware(10**6, 1, 10, 8, 2, 2, clock_hz=1e6)
)
PROFILE = {
    "latency_budget_ms": 4,
    "memory_budget_mb": 50,
    "min_support": 0.9,
    "inferences": 100,
    "transfer_us": 30,
    "transfer_gb_s": 0.1,
    "sync_us": 40,
    "dynamic_share": 0.5,
}
EAGER = {
    "mode": "eager",
    "footprint_mb": 10,
    "dispatch_us": 100,
    "compile_ms": 0,
    "latency_multiplier": 1,
    "fuser": "unfused",
}
COMPILED = EAGER | {"fuser": "tvm", "dispatch_us": 20, "compile_ms": 100}


@pytest.fixture
def deploy(run, tmp_path):
    def deploy(*flags, profile=(), **runtimes):
        fusionviz.save(GRAPH, tmp_path / "graph.json")
        data = {
            "format": "fusionviz.deployment",
            "profile": PROFILE | dict(profile),
            "runtimes": {"eager": EAGER, **runtimes},
        }
        return run(
            "runtimes", tmp_path / "graph.json", "--deployment", write_json(tmp_path, "d.json", data), *flags
        )

    return deploy


def test_the_stacks_and_the_break_even(deploy):
    result = deploy("--json", compiled=COMPILED).json
    eager, compiled = result["runtimes"].values()
    shared = {"compute": 2.5, "transfer": 0.03 + 0.02, "synchronisation": 0.06}
    assert eager["stack"] == pytest.approx(
        shared | {"runtime_dispatch": 0.2, "hardware_dispatch": 0.02, "memory_traffic": 1.5}
    )
    assert compiled["stack"] == pytest.approx(
        shared | {"runtime_dispatch": 0.02, "hardware_dispatch": 0.01, "memory_traffic": 0}
    )
    assert (eager["total_ms"], compiled["total_ms"]) == pytest.approx((4.33, 2.64))
    assert eager["overhead_share"] == pytest.approx(1.83 / 4.33)
    assert (eager["dominant_overhead"], compiled["dominant_overhead"]) == (
        "memory_traffic",
        "synchronisation",
    )
    assert eager["violations"] == ["latency 4.33 ms is over the budget of 4 ms"]
    # 100 ms ÷ 1.69 ms is 59.2.
    assert (eager["break_even"], compiled["break_even"], result["choice"]) == (None, 60, "compiled")


@pytest.mark.parametrize(
    ("change", "break_even", "pays_back"),
    [
        ({"compile_ms": 0}, 1, True),
        ({"compile_ms": 169}, 100, True),
        ({"compile_ms": 169.01}, 101, False),
        ({"latency_multiplier": 2}, None, False),
        (EAGER, None, False),
    ],
)
def test_break_even_at_its_edges(deploy, change, break_even, pays_back):
    compiled = deploy("--json", compiled=COMPILED | change).json["runtimes"]["compiled"]
    assert (compiled["break_even"], compiled["pays_back"]) == (break_even, pays_back)


def test_compiling_is_chosen_only_if_it_pays_back_or_is_already_done(deploy):
    loose = {"latency_budget_ms": 10}
    for flags, choice in [((59,), "eager"), ((60,), "compiled"), ((1, "--baseline", "compiled"), "compiled")]:
        assert (
            deploy("--json", "--inferences", *flags, profile=loose, compiled=COMPILED).json["choice"]
            == choice
        )


def test_a_fusion_factor_saves_launches_only(deploy):
    stack = deploy("--json", half=EAGER | {"fuser": None, "fusion_factor": 2}).json["runtimes"]["half"][
        "stack"
    ]
    parts = [stack[part] for part in ("runtime_dispatch", "hardware_dispatch", "memory_traffic")]
    assert parts == pytest.approx([0.1, 0.01, 1.5])


def test_the_users_schedule_stands_in_a_runtime(deploy, tmp_path):
    fusionviz.save(Schedule([Kernel(("a", "y"))]), tmp_path / "mine.json", graph=GRAPH)
    result = deploy("--json", "--schedule", f"eager={tmp_path / 'mine.json'}")
    assert result.json["runtimes"]["eager"]["total_ms"] == pytest.approx(2.64 + 0.08)


def test_each_broken_budget_is_given_with_both_numbers(deploy):
    tiny = COMPILED | {"supported_ops": ["ReLU"], "footprint_mb": 60}
    result = deploy("--json", tiny=tiny).json
    assert (result["choice"], result["runtimes"]["tiny"]["unsupported_ops"]) == (None, {"exp": 1})
    assert result["runtimes"]["tiny"]["violations"] == [
        "memory 60 MB is over the budget of 50 MB",
        "kernel support 50% is under the floor of 90%",
    ]


def test_the_memo_has_the_decision_and_keeps_users_text_as_text(deploy, tmp_path):
    words = {
        "to_validate": "# [x](http://a) <b>",
        "remaining_risk": "Drift",
        "unsupported_op": "It falls back",
    }
    chosen = COMPILED | words | {"supported_ops": ["relu"]}
    deploy("--memo", tmp_path / "memo.md", profile={"min_support": 0.5}, **{"a|b": chosen})
    memo = (tmp_path / "memo.md").read_text(encoding="utf-8")
    for text in (
        r"Deploy a\|b.",
        "pays back after 60 inferences",
        "It does not support 1 exp",
        "It falls back",
        r"\# \[x\](http://a) \<b\>",
        "Drift",
        "- **eager**: Latency 4.33 ms is over the budget of 4 ms",
    ):
        assert text in memo


@pytest.mark.parametrize(
    ("profile", "runtime", "message"),
    [
        ({"sync_us": -1}, EAGER, "sync_us must be at least 0"),
        ({"transfer_gb_s": 0}, EAGER, "transfer_gb_s must be above 0"),
        ({"dynamic_share": 1.5}, EAGER, "dynamic_share must be from 0 to 1"),
        ({}, EAGER | {"latency_multiplier": 0}, "runtime 'mine': latency_multiplier must be above 0"),
        ({}, {key: EAGER[key] for key in EAGER if key != "compile_ms"}, "compile_ms"),
        ({}, EAGER | {"fuser": "tvn"}, "'tvm'"),
    ],
)
def test_a_bad_figure_is_refused_by_name(deploy, profile, runtime, message):
    result = deploy(profile=profile, mine=runtime)
    assert result.status == 2
    assert message in " ".join(result.err.split())


@pytest.mark.parametrize("profile", ["cloud", "edge", "mobile", "microcontroller"])
def test_the_shipped_runtimes_are_marked_as_illustrative(run, tmp_path, profile):
    fusionviz.save(GRAPH, tmp_path / "graph.json")
    shown = run("runtimes", tmp_path / "graph.json", "--profile", profile).out
    assert all(word in shown for word in ("eager", "graph-capture", "compiled", "embedded", "illustrative"))


def test_a_contest_problem_is_refused_with_the_reason(run, tmp_path):
    result = run("runtimes", write_json(tmp_path, "problem.json", problem_of([(8, 8)], ("P", 1, 0))))
    assert (result.status, "no unit of time" in " ".join(result.err.split())) == (2, True)


def test_an_edited_figure_is_refused_in_words_and_with_its_field():
    shipped = deployment_of(fusionviz.Project(worked("chain"), worked("chain").hardware))
    with pytest.raises(DeploymentFieldError, match=r"^the latency budget must be above 0, not -1$") as error:
        with_profile(shipped, latency_budget_ms=-1)
    assert error.value.field == "latency_budget_ms"
    with pytest.raises(DeploymentFieldError, match=r"^the list of supported ops has an unknown op") as error:
        with_runtime(shipped, shipped.baseline, supported_ops=("rellu",))
    assert error.value.field == "supported_ops"


@pytest.mark.parametrize(("launch", "dispatch_ms"), [("graph", 0), ("stream", 0.04), ("eager", 0.02 + 0.99)])
def test_on_a_gpu_a_runtime_takes_the_devices_launch_figures_once(run, tmp_path, launch, dispatch_ms):
    """The kernels take 2.01 and 3.01 ms in a graph, and the host needs 3 ms for each."""
    hardware = replace(GRAPH.hardware, gpu_rules=True, stream_launch_cost=30, eager_launch_cost=3000)
    graph = replace(graph_of({"x": (10, 100), "z": (10, 100)}, "a relu x", "y add a z"), hardware=hardware)
    fusionviz.save(graph, tmp_path / "graph.json")
    data = {
        "format": "fusionviz.deployment",
        "profile": PROFILE,
        "runtimes": {"r": EAGER | {"launch": launch}},
    }
    flags = "--deployment", write_json(tmp_path, "d.json", data), "--launch", "eager", "--json"
    stack = run("runtimes", tmp_path / "graph.json", *flags).json["runtimes"]["r"]["stack"]
    assert (stack["runtime_dispatch"], stack["hardware_dispatch"]) == pytest.approx((dispatch_ms, 0.02))
    kernels = sum(stack.values()) - stack["transfer"] - stack["synchronisation"]
    assert kernels == pytest.approx(1000 * fusionviz.evaluate(graph, launch=launch).seconds)


def test_a_typed_dispatch_time_overrules_the_launch_mode_and_a_misspelt_mode_is_refused(deploy):
    shipped = read_deployment({})
    assert shipped.runtimes["eager"].launch == "eager"
    assert with_runtime(shipped, "eager", dispatch_us=3).runtimes["eager"].launch is None
    assert (
        "launch must be one of graph, stream, eager, not 'lazy'" in deploy(r=EAGER | {"launch": "lazy"}).err
    )
