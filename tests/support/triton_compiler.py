"""Compiles the kernels of exported files with no GPU.

`python -m tests.support.triton_compiler 80,90 FILE ...` prints what each kernel takes, as JSON. It needs a
process of its own, since Triton decides between its compiler and its interpreter when it is imported.
"""

import base64
import json
import os
import re
import runpy
import subprocess
import sys
import zlib
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

from fusionviz.formats.graph_file import read_graph


def compiled(paths, architectures, *, with_code=True):
    """For each file, a list with an entry for each distinct launch on each architecture."""
    arguments = [",".join(map(str, architectures)), str(int(with_code)), *map(str, paths)]
    result = subprocess.run(
        [sys.executable, "-m", __name__, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


def _launches(path, architecture, with_code):
    """Runs the file on tensors without data. Triton compiles each launch as it would for a real one."""
    import torch
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime import Autotuner, JITFunction

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    module, launches, index = runpy.run_path(path), {}, 0

    def only_compile(function, *arguments, grid, warmup, **options):
        kernel = _RUN(function, *arguments, grid=grid, warmup=True, **options)
        if kernel.hash not in launches:
            launches[kernel.hash] = _resources(kernel, with_code) | {
                "architecture": architecture,
                "kernels": [],
            }
        launches[kernel.hash]["kernels"].append(index)

    def every_config(tuner, *arguments, **options):
        for config in tuner.configs:
            config.pre_hook(dict(zip(tuner.arg_names, arguments, strict=False)) | config.kwargs)
            tuner.fn.run(*arguments, **options, **config.all_kwargs())

    JITFunction.run, Autotuner.run = only_compile, every_config
    schedule = module["SCHEDULE"]
    graph = read_graph(json.loads(zlib.decompress(base64.b64decode(module["PROJECT"])))["graph"], "")
    for name in graph.opaque_ops:
        module.get("OPAQUE", {})[name] = lambda *_, shape=graph.tensor[name].shape: torch.empty(
            shape, device="meta"
        )
    tensors = {
        name: torch.empty(each.shape, dtype=each.dtype, device="meta")
        for name, each in (module["TENSORS"]).items()
    }
    for index, kernel in enumerate(schedule.kernels_at(schedule.priced)):  # noqa: B007
        kernel.function.__globals__["BEFORE_HOPPER"] = int(architecture < 90)
        operands = [tensors[name] for name in kernel.reads] + [schedule.priced[name] for name in kernel.sizes]
        results = kernel.function(torch.device("meta"), *operands)
        tensors.update(zip(kernel.writes, results, strict=True))
    return list(launches.values())


def _resources(kernel, with_code):
    import triton

    with NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    return {
        "name": kernel.name,
        "shared": kernel.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "warps": kernel.metadata.num_warps,
        "uses_matrix_units": "mma" in kernel.asm["ptx"],
        "code": kernel.asm["ttir"] + kernel.asm["ptx"] if with_code else "",
    }


if __name__ == "__main__":
    from triton.runtime import JITFunction

    _RUN, targets = JITFunction.run, list(map(int, sys.argv[1].split(",")))
    files = [[x for at in targets for x in _launches(path, at, sys.argv[2] == "1")] for path in sys.argv[3:]]
    print(json.dumps(files))
