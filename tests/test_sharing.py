import json
import xml.etree.ElementTree as ET
import zlib
from base64 import urlsafe_b64encode
from hashlib import sha256
from itertools import pairwise

import pytest
from hypothesis import given, strategies

import fusionviz
from fusionviz import FusionvizError, Project
from fusionviz.generate import generate
from fusionviz.workspace.gallery import example_graph
from fusionviz.workspace.links import link_text, pack, read_link, unpack
from tests.support.graphs import NODE_LIST, WORKED, graph_of, worked
from tests.support.models import RESNET


@pytest.fixture
def export(run, tmp_path):
    def export(form, *files):
        if isinstance(files[0], fusionviz.Graph):
            fusionviz.save(Project(files[0], files[0].machine()), tmp_path / "project")
            files = [tmp_path / "project"] * 2
        assert run("export", *files, "--format", form, "-o", tmp_path / "out").status == 0
        return (tmp_path / "out").read_text(encoding="utf-8")

    return export


def test_a_link_carries_a_small_or_a_generated_graph_but_not_a_large_one():
    small, generated = worked("skip"), generate("transformer", {"layers": 100, "dtype": "fp16"}, 3)
    project = Project(small, small.machine("a100"), {"mine": fusionviz.fuse(small)})
    assert read_link(link_text(project)) == project
    assert read_link(link_text(Project(generated, generated.hardware))).graph == generated
    names = ["n0", *(sha256(bytes(at)).hexdigest()[:12] for at in range(1000))]
    large = graph_of({"n0": (2,)}, *(f"{after} relu {before}" for before, after in pairwise(names)))
    assert link_text(Project(large, large.machine())) is None


def test_a_link_holds_a_repeated_layer_once():
    """Eighty layers in three schedules take 600 kB as JSON."""
    graph = example_graph("Llama 3 70B")
    single = [fusionviz.Kernel((op.name,)) for op in graph.ops]
    schedules = {
        "unfused": fusionviz.Schedule(single),
        "tiled": fusionviz.Schedule([fusionviz.Kernel(each.ops, 64) for each in single]),
        "one edit": fusionviz.Schedule([fusionviz.Kernel(single[0].ops, 8), *single[1:]]),
    }
    back = read_link(link_text(Project(graph, graph.hardware, schedules, name="Mine, 2 of 007")))
    assert (back.schedules, back.name) == (schedules, "Mine, 2 of 007")


@given(strategies.lists(strategies.text('0123456789-"\\\x01é.a', max_size=12), max_size=12))
def test_any_names_come_back_from_a_link(names):
    assert unpack(pack(names)) == names


def test_a_link_names_no_file_and_an_edited_graph_is_not_sent_as_its_recipe(tmp_path):
    graph = fusionviz.load(RESNET)
    assert read_link(link_text(Project(graph, graph.machine()))).graph.source is None
    fusionviz.save(generate("chain"), path := tmp_path / "graph")
    path.write_text(path.read_text().replace("[256, 256]", "[8, 256]"))
    assert read_link(link_text(fusionviz.load_project(path))).graph.inputs[0].shape == (8, 256)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no!é", "damaged"),
        (pack({"project": {}})[:-6], "cut short"),
        (urlsafe_b64encode(zlib.compress(b" " * 10**7)).decode(), "inflates to more than 8 MB"),
    ],
    ids=["damaged", "short", "bomb"],
)
def test_a_bad_link_is_refused(text, message):
    with pytest.raises(FusionvizError, match=f"the link: it .*{message}"):
        read_link(text)


def test_the_notes_give_loops_buffers_and_traffic(export):
    notes = export("md", WORKED / "matmul/graph.json", WORKED / "matmul/tile-128.schedule.json")
    nest = """
for i0 in range(4):
  for i1 in range(3):
    produce h[d0 in 128*i0 : 128*i0 + 128, d1 in 128*i1 : 128*i1 + 128]:  # matmul
      h[d0, d1] = 0
      for k0 in range(2):
        load x_tile = x[128*i0 : 128*i0 + 128, 128*k0 : 128*k0 + 128]
"""
    for part in (
        nest,
        "4×3 = 12 tiles",
        "| x | 512×256 float32 | 128×128 | 65,536 | 1,572,864 | 0 |",
        "| Launch (cycles) | 2,000 |",
    ):
        assert part in notes
    assert "1×, as a copy" in export(
        "md", WORKED / "skip/graph.json", WORKED / "skip/recompute.schedule.json"
    )
    assert "## K3" in export("md", NODE_LIST / "long-skip.json", NODE_LIST / "long-skip.actions.json")


def test_the_trace_follows_the_formats_rules(export):
    events = json.loads(export("trace", WORKED / "skip/graph.json", WORKED / "skip/retain.schedule.json"))[
        "traceEvents"
    ]
    assert all({"ph", "name", "pid", "tid", "args"} <= set(event) for event in events)
    slices, counters = ([event for event in events if event["ph"] == phase] for phase in "XC")
    assert [event["dur"] for event in slices] == [18.384, 51.152, 34.768]
    assert all(round(1000 * (a["ts"] + a["dur"])) == round(1000 * b["ts"]) for a, b in pairwise(slices))
    slow = [event["args"]["bytes"] for event in counters if event["name"] == "slow memory"]
    assert slow == [262_144, 262_144, 524_288, 0]
    assert [event["ts"] for event in counters] == sorted(event["ts"] for event in counters)


@pytest.mark.parametrize("length", [3, 700])
def test_an_svg_of_any_size_has_a_labelled_cluster_for_each_kernel(export, length):
    root = ET.fromstring(export("svg", generate("chain", {"length": length})))
    clusters = [each for each in root.iterfind(".//{*}g") if each.get("class") == "cluster"]
    labels = {each.find("{*}text").text.partition(":")[0] for each in clusters}
    assert labels == {f"K{number + 1}" for number in range(length)}


def test_a_users_text_stays_text_in_every_export(export):
    name = "=<script>x</script>|```&amp;[a](b)\x1b"
    graph = graph_of({"x": (4, 4)}, f"{name} relu x", f"y neg {name}")
    assert "<script>x" not in export("html", graph)
    assert name[:-1] in "".join(ET.fromstring(export("svg", graph)).itertext())
    notes = export("md", graph)
    assert "````\n" in notes and r"\<script\>x\</script\>\|" in notes and "\x1b" not in notes
    assert f",'{name}," in export("csv", graph)


def test_an_svg_in_parts_names_every_operand_that_comes_from_an_earlier_part(export):
    chain = (f"n{at + 1} relu n{at}" for at in range(700))
    root = ET.fromstring(export("svg", graph_of({"n0": (2,)}, *chain, "y add n1 n2")))
    labels = [each.text for each in root.iterfind(".//{*}text")]
    assert (labels.count("n1"), labels.count("n2")) == (2, 2)
