"""The wheel and a git URL, each in an environment outside the checkout with nothing but what it asks for."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.browser import FIREFOX, serving
from tests.support.graphs import ROOT

UV = os.environ.get("UV") or shutil.which("uv")
CONFIG = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}

pytestmark = pytest.mark.skipif(UV is None, reason="needs uv")


def installed(folder, source):
    """The path of the `fusionviz` program."""
    environment = os.environ | dict.fromkeys(("UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV"), str(folder / "venv"))

    def uv(*arguments):
        subprocess.run([UV, "--quiet", *arguments], cwd=ROOT, env=environment, check=True)

    uv("sync", "--locked", "--no-dev", "--no-install-project", "--no-compile-bytecode")
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", folder)
    elif not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    package = next(folder.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    uv("pip", "install", "--no-deps", "--no-compile-bytecode", package)
    return shutil.which("fusionviz", path=folder / "venv" / ("Scripts" if os.name == "nt" else "bin"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_opens_a_language_model_and_exports_its_schedule(tmp_path, visit, source):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    program = installed(tmp_path, source)
    with serving(program=(program,), command=("config.json", "--no-browser"), cwd=tmp_path) as address:
        explorer = visit(address, scheme="dark", wait_for_fusers=False)
        ground = "rgb(255, 255, 255)" if FIREFOX else "rgb(16, 20, 27)"  # Playwright cannot darken a Firefox.
        expect(explorer.page.locator(".fv")).to_have_css("background-color", ground)
        rate, first_token = (explorer.panel.locator("[data-section=serving] strong").nth(at) for at in (0, 1))
        expect(first_token).to_contain_text("s")
        before = rate.inner_text()
        explorer.panel.locator("[data-saving]").first.click()
        expect(rate).not_to_have_text(before)
        explorer.click("Export")
        schedule = explorer.download("schedule", tmp_path)
        assert "class ExportedSchedule" in explorer.download("Triton kernels", tmp_path).read_text("utf-8")
        assert "#include" in explorer.download("C file", tmp_path).read_text("utf-8")
        priced = subprocess.check_output(
            [program, "evaluate", "config.json", schedule, "--json"], cwd=tmp_path
        )
        assert json.loads(priced)["latency"] == pytest.approx(explorer.latency)

        explorer = visit(f"{address}/?lesson=chain")
        expect(explorer.panel).to_contain_text("Fusing an elementwise chain")
        explorer.menu("Project", "All projects, lessons and examples")
        explorer.expand("Worked examples")
        explorer.click("skip")
        explorer.menu("Schedule", "retain")
        explorer.expect_latency(104_304)
