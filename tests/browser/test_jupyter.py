"""The notebook's displays and `explore`, in a real JupyterLab. It is no dependency, so `.ci/run` adds it."""

import json
import socket
import sys
import time

import pytest
from playwright.sync_api import expect

from fusionviz.project.store import ProjectStore
from tests.support.browser import TIMEOUT_MS, serving
from tests.support.graphs import WORKED
from tests.support.optional import optional
from tests.support.tabs import RETAIN, SPILL

CELLS = [
    f"""import fusionviz
graph = fusionviz.load({str(WORKED / "skip/graph.json")!r})
spill = fusionviz.load_schedule({str(WORKED / "skip/spill.schedule.json")!r}, graph)
display(graph, fusionviz.evaluate(graph, spill), fusionviz.compare(graph))""",
    "page = fusionviz.explore(graph, spill)",
    "print('edited:', fusionviz.evaluate(page.graph, page.schedule, hardware=page.hardware).latency)",
    """fusionviz.register_fuser("mine", lambda graph, hardware: spill)
other = fusionviz.explore(graph, spill)
print('other:', fusionviz.evaluate(graph, other.schedule).latency, other.address)""",
    "print('last:', fusionviz.explore().address == page.address)",
]


@pytest.fixture
def lab(browser, tmp_path):
    optional("jupyterlab")
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        "cells": [cell | {"source": source} for source in CELLS],
    }
    (tmp_path / "fusing.ipynb").write_text(json.dumps(notebook))
    folders = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "IPYTHONDIR",
        "FUSIONVIZ_DATA_DIR",
    )
    options = [
        *(
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            "--IdentityProvider.token=test",
            "--expose-app-in-browser",
        ),
        # These would ask other servers for news, updates and extensions.
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with (
        serving(
            *options,
            command=("jupyterlab",),
            cwd=tmp_path,
            environment={name: str(tmp_path / name) for name in folders},
        ) as address,
        browser.new_page() as page,
    ):
        page.set_viewport_size({"width": 1500, "height": 1100})
        page.set_default_timeout(2 * TIMEOUT_MS)
        page.goto(f"{address}/lab/tree/fusing.ipynb?token=test")
        page.get_by_text("| Idle").wait_for()
        yield page


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="interrupts the kernel with a signal")
def test_values_display_themselves_and_an_edit_in_the_cell_is_read_back(lab, tmp_path):
    def command(name):
        lab.evaluate("name => jupyterapp.commands.execute(name).then(() => null)", name)

    def run(number):
        """Starts a cell, and returns the place of its output."""
        lab.evaluate("at => { jupyterapp.shell.currentWidget.content.activeCellIndex = at; }", number)
        command("notebook:run-cell")
        return lab.locator(".jp-Cell").nth(number).locator(".jp-OutputArea")

    def page_in(output):
        """A browser draws a frame only while it is in view."""
        output.locator("iframe").evaluate("frame => frame.scrollIntoView({ block: 'center' })")
        return output.frame_locator("iframe")

    values = run(0)
    expect(values.get_by_role("img", name="The graph")).to_be_visible()
    assert values.get_by_role("img").evaluate("image => image.naturalWidth") > 50
    expect(values).to_contain_text(f"{SPILL:,} cycles on")
    expect(values.get_by_role("cell", name="greedy")).to_be_visible()

    frame = page_in(first := run(1))
    expect(frame.locator("[data-total=latency]")).to_contain_text(f"{SPILL:,}")
    command("kernelmenu:interrupt")
    frame.locator('[data-op="a"]').click()
    lab.keyboard.press("r")
    expect(frame.locator(".fv[aria-busy=false] [data-total=latency]")).to_contain_text(f"{RETAIN:,}")
    lab.screenshot(path=tmp_path / "lab.png")
    expect(run(2)).to_contain_text(f"edited: {RETAIN}")

    output = run(3)
    expect(output).to_contain_text(f"other: {SPILL}")
    other = page_in(output)
    other.get_by_role("button", name="Compare", exact=True).click()
    expect(other.locator(".fv-ranking").get_by_text("mine", exact=True)).to_be_visible()
    page_in(first).locator('[data-op="a"]').click()  # The first cell has found the new server.
    lab.keyboard.press("r")
    expect(frame.locator("[data-total=latency]")).to_contain_text(f"{SPILL:,}")

    expect(frame.locator(".fv")).to_have_attribute("aria-busy", "false")
    expect(run(4)).to_contain_text("last: True")

    port = int(output.locator("iframe").get_attribute("src").split(":")[2].partition("/")[0])
    store = ProjectStore(tmp_path / "FUSIONVIZ_DATA_DIR")
    assert is_listening(port) and len(store.rows("local")) == 2
    command("kernelmenu:shutdown")
    deadline = time.monotonic() + 30
    while is_listening(port) or len(store.rows("local")) > 1:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert [row.name for row in store.rows("local")] == ["skip"]
