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
        expect(explorer.panel).to_contain_text("Fusing an elementwise chain")
        expect(explorer.page.locator(".fv")).to_have_css("background-color", "rgb(16, 20, 27)")
        explorer.menu("Project", "All projects, lessons and examples")
        explorer.expand("Worked examples")
        explorer.click("skip")
        explorer.menu("Schedule", "retain")
        explorer.expect_latency(104_304)
