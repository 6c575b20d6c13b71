import csv

from playwright.sync_api import expect

from tests.support.browser import serving
from tests.support.graphs import WORKED

SPILL, RETAIN = 169_840, 104_304


def test_work_survives_a_reload_and_a_restart_and_stays_in_its_tab(visit):
    arguments = WORKED / "skip" / "graph.json", "--schedule", WORKED / "skip" / "spill.schedule.json"
    with serving(*arguments) as address:
        explorer = visit(address)
        explorer.select("a")
        explorer.press("r")
        explorer.expect_latency(RETAIN)
        other = visit(address)
        assert other.latency == SPILL
        other.select("h", "n")
        other.press("g")
        others = other.latency
        explorer.page.reload()
        explorer.expect_latency(RETAIN)
    with serving(*arguments, port=int(address.rpartition(":")[2])):
        other.page.reload()
        other.expect_latency(others)
        explorer.select("h")
        explorer.press("l")
        expect(explorer.op("h")).to_contain_text("locked")
        assert explorer.latency == RETAIN


def test_a_link_and_the_report_open_elsewhere(explorer, visit, browser, tmp_path):
    explorer.select("a")
    explorer.press("r")
    explorer.expect_latency(RETAIN)
    explorer.expand("Share or export")
    link = explorer.sidebar.locator("code", has_text="?share=").inner_text()
    report = explorer.download("HTML report", tmp_path)
    assert "## K3" in explorer.download("kernel notes", tmp_path).read_text(encoding="utf-8")
    assert "traceEvents" in explorer.download("trace", tmp_path).read_text(encoding="utf-8")
    assert explorer.download("SVG", tmp_path).read_text(encoding="utf-8").count('class="cluster"') == 3
    assert explorer.download("DOT", tmp_path).read_text(encoding="utf-8").count("subgraph cluster") == 3
    assert visit(link).latency == RETAIN

    with browser.new_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        expect(page.locator("#latency .barlayer, #memory .barlayer").first).to_be_visible()
        expect(page.locator("tr.active")).to_contain_text("104,304 cycles")
        expect(page.locator(".graph .cluster")).to_have_count(3)
        assert requests == [report.as_uri()]


def test_lessons_the_heat_map_and_a_sweep(visit, skip_server, tmp_path):
    explorer = visit(f"{skip_server}/?lesson=skip", size=(1280, 720))
    page, card = explorer.page, explorer.page.locator(".st-key-lesson")
    expect(card.locator("tr.active")).to_contain_text("retain")
    explorer.button("Solution").click()
    expect(card).to_contain_text("Target met")
    explorer.settle()
    card.get_by_role("slider").first.press("Home")
    expect(card.locator("tr.active")).to_contain_text("recompute")
    expect(card).not_to_contain_text("Target met")

    explorer.open_tab("Sweeps")
    explorer.button("Sweep").click()
    expect(page.get_by_text("beats recompute").first).to_be_visible()
    rows = csv.DictReader(explorer.download("sweep", tmp_path).read_text().splitlines())
    assert {row["over"] for row in rows} == {"fast-memory"}

    explorer.expand("Lessons")
    explorer.button("Tile size against re-reads").click()
    explorer.open_tab("Tiles")
    expect(page.get_by_role("button", name="Tile 512×512")).to_have_class("unfit")
    page.get_by_role("button", name="Tile 256×256").click()
    explorer.expect_latency(3000 + 5 * 512 * 512 * 4 / 10)
    expect(card).to_contain_text("Target met")
