"""What the views say, and that each can be drawn for any project."""

import random
import re

import pytest

import fusionviz
from fusionviz import Kernel, Project, Schedule
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.generate import generate
from fusionviz.render.explore.timeline import memory_contents, timeline_data
from fusionviz.workspace import intake
from fusionviz.workspace.state import State
from tests.support.contest import contest_graph
from tests.support.graphs import NODE_LIST, UNIT, graph_of
from tests.support.models import GPT2_DIMS, MINILM_DIMS, RESNET, gpt2, minilm
from tests.support.random_graphs import random_graph, random_hardware, random_schedule
from tests.support.tabs import Visitor, server


def random_project(seed):
    graph, hardware = random_graph(seed), random_hardware(seed)
    return Project(graph, hardware, {"s": random_schedule(graph, hardware, seed)})


def draw_everything(visitor, rng):
    graph = visitor.project.graph
    for name in rng.sample(list(graph.op), min(3, len(graph.op))):
        for page in ("kernel", "tiles", "memory", "loops"):
            assert "Kernel Tiles Memory" in visitor.do("choose", name, inspector=page).text("panel")
        for tensor in graph.op[name].inputs:
            assert "Spill" in visitor.do("select", name, tensor=tensor).text("panel")
        visitor.do("choose", name, dock=rng.choice(["table", "player"]))
        visitor.do("select", name, rng.choice(list(graph.op)))
    for colouring in ("bytes", "bound", "kernel"):
        visitor.do("fold", by=rng.choice(["kernels", "modules"])).do("choose", colouring=colouring)
    visitor.do("fuser-option", fuser="search", name="time_limit", value="0").finish_jobs()
    for fuser in visitor.tab.state.fusers:
        for page in ("differences", "replay", "options"):
            visitor.do("view", name="compare", compare=page, right=fuser, replay_step=2)
    for page in ("roofline", "sweeps", "runtimes"):
        assert "Fast memory" in visitor.do("view", name="hardware", hardware=page).text("sheet")
    assert "Share" in visitor.do("view", name="export").text("sheet")
    assert "ops placed" in visitor.do("step-mode", on=True).do("step").text("totals")


@pytest.mark.parametrize("seed", range(8))
def test_every_view_of_a_random_project_can_be_drawn(visitor, seed):
    intake.start_project(visitor.tab, "random", random_project(seed))
    draw_everything(visitor, random.Random(seed))


@pytest.mark.parametrize("kind", ["node list", "only a reshape", "opaque", "contest"])
def test_every_view_of_an_odd_graph_can_be_drawn(visitor, kind):
    graph = {
        "node list": lambda: fusionviz.load(NODE_LIST / "long-skip.json"),
        "only a reshape": lambda: graph_of({"x": (4, 4)}, ("y reshape x", {"shape": [16]})),
        "opaque": lambda: graph_of({"x": (4, 4)}, ("y opaque x", {"shape": [4, 4]})),
        "contest": lambda: contest_graph([(256, 128), (128, 256)], ("M", 500, 0, 1), ("P", 100, 2)),
    }[kind]()
    intake.start_project(visitor.tab, kind, Project(graph, graph.machine()))
    draw_everything(visitor, random.Random(0))


@pytest.mark.parametrize("seed", range(30))
def test_the_tensors_that_are_listed_add_up_to_each_memory_track(seed):
    project = random_project(seed)
    entry = State.of(project).entry
    tracks = timeline_data(entry)["tracks"]
    for index, kernel in enumerate(entry.cost.kernels):
        contents = memory_contents(entry, index)
        amounts = [(each, sum(size for _, _, size in each.tensors)) for each in contents]
        assert kernel.fits == all(amount <= (each.capacity or amount) for each, amount in amounts)
        listed = [amount for each, amount in amounts if "Registers" not in each.title]
        assert listed == [track["used"][index] for track in tracks] and listed[0] == kernel.peak_fast_bytes
        assert listed[-1] == memory_timeline(entry.flow, entry.cost)[index].slow_bytes


def test_a_kernel_that_spans_modules_is_shared_by_what_its_ops_cost_alone():
    graph = graph_of({"x": (10,)}, ("a relu x", {"scope": "one"}), ("b gelu a", {"scope": "two"}))
    alone = [kernel.latency for kernel in fusionviz.evaluate(graph, hardware=UNIT).kernels]
    state = State.of(Project(graph, UNIT, {"s": Schedule([Kernel(("a", "b"))])}))
    shares = {module.title: state.breakdown.latency_of(module) for module in state.bench.main_modules}
    whole = state.cost.latency
    assert shares == pytest.approx(
        {"one": whole * alone[0] / sum(alone), "two": whole * alone[1] / sum(alone)}
    )


