import json

import pytest
from playwright.sync_api import expect

import fusionviz
from fusionviz.generate import generate
from tests.support.contest import problem_of, write_json


def test_suggest_lock_and_improve(explorer, tmp_path):
    """On gelu a → matmul h → layernorm n → add y, which reads a again; at best it takes 51,152 cycles."""
    expect(explorer.total("gap")).to_contain_text("Against the optimum232.0% behind")
    explorer.button("Suggest").click()
    moves = explorer.panel.locator("[data-saving]")
    expect(moves).to_have_count(3)
    savings = moves.evaluate_all("moves => moves.map(move => +move.dataset.saving)")
    assert savings == sorted(savings, reverse=True)
    moves.first.click()
    explorer.expect_latency(169_840 - savings[0])
    explorer.press("Control+z")
    explorer.expect_latency(169_840)

    explorer.select("y")
    explorer.press("l")
    expect(explorer.op("y")).to_contain_text("locked")
    explorer.select("h", "y")
    explorer.press("g")
    expect(explorer.notice).to_contain_text("K3 is locked")
    explorer.press("i")
    expect(explorer.notice).to_contain_text("Improved.")
    assert explorer.kernels() == [["a", "h"], ["n", "y"]]
    explorer.select("y")
    explorer.press("l", "i")
    explorer.expect_latency(51_152)
    expect(explorer.notice).to_contain_text("Proved optimal.")

    fusionviz.save(generate("transformer", {"layers": 1}), tmp_path / "layer.json")
    explorer.open_tab("Fusers")
    explorer.choose("Fuser", "search")
    explorer.settle()
    explorer.page.get_by_role("button", name="Options").click()
    explorer.page.get_by_label("Time limit (seconds)").fill("600")
    explorer.press("Enter", "Escape")
    explorer.upload(tmp_path / "layer.json")
    expect(explorer.sidebar).to_contain_text("Searching:")
    explorer.button("Stop with the best so far").click()
    expect(explorer.total("gap")).to_contain_text("Against search (bound + ")
    expect(explorer.page.get_by_text("ended by request")).to_be_visible()


def test_a_contest_problem_is_edited_under_its_own_rules(explorer, tmp_path):
    problem = problem_of(
        [(256, 128), (128, 256)], ("M", 500, 0, 1), ("P", 100, 2), ("P", 100, 2, 3), capacity=120_000
    )
    explorer.upload(write_json(tmp_path, "problem", problem))
    expect(explorer.canvas).to_contain_text("Priced by the rules of the MLSys 2026 contest")
    explorer.settle()
    explorer.select("0", "1")
    explorer.press("g")
    expect(explorer.notice).to_contain_text("'0', which is ephemeral in K1")
    explorer.select("1", "2")
    explorer.press("g")
    explorer.select("0")
    explorer.press("r")
    explorer.panel.locator('[data-tile="128"]').click()
    explorer.settle()
    # By rows it loads six slices of 128 × 128, and as a snake five; then the result is written.
    explorer.expect_latency(6 * 1638.4 + 6553.6)
    explorer.panel.locator('[data-order="Snake"]').click()
    explorer.expect_latency(5 * 1638.4 + 6553.6)
    solution = json.loads(explorer.download("solution", tmp_path).read_text())
    assert (solution["tensors_to_retain"], solution["traversal_orders"][0]) == ([[2], []], [0, 1, 3, 2])
    assert solution["subgraph_latencies"] == pytest.approx([8192, 6553.6])
