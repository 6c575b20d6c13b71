"""Real models and problems. A test that needs one skips when it cannot be had, except in CI."""

import os
from functools import cache
from pathlib import Path

import onnx
import pytest

from tests.support.graphs import ROOT

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
RESNET = LIGHT / "light_resnet50.onnx"
MINILM_DIMS = {"batch_size": 1, "sequence_length": 128}
GPT2_DIMS = {"batch": 1, "seq": 128}


def absent(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def minilm(file="model.onnx"):
    return _downloaded("Xenova/all-MiniLM-L6-v2", file)


def kokoro():
    return _downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "model.onnx")


@cache
def _downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, f"onnx/{file}"))
    except Exception as error:
        return absent(f"{repository} could not be downloaded: {error}")


def _beside_checkout(what, *parts):
    path = ROOT.parent.joinpath("shared", *parts)
    return path if path.exists() else absent(f"{what} is not beside the checkout")


def gpt2():
    return _beside_checkout("the GPT-2 export", "models", "gpt2-no-weights.onnx")


def trace(name):
    return _beside_checkout("the folder of profiles", "traces", f"{name}.json.gz")


def wider_measurements():
    return _beside_checkout("the wider set of measurements", "measurements", "wider")


def contest():
    return _beside_checkout("the contest's material", "contest")