def test_kernels_are_counted_by_their_main_op():
    graph = generate("attention")
    apart, fused = (
        State.of(Project(graph, graph.hardware, each))
        for each in ({}, {"s": Schedule([Kernel(tuple(graph.op))])})
    )
    counts = {total.kind: total.kernels for total in apart.breakdown.by_kind()}
    assert counts == {"matmul": 2, "softmax": 1, "elementwise": 1, "data movement": 1}
    assert [(total.kind, total.latency) for total in fused.breakdown.by_kind()] == [
        ("attention", fused.cost.latency)
    ]


@pytest.mark.parametrize(
    ("load", "costliest", "repeated"),
    [
        (lambda: fusionviz.load(minilm(), dims=MINILM_DIMS), "attention × 6", "layer × 6"),
        (lambda: fusionviz.load(gpt2(), dims=GPT2_DIMS), "mlp × 12", "h × 12"),
        (lambda: fusionviz.load(RESNET), "block9–13 × 5", "block9–13 × 5"),
    ],
    ids=["MiniLM", "GPT-2", "ResNet-50"],
)
def test_the_first_look_at_a_real_model_is_a_few_boxes_and_a_breakdown_that_adds_up(
    visitor, load, costliest, repeated
):
    graph = load()
    intake.start_project(visitor.tab, "model", Project(graph, graph.machine()))
    boxes = visitor.do("dismiss").parts["geometry"]["ops"]
    assert len(boxes) <= 15 and repeated in [box["kind"] for box in boxes]
    assert f"By module {costliest}" in visitor.text("panel")
    for chart in visitor.parts["region:panel"].split("data-chart=")[1:]:
        rows = map(float, re.findall(r'data-cycles="(.*?)"', chart))
        assert sum(rows) == pytest.approx(fusionviz.evaluate(graph).latency)


def test_an_open_modules_frame_holds_its_ops_and_no_others(visitor):
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    intake.start_project(visitor.tab, "model", Project(graph, graph.machine()))
    geometry = visitor.do("open-group", key="encoder/layer.0/attention").parts["geometry"]
    assert visitor.text("breadcrumb") == "model › layer.0 › attention" and len(geometry["frames"]) == 2
    for frame in geometry["frames"]:
        for box in geometry["ops"]:
            distances = [
                (abs(box[at] - frame[at]) * 2, frame[side], box[side])
                for at, side in (("x", "width"), ("y", "height"))
            ]
            if graph.op[box["name"]].scope.lstrip("/").startswith(frame["key"]):
                assert all(distance + inner <= outer for distance, outer, inner in distances)
            else:
                assert any(distance >= outer + inner for distance, outer, inner in distances)


def test_a_reload_returns_to_the_open_module(visitor, tmp_path):
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    intake.start_project(visitor.tab, "model", Project(graph, graph.machine()))
    module = visitor.do("open-group", key="encoder/layer.3/attention").parts["module"]
    back = Visitor(server(tmp_path / "data"), project=visitor.id, module=module)
    assert back.text("breadcrumb") == "model › layer.3 › attention"


@pytest.fixture
def fused(tmp_path):
    """A matmul and two more ops in one kernel on an H100, with its heat map open."""
    code = "x = torch.randn(4096, 4096, dtype=torch.half)\nh = x @ x\na = h.relu()\ny = a + 1"
    visitor = Visitor(server(tmp_path)).do("open-text").do("type-text", code=code)
    return visitor.do("group", "h", "a", "y").do("choose", "y", inspector="tiles")


def tile_cells(visitor):
    return dict(re.findall(r'aria-label="Tile ([\d×]+):[^>]*>([^<]*)<', visitor.parts["region:panel"]))


def test_the_heat_map_names_its_best_tile_and_stays_put(fused):
    cells, best = tile_cells(fused), "×".join(map(str, fused.tab.state.cost.kernels[0].tile))
    assert (cells[best], cells["512×512"]) == ("best", "")
    assert "1.0" not in cells.values()
    sentence = re.search(r"The best is (.*?), at \S+", fused.text("panel"))
    assert best in sentence[1]
    depth = fused.tab.state.cost.kernels[0].depth
    fused.do("loops", "y", tile=[512, 512], depth=depth)
    assert tile_cells(fused) == cells
    assert sentence[0] in fused.text("panel")


def test_the_graph_shows_a_fused_kernels_tile_and_says_once_that_it_does_not_fit(fused):
    def notes():
        return [note for note in fused.parts["panes"][0]["notes"].values() if note]

    fused.do("tile", "y", tile=64)
    assert notes() == ["tile 64×64", "output"] and "if it did fit" not in fused.text("totals")
    fused.do("tile", "y", tile=512)
    assert notes() == ["tile 512×512", "does not fit · output"] and "if it did fit" in fused.text("totals")
    fused.do("ungroup", "y").do("tile", "h", "a", "y", tile=None)
    assert notes() == ["output"]
