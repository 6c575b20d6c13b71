"""Work is never lost: not to a closed browser, a killed server, a second tab or another visitor."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import fusionviz
from fusionviz.generate import generate
from tests.support.browser import serving
from tests.support.graphs import NODE_LIST
from tests.support.tabs import ONE_KERNEL, RETAIN, SKIP, SPILL

ARGUMENTS = SKIP.graph, "--schedule", SKIP.schedule


def test_work_survives_a_killed_server_and_a_new_browser_on_another_port(visit, browser, tmp_path):
    with serving(*ARGUMENTS, "--data-dir", tmp_path) as address:
        explorer = visit(address)
        explorer.select("a")
        explorer.press("r")
        expect(explorer.page.locator(f'[data-latency="{RETAIN}"]')).to_be_attached()
        expect(explorer.page.locator(".fv-saved")).to_have_text("saved")
    expect(explorer.page.get_by_role("alert")).to_contain_text("The server does not answer")

    folder = {"FUSIONVIZ_DATA_DIR": str(tmp_path)}
    with serving(environment=folder) as other, browser.browser.new_context() as fresh:
        back = visit(other, fresh)
        assert back.latency == RETAIN
        back.click("Undo")
        assert back.latency == SPILL
        back.click("Redo")

    with serving(environment=folder, port=int(address.rpartition(":")[2])):  # The first tab is still open.
        explorer.settle()
        explorer.select("h")
        explorer.press("l")
        expect(explorer.op("h")).to_contain_text("locked")
        explorer.menu("Schedule", "Edit a copy")
        assert explorer.latency == RETAIN


@pytest.mark.skipif(os.name != "posix", reason="freezes the server with a signal")
def test_edits_that_a_dying_server_never_answered_are_made_once_and_in_every_repeat(visit, tmp_path):
    def would_warn():
        return not explorer.page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")

    fusionviz.save(generate("residual", {"size": 64, "blocks": 3}), path := tmp_path / "graph.json")
    with serving(path, "--data-dir", tmp_path) as address:
        explorer = visit(address)
        first, second = (each[0] for each in explorer.kernels()[:2])
        explorer.select(first)
        explorer.press("a", "l")
        explorer.settle()
        explorer.select(second)
        assert not would_warn()
        address.process.send_signal(signal.SIGSTOP)
        explorer.press("l")
        expect(explorer.page.locator(".fv-saved")).to_have_text("saving")
    expect(explorer.page.locator(".fv-saved")).to_have_text("not saved")
    assert would_warn()

    with serving("--data-dir", tmp_path, port=int(address.rpartition(":")[2])):
        explorer.settle()
        expect(explorer.page.locator("[data-op]", has_text="locked")).to_have_count(4)  # Two blocks repeat.
        expect(explorer.page.locator(".fv-saved")).to_have_text("saved")
        expect(explorer.button("Editing every repeat")).to_be_visible()
        assert not would_warn()


def test_back_returns_to_the_last_view_and_the_last_project(explorer):
    explorer.click("Hardware")
    explorer.menu("Project", "All projects, lessons and examples")
    explorer.click("Launch overhead")
    for view, title in (("start", "skip"), ("hardware", "skip"), ("explore", "skip")):
        explorer.page.evaluate("history.back()")
        expect(explorer.page.locator(".fv")).to_have_attribute("data-view", view)
        expect(explorer.page).to_have_title(re.compile(title))
    explorer.page.evaluate("history.go(3)")
    expect(explorer.page).to_have_title(re.compile("Launch overhead"))


def test_escape_cancels_what_was_typed(explorer):
    explorer.select("h")
    explorer.field("Depth").fill("2")
    explorer.press("Escape")
    explorer.click("Hardware")
    explorer.field("Launch (cycles)").fill("7")
    explorer.press("Escape")
    expect(explorer.field("Launch (cycles)")).to_have_value("2,000")
    explorer.click("Explore")
    assert explorer.latency == SPILL and explorer.button("Undo").count() == 0


def test_the_socket_honours_the_allowed_hosts():
    with serving(environment={"STREAMLIT_SERVER_ALLOWED_HOSTS": "localhost"}) as address:
        with pytest.raises(InvalidStatus, match="403"):
            connect(
                f"ws{address.removeprefix('http')}/fusionviz/socket?view=start", origin=address, proxy=None
            )
        named = address.replace("127.0.0.1", "localhost")
        with connect(
            f"ws{named.removeprefix('http')}/fusionviz/socket?view=start", origin=named, proxy=None
        ) as socket:
            assert "secret" in json.loads(socket.recv())


def test_two_tabs_on_one_project_see_each_others_edits(explorer, visit):
    other = visit(explorer.page.url)
    other.select("a")
    other.press("r")
    explorer.expect_latency(RETAIN)
    explorer.select("a", "h", "n")
    explorer.press("g")
    other.expect_latency(ONE_KERNEL)


def test_rename_duplicate_and_delete(explorer):
    explorer.menu("Project", "Rename…")
    explorer.page.keyboard.type("<i>us</i>")  # U and S are no shortcuts here.
    explorer.press("Enter")
    expect(explorer.page).to_have_title("<i>us</i> · fusionviz")
    assert explorer.latency == SPILL
    explorer.menu("Project", "All projects, lessons and examples")
    explorer.click("Duplicate <i>us</i>")
    explorer.click("Delete <i>us</i>")
    explorer.click("Delete")
    expect(explorer.page.locator('[data-project^="<i>"]')).to_have_count(1)
    explorer.click("Open <i>us</i> copy")
    assert explorer.latency == SPILL


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_on_a_shared_server_visitors_see_only_their_own_projects_and_no_paths(visit, browser):
    context = browser.browser.new_context
    with (
        serving(*ARGUMENTS, "--host", "127.0.0.2", host="127.0.0.2") as address,
        context() as one,
        context() as two,
    ):
        first = visit(address, one)
        first.select("a")
        first.press("r")
        first.expect_latency(RETAIN)
        assert (visit(address, two).latency, visit(address, one).latency) == (SPILL, RETAIN)
        stranger = visit(first.page.url, two)
        expect(stranger.notice).to_contain_text("That project is not here")
        expect(stranger.page.locator("[data-project]")).to_have_count(1)
        expect(stranger.sheet).to_contain_text("up to 50 of them in 500 MB")
        expect(stranger.field("Or a path on this machine, or hf:OWNER/NAME")).to_have_count(0)


def test_only_the_servers_own_page_may_open_its_socket(server):
    address = f"ws{server.removeprefix('http')}/fusionviz/socket?view=start"
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, origin="https://example.com", proxy=None)
    with connect(
        address, origin=server, proxy=None, additional_headers={"X-Forwarded-For": "visitor"}
    ) as socket:
        assert "secret" in json.loads(socket.recv())
        assert "This server is shared" in json.loads(socket.recv())["region:sheet"]


def test_with_a_damaged_store_the_work_can_still_be_downloaded(visit, tmp_path):
    (tmp_path / "projects.sqlite").write_bytes(b"junk" * 500)
    with serving(*ARGUMENTS, "--data-dir", tmp_path) as address:
        explorer = visit(address)
        explorer.select("a")
        explorer.press("r")
        expect(explorer.page.get_by_role("alert")).to_contain_text("projects.sqlite is damaged")
        project = fusionviz.load_project(explorer.download("project", tmp_path))
        assert (
            fusionviz.evaluate(project.graph, project.schedule, hardware=project.hardware).latency == RETAIN
        )


def test_a_bad_file_is_reported_and_a_mistaken_one_cancelled(explorer, tmp_path):
    explorer.select("a")
    explorer.press("r")
    (tmp_path / "broken.json").write_text('{"ops": [{"name": "![x](y)", "op": "relu", "inputs": ["nope"]}]}')
    explorer.upload(tmp_path / "broken.json")
    expect(explorer.notice).to_contain_text("broken.json: op '![x](y)': unknown input 'nope'")
    explorer.upload(NODE_LIST / "long-skip.json")
    expect(explorer.op("5")).to_be_visible()
    explorer.click("Discard it and go back")
    assert explorer.latency == RETAIN


def test_markup_in_a_name_stays_text(explorer, tmp_path):
    name = '<img src=x onerror="throw 1">'
    ops = [{"name": name, "op": "relu", "inputs": ["x"], "scope": name}]
    (tmp_path / "graph.json").write_text(
        json.dumps({"name": name, "inputs": [{"name": "x", "shape": [4]}], "ops": ops})
    )
    explorer.upload(tmp_path / "graph.json")
    explorer.select(name)
    expect(explorer.button("Project")).to_have_text(name)
    for dock in ("Kernel table", "Tile player"):
        explorer.menu("View", dock)
        explorer.open_tab("Code")
        expect(explorer.page.locator("img")).to_have_count(0)


def test_a_graph_is_generated_and_its_kernels_move(explorer):
    explorer.menu("Project", "All projects, lessons and examples")
    explorer.page.get_by_role("button", name="Generate a graph…").click()
    explorer.choose("Template", "diamond")
    explorer.field("Branches").fill("3")
    explorer.click("Generate")
    expect(explorer.op("matmul_3")).to_have_attribute("data-kernel", "5")
    explorer.select("matmul_3")
    explorer.press("[", "[")
    expect(explorer.op("matmul_3")).to_have_attribute("data-kernel", "3")


@pytest.mark.skipif(os.name != "posix", reason="stands in for the browser with a shell command")
def test_the_command_opens_a_browser_on_its_address(tmp_path):
    opened = tmp_path / "opened"
    environment = {
        "BROWSER": f"sh -c 'echo $0 > {opened}' %s",
        "STREAMLIT_SERVER_HEADLESS": "false",
        "DISPLAY": ":99",
    }
    with serving(command=("fusionviz",), environment=environment) as address:
        deadline = time.monotonic() + 30
        while not (opened.exists() and opened.read_text()) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert opened.read_text().strip() == f"{address}/"


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="reads Linux's table of sockets")
def test_the_server_listens_on_loopback_only(server):
    port = f":{int(server.rpartition(':')[2]):04X}"
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    assert [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"] == [f"0100007F{port}"]


def test_a_config_and_its_quantisation_are_chosen_together_and_then_shared_among_gpus(
    visit, server, tmp_path
):
    """Llama 2 7B has 6.48 billion weights in its layers, and 262 million in its tables."""
    (config := tmp_path / "config.json").write_text('{"model_type": "llama", "dtype": "float16"}')
    (beside := tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    explorer = visit(server, wait_for_fusers=False)
    explorer.page.locator("input[type=file]").set_input_files([beside, config])
    expect(explorer.panel).to_contain_text("7 GB of weights")
    explorer.click("Sizes and GPUs")
    explorer.page.get_by_label("GPUs that share each layer").fill("2")
    explorer.click("Change sizes")
    expect(explorer.panel).to_contain_text(re.compile(r"3\.5 GB of weights.*on each of 2 GPUs"))
