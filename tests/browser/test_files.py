import csv
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

import fusionviz
from tests.support.browser import serving
from tests.support.graphs import NODE_LIST, ROOT, WORKED
from tests.support.models import RESNET, minilm


def test_the_first_visit_invites_a_click_that_pays_and_fits_the_screen(visit):
    command = ("streamlit", "run", "app.py", "--server.headless=true")
    with serving(command=command, port_flag="--server.port", cwd=ROOT) as address:
        explorer = visit(address, scheme="dark")
        before = explorer.latency
        explorer.button("Group them").click()
        assert explorer.latency < 0.85 * before
        assert explorer.page.get_by_test_id("stMain").evaluate(
            "main => main.scrollHeight <= main.clientHeight"
        )


def test_downloads_load_back_equal(explorer, visit, skip_server, tmp_path):
    explorer.select("a")
    explorer.press("r")
    graph = fusionviz.load(WORKED / "skip" / "graph.json")
    retained = fusionviz.load_schedule(WORKED / "skip" / "retain.schedule.json", graph)
    assert fusionviz.load_schedule(explorer.download("schedule", tmp_path), graph) == retained
    rows = csv.DictReader(explorer.download("kernel table", tmp_path).read_text().splitlines())
    assert [float(row["latency"]) for row in rows] == [18_384, 51_152, 34_768]

    project = explorer.download("project", tmp_path)
    other = visit(skip_server)
    assert other.latency == 169_840  # A second visitor starts afresh.
    other.upload(project)
    other.expect_latency(104_304)
    assert other.download("project", tmp_path / "again").read_text() == project.read_text()


def test_a_bad_file_is_reported_and_the_work_stays(explorer, tmp_path):
    explorer.select("a")
    explorer.press("r")
    (tmp_path / "broken.json").write_text('{"ops": [{"name": "![x](y)", "op": "relu", "inputs": ["nope"]}]}')
    explorer.upload(tmp_path / "broken.json")
    expect(explorer.sidebar.get_by_role("alert")).to_contain_text(
        "broken.json: op '![x](y)': unknown input 'nope'"
    )
    assert explorer.latency == 104_304


def test_opening_another_graph_can_be_undone(explorer):
    explorer.upload(NODE_LIST / "long-skip.json")
    expect(explorer.op("5")).to_be_visible()
    explorer.upload(NODE_LIST / "long-skip.actions.json")
    explorer.expect_latency(625_038.4)
    explorer.button("Undo").click()
    explorer.button("Undo").click()
    explorer.expect_latency(169_840)
    assert explorer.kernels() == [["a"], ["h"], ["n", "y"]]


def test_markup_in_a_name_stays_text(explorer, tmp_path):
    name = '<img src=x onerror="throw 1">'
    graph = {
        "name": name,
        "inputs": [{"name": "x", "shape": [4]}],
        "ops": [{"name": name, "op": "relu", "inputs": ["x"]}],
    }
    (tmp_path / "graph.json").write_text(json.dumps(graph))
    explorer.upload(tmp_path / "graph.json")
    explorer.select(name)
    expect(explorer.page.locator(".fv-legend")).to_contain_text(name)
    expect(explorer.panel).to_contain_text("stored")
    expect(explorer.page.locator("img")).to_have_count(0)


def test_hardware_is_edited_and_a_bad_figure_refused(explorer):
    explorer.expand("Edit its figures")
    launch = explorer.sidebar.get_by_label("Launch (cycles)")
    launch.fill("3000")
    launch.press("Enter")
    explorer.expect_latency(169_840 + 3 * 1000)
    launch.fill("-1")
    launch.press("Enter")
    expect(explorer.sidebar.get_by_role("alert")).to_contain_text("kernel_launch_cost must be at least 0")
    explorer.settle()
    expect(launch).to_have_value("3000")
    explorer.choose("Hardware preset", "generic-gpu")
    expect(explorer.total("latency")).to_contain_text("µs")
    explorer.press("Control+z")  # The list still has the focus.
    explorer.expect_latency(169_840 + 3 * 1000)


def test_a_graph_is_generated_and_its_kernels_move(explorer):
    explorer.expand("Generate a graph")
    explorer.choose("Template", "diamond")
    explorer.sidebar.get_by_label("Branches").fill("3")
    explorer.button("Generate").click()
    expect(explorer.op("matmul_3")).to_have_attribute("data-kernel", "5")
    explorer.select("matmul_3")
    explorer.press("[", "[")
    expect(explorer.op("matmul_3")).to_have_attribute("data-kernel", "3")
    explorer.page.get_by_role("tab", name="Kernel table").click()
    expect(explorer.page.get_by_test_id("stDataFrame")).to_be_visible()


def test_resnet_by_path_from_first_click_to_saved_schedule(explorer, tmp_path):
    explorer.sidebar.get_by_label("Path").fill(str(RESNET))
    explorer.press("Enter")
    expect(explorer.total("kernels")).to_contain_text("176")
    unfused = explorer.latency
    expect(explorer.page.locator(".fv-legend")).to_contain_text("generic-gpu")
    explorer.select("n0", "n1", "n2")
    explorer.press("g")
    grouped = explorer.latency
    assert grouped < unfused
    graph = fusionviz.load(RESNET)
    saved = fusionviz.load_schedule(explorer.download("schedule", tmp_path), graph)
    assert (saved.kernels[0].ops, fusionviz.evaluate(graph, saved).latency) == (("n0", "n1", "n2"), grouped)
    explorer.button("Continue from greedy").click()
    explorer.expect_latency(fusionviz.evaluate(graph, fusionviz.fuse(graph, "greedy")).latency)


def test_minilm_asks_for_its_dimensions_and_keeps_the_schedule_when_they_change(explorer):
    explorer.upload(minilm())
    explorer.sidebar.get_by_label("sequence_length").fill("64")
    explorer.button("Open model").click()
    expect(explorer.total("kernels")).to_contain_text("318")
    explorer.select("/embeddings/Add", "/embeddings/Add_1")
    explorer.press("g")
    expect(explorer.op("/embeddings/Add")).to_contain_text("1×64×384")
    explorer.settle()
    explorer.sidebar.get_by_label("sequence_length").fill("32")
    explorer.button("Change sizes").click()
    expect(explorer.op("/embeddings/Add")).to_contain_text("1×32×384")
    expect(explorer.total("kernels")).to_contain_text("317")
    explorer.settle()
    explorer.button("Undo").click()
    explorer.settle()  # While the page is being drawn, the old field stands beside the new one.
    expect(explorer.sidebar.get_by_label("sequence_length")).to_have_value("64")


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_the_server_listens_on_loopback_only(skip_server):
    port = f":{int(skip_server.rpartition(':')[2]):04X}"
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    assert [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"] == [f"0100007F{port}"]
