"""Reads an exported HTML file with Python's own libraries, and makes the project that the tests export."""

import gzip
import json
import re
from base64 import b64decode
from dataclasses import replace

import fusionviz
from fusionviz import Kernel, Project, Schedule
from fusionviz.workspace.gallery import example_graph


def blocks(text):
    """The data of each block, by its name."""
    found = re.findall(r'<script type="application/gzip" id="fusionviz-(.*?)">(.*?)</script>', text)
    return {name: json.loads(gzip.decompress(b64decode(packed))) for name, packed in found}


def with_slides(graph, schedules, **more):
    """A project with a slide for each schedule, whose name is its caption."""
    return Project(graph, graph.machine(), schedules, slides=[(name, name) for name in schedules], **more)


def llama_demonstration():
    graph = example_graph("Llama 3 8B")
    fused = fusionviz.fuse(graph, "serving")

    def with_tile(tile):
        def retiled(kernel):
            return Kernel(kernel.ops, tile) if kernel.ops[-1].endswith("down_proj") else kernel

        return Schedule(tuple(map(retiled, fused.kernels)))

    schedules = {"Unfused": fusionviz.fuse(graph, "unfused"), "Fused": fused}
    schedules |= {"Too large": with_tile(2048), "Smaller": with_tile(32)}
    return replace(with_slides(graph, schedules), name="Llama 3 8B")
