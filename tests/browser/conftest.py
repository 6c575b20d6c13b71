import pytest

from tests.support.browser import Explorer, chromium, serving
from tests.support.graphs import WORKED


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def skip_server():
    """Serves the worked example a → h → n → y, with a read again by y, and everything spilled."""
    with serving(
        WORKED / "skip" / "graph.json", "--schedule", WORKED / "skip" / "spill.schedule.json"
    ) as address:
        yield address


@pytest.fixture
def visit(browser):
    """Opens pages, and checks afterwards that none threw or reached beyond its server."""
    visits = []

    def visit(address, **options):
        visits.append((address.partition("/?")[0], Explorer(browser, address, **options)))
        return visits[-1][1]

    yield visit
    for address, explorer in visits:
        tracebacks = explorer.page.get_by_test_id("stException").all_inner_texts()
        explorer.page.close()
        assert tracebacks + explorer.script_errors == []
        assert [url for url in explorer.requests if not url.startswith((address, "blob:", "data:"))] == []


@pytest.fixture
def explorer(visit, skip_server):
    return visit(skip_server)
