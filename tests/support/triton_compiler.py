"""Compiles the kernels of exported files with no GPU.

`python -m tests.support.triton_compiler 80,90 FILE ...` prints what each kernel takes, as JSON. It needs a
process of its own, since Triton decides between its compiler and its interpreter when it is imported.
"""

import json
import os
import re
import runpy
import subprocess
import sys
from tempfile import NamedTemporaryFile


def compiled(paths, architectures):
    """For each file, a list with an entry for each launch on each architecture."""
    command = [sys.executable, "-m", __name__, ",".join(map(str, architectures)), *map(str, paths)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"TRITON_INTERPRET": "0"}
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


def _launches(path, architecture):
    import torch
    from triton.runtime import JITFunction

    module, launches = runpy.run_path(path), []
    JITFunction.run = lambda function, *tensors, grid, warmup, **options: launches.append(
        (function, tensors, options)
    )
    tensors = {
        name: torch.empty(each.shape, dtype=each.dtype, device="meta")
        for name, each in module["TENSORS"].items()
    }
    for kernel in module["KERNELS"]:
        kernel.function.__globals__["BEFORE_HOPPER"] = int(architecture < 90)
        results = kernel.function(torch.device("meta"), *[tensors[name] for name in kernel.reads])
        tensors.update(zip(kernel.writes, results, strict=True))
    return launches


def _resources(function, tensors, options, architecture):
    import triton
    from triton._utils import canonicalize_dtype, type_canonicalisation_dict
    from triton.backends.compiler import GPUTarget

    types = [f"*{type_canonicalisation_dict[canonicalize_dtype(each.dtype)]}" for each in tensors]
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(len(types))}  # As PyTorch allocates them.
    source = triton.compiler.ASTSource(
        function, dict(zip(function.arg_names, types, strict=True)), attrs=aligned
    )
    kernel = triton.compile(source, target=GPUTarget("cuda", architecture, 32), options=options)
    with NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    return {
        "name": function.__name__,
        "architecture": architecture,
        "shared": kernel.metadata.shared,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "uses_matrix_units": "mma" in kernel.asm["ptx"],
        "code": kernel.asm["ttir"] + kernel.asm["ptx"],
    }


if __name__ == "__main__":
    targets = list(map(int, sys.argv[1].split(",")))
    files = [
        [_resources(*each, at) for at in targets for each in _launches(path, at)] for path in sys.argv[2:]
    ]
    print(json.dumps(files))
