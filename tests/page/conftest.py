import pytest

from tests.support.tabs import SKIP, Visitor, server


@pytest.fixture
def visitor(tmp_path):
    visitor = Visitor(server(tmp_path / "data", SKIP))
    yield visitor
    visitor.tab.close()
    visitor.tab.library.release(keep=0)
