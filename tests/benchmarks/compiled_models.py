"""Every distinct kernel of the gallery's models, compiled for three GPUs. It needs no GPU.

A kernel that the price says fits must stay within the shared memory, and spill at most 128 bytes a thread.
"""

import json
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import fusionviz
from fusionviz.cost.dtypes import retyped
from fusionviz.generate import regenerated
from fusionviz.workspace.gallery import EXAMPLE_MODELS, LANGUAGE_MODELS, example_graph
from tests.support.compiled_kernels import ARCHITECTURES, MOST_SHARED, MOST_SPILLED
from tests.support.models import minilm

FUSERS = ("eager", "inductor", "greedy", "search")


def _shortened(graph):
    """Exported code cannot exchange data between GPUs, and later layers only repeat the first six."""
    if not graph.is_language_model:
        return graph
    config = json.loads(graph.recipe.settings["config"])
    text = config.get("text_config", config)
    text["num_hidden_layers"] = 6
    text |= {key: text[key][:6] for key in ["layer_types"] if key in text}
    return regenerated(graph.recipe, tp=1, config=json.dumps(config))


def _models():
    dims = {"batch_size": 8, "sequence_length": 128}
    yield "MiniLM", lambda: retyped(fusionviz.load(minilm(), dims=dims), "float16")
    for name in (*EXAMPLE_MODELS, *LANGUAGE_MODELS):
        yield name, lambda name=name: _shortened(example_graph(name))
    yield (
        "Llama 3 8B, prefill",
        lambda: regenerated(_shortened(example_graph("Llama 3 8B")).recipe, tokens=2048, context=0),
    )


def broken(folder, graph, schedule, device):
    """The count of distinct launches that are said to fit, and those of them that do not."""
    from tests.support.triton_compiler import compiled
    from tests.support.triton_files import Exported

    file = Exported(folder, replace(graph, hardware=None), schedule, device)
    (launches,) = compiled([file.path], [ARCHITECTURES[device]], with_code=False)
    priced = file.entry.cost.kernels
    said = [each for each in launches if any(priced[at].fits for at in each["kernels"])]
    wrong = [x for x in said if x["shared"] > MOST_SHARED[device] or x["spilled"] > MOST_SPILLED]
    return len(said), [each | {"priced": priced[each["kernels"][0]]} for each in wrong]


def print_table():
    """MODELS and DEVICES in the environment pick some, each with semicolons between the names."""
    if not (find_spec("torch") and find_spec("triton")):
        print("Compiling the models needs PyTorch and Triton.")
        return 0
    failures = 0
    print("\n| Model | Device | Fuser | Launches said to fit | Over a limit |\n|---|---|---|--:|---|")
    for name, build in _models():
        if name not in os.environ.get("MODELS", name).split(";"):
            continue
        graph = build()
        for device in os.environ.get("DEVICES", ";".join(ARCHITECTURES)).split(";"):
            for fuser in FUSERS:
                schedule = fusionviz.fuse(graph, fuser, hardware=device)
                with TemporaryDirectory() as folder:
                    count, wrong = broken(Path(folder), graph, schedule, device)
                texts = [
                    f"{x['name']}: {x['shared']:,} bytes shared, {x['spilled']:,} spilled" for x in wrong
                ]
                print(f"| {name} | {device} | {fuser} | {count} | {'; '.join(texts)} |", flush=True)
                failures += len(wrong)
    return failures
