"""PyTorch and its companions are optional. `.ci/run` adds them, and their tests may then not skip."""

import os
from importlib import import_module

import pytest


def optional(name):
    return import_module(name) if os.environ.get("FUSIONVIZ_TEST_TORCH") else pytest.importorskip(name)
