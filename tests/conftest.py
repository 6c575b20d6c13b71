import json
import os
from types import SimpleNamespace

import pytest

from fusionviz.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
