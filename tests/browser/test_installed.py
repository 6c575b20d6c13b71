"""The wheel, in an environment with nothing but what it asks for."""

import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browser import serving
from tests.support.graphs import ROOT

UV = os.environ.get("UV") or shutil.which("uv")


@pytest.mark.skipif(UV is None, reason="needs uv")
def test_the_wheel_starts_the_explorer_with_its_theme_examples_and_lessons(tmp_path, visit):
    environment = os.environ | {
        "UV_PROJECT_ENVIRONMENT": str(tmp_path / "venv"),
        "VIRTUAL_ENV": str(tmp_path / "venv"),
    }

    def uv(*arguments):
        subprocess.run([UV, "--quiet", *arguments], cwd=ROOT, env=environment, check=True)

    uv("build", "--wheel", "--out-dir", tmp_path)
    uv("sync", "--locked", "--no-dev", "--no-install-project", "--no-compile-bytecode")
    uv("pip", "install", "--no-deps", "--no-compile-bytecode", *tmp_path.glob("*.whl"))
    program = shutil.which("fusionviz", path=tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin"))
    with serving(program=(program,), command=("--no-browser",), cwd=tmp_path) as address:
        explorer = visit(f"{address}/?lesson=chain", scheme="dark")
        expect(explorer.sidebar).to_contain_text("Fusing an elementwise chain")
        expect(explorer.page.get_by_test_id("stApp")).to_have_css("background-color", "rgb(16, 20, 27)")
        explorer.expand("Lessons and examples")
        explorer.button("skip").click()
        expect(explorer.page.locator(".fv-legend")).to_contain_text("skip")
        explorer.choose("Schedule being edited", "retain")
        explorer.expect_latency(104_304)


def test_a_page_that_is_reached_through_a_proxy_has_no_field_for_paths(browser, skip_server):
    with browser.browser.new_context(extra_http_headers={"X-Forwarded-For": "visitor"}) as context:
        page = context.new_page()
        page.goto(skip_server)
        expect(page.get_by_role("button", name="Download project")).to_be_visible()
        expect(page.get_by_label("Path")).to_have_count(0)
