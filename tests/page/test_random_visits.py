"""No state that the page accepts is one that it cannot show, store or open again."""

import pytest

from tests.support.random_visits import FILES, Visit


@pytest.mark.parametrize("seed", range(len(FILES)))
def test_two_tabs_that_send_random_commands(tmp_path, seed):
    Visit(tmp_path, seed).run(steps=20)
