import pytest

from fusionviz.workspace.links import link_text
from tests.support.browser import Explorer, open_browser, serving
from tests.support.tabs import SKIP


@pytest.fixture(scope="session")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def server():
    with serving() as address:
        yield address


@pytest.fixture
def visit(browser):
    """Opens pages, and checks afterwards that none threw or reached beyond its server."""
    visits = []

    def visit(address, context=browser, **options):
        visits.append((address.partition("/?")[0], Explorer(context, address, **options)))
        return visits[-1][1]

    yield visit
    for address, explorer in visits:
        explorer.page.close()
        assert explorer.script_errors == []
        assert [url for url in explorer.requests if not url.startswith((address, "blob:", "data:"))] == []


@pytest.fixture
def skip_link(server):
    """Each visit starts a project of gelu a → matmul h → layernorm n → add y, with everything spilled."""
    return f"{server}/?share={link_text(SKIP.project())}"


@pytest.fixture
def explorer(visit, skip_link):
    return visit(skip_link)
