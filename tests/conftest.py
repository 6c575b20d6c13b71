import json
import os
import re
from types import SimpleNamespace

import pytest

from fusionviz.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SLOW = re.compile(
    r"tests/(browser|pytorch|search)/"
    r"|test_(big_models|every_fuser|against_counting|manual|properties|strangers|sweeps|comparing)\.py"
    r"|kokoro|minilm|gpt2|real_model|welder|calibrate|every_step|node_cases|searched|was_stopped|host_link|random_visits"
)
"""The tests that the everyday subset leaves out, by their ids."""


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _private_data_dir(tmp_path_factory):
    """No test may touch the projects of whoever runs it."""
    os.environ["FUSIONVIZ_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture
def run(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=stop.value.code, out=out, err=err, json=parsed)

    return run
