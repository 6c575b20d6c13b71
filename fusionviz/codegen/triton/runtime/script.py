"""Checks the kernels and times them, when the file is run as a script. Every file gets all of this."""

import argparse
import base64
import functools
import json
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.testing

from fusionviz.codegen.triton.runtime.driver import ExportedSchedule, KernelCall, default_device
from fusionviz.codegen.triton.runtime.tensors import NamedTensors, Supplied, _has_room, with_room


def check(schedule: ExportedSchedule, tensors: NamedTensors, tolerance: float) -> bool:
    """An error is the largest difference, as a share of the largest value."""
    expected = {name: each.clone() for name, each in schedule.reference(tensors).items()}
    # Integers must be equal, unless they may have been worked out from floats.
    is_exact, is_right = not any(each.is_floating_point() for each in tensors.values()), True
    kernels = schedule.kernels_at(schedule.sizes_of(tensors))
    pending = list(dict.fromkeys(each.function for each in kernels if each.runs_in == "triton"))
    count, verb = len(pending), "Interpreting" if triton.knobs.runtime.interpret else "Compiling"

    def announced(kernel: KernelCall, *given: Any) -> Any:
        if kernel.function in pending:
            pending.remove(kernel.function)
            name = kernel.function.__name__.removeprefix("run_")
            print(f"{verb} {name} ({count - len(pending)} of {count})", file=sys.stderr)
        return kernel.function(*given)

    for name, found in schedule.run(tensors, announced).items():
        wanted = expected[name].double()
        finite = wanted[wanted.isfinite()]
        scale = max(finite.abs().max().item() if finite.numel() else 0, 1e-3)
        agrees = torch.isclose(found.double(), wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
        if is_exact and not found.is_floating_point():
            agrees = found == expected[name]
        error = (
            (found.double() - wanted)[wanted.isfinite()].abs().max().item() / scale if finite.numel() else 0
        )
        print(f"{name!a}: error {error:.2g}, {'which passes' if agrees.all() else 'which FAILS'}")
        is_right &= bool(agrees.all())
    return is_right


def _repeatable(function: Callable[[], Any], operands: Any) -> Callable[[], Any]:
    """Each call appends to the caches at the same place, and so never has to copy them."""
    caches = [each.untyped_storage() for each in operands if torch.is_tensor(each) and _has_room(each)]
    lengths = [each.filled for each in caches]

    def rewound() -> Any:
        for cache, filled in zip(caches, lengths, strict=True):
            cache.filled = filled
        return function()

    return rewound


def timings(schedule: ExportedSchedule, tensors: NamedTensors) -> dict[str, Any]:
    """Seconds. A kernel is timed alone with a cold cache, and a whole graph by replaying a CUDA graph."""
    kernels: list[dict[str, Any]] = []
    for name, each in schedule.tensors.items():
        if isinstance(each, Supplied) and (axis := each.grows_along) is not None:
            tensors = tensors | {name: with_room(tensors[name], axis, each.grows_to)}
    whole_schedule = _repeatable(functools.partial(schedule.run, tensors), tensors.values())

    def timed(kernel: KernelCall, *given: Any) -> Any:
        seconds, launch = 0.0, _repeatable(functools.partial(kernel.function, *given), given)
        if kernel.runs_in != "nothing":
            seconds = triton.testing.do_bench(launch, return_mode="median") / 1e3
            print(f"K{len(kernels) + 1}, in {kernel.runs_in}: {seconds * 1e6:.1f} us")
        kernels.append({"seconds": seconds, "runs_in": kernel.runs_in})
        return launch()

    schedule.run(tensors, timed)
    totals = {}
    for name, whole in {
        "schedule": whole_schedule,
        "eager": functools.partial(schedule.reference, tensors),
        "compiled": functools.partial(torch.compile(schedule.reference), tensors),
    }.items():
        try:
            seconds = triton.testing.do_bench_cudagraph(whole, return_mode="median") / 1e3
        except Exception as error:  # The other times are still worth keeping.
            print(f"The whole graph ({name}) could not be timed: {error}", file=sys.stderr)
        else:
            totals[name] = seconds
            print(f"The whole graph ({name}): {seconds * 1e6:.1f} us")
    versions = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    return {
        "device": torch.cuda.get_device_name(),
        "software": versions,
        "kernels": kernels,
        "whole": totals,
    }


def write_timings(schedule: ExportedSchedule, tensors: NamedTensors, packed_project: str, path: Path) -> None:
    project = json.loads(zlib.decompress(base64.b64decode(packed_project)))
    project["timings"] |= timings(schedule, tensors)
    path.write_text(json.dumps(project), encoding="utf-8")
    print(f"Open {path} in fusionviz to see these times beside the prices.")


def main(schedule: ExportedSchedule, tolerance: float, allows_tf32: bool, packed_project: str) -> int:
    parser = argparse.ArgumentParser(
        description="Check the kernels against PyTorch. On a GPU, time them too."
    )
    output = Path(sys.argv[0]).with_suffix(".timings.json").name
    parser.add_argument(
        "-o", "--output", type=Path, default=output, help="for the times (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the inputs and weights")
    for name, size in schedule.sizes.items():
        text = "check at another size, and time nothing (default: %(default)s)"
        parser.add_argument(
            f"--size-{name}", dest=f"size {name}", metavar="N", type=int, default=size.priced, help=text
        )
    options, device = parser.parse_args(), default_device()
    sizes = {name: vars(options)[f"size {name}"] for name in schedule.sizes}
    try:
        wanted = schedule.tensors_at(sizes)
    except ValueError as error:
        parser.error(str(error))
    torch.manual_seed(options.seed)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
    given = {name: each.make(device) for name, each in wanted.items() if isinstance(each, Supplied)}
    tensors = schedule.prepared(given, with_masks=True)
    if not check(schedule, tensors, tolerance):
        print("The kernels do not agree with PyTorch.")
        return 1
    print("The kernels agree with PyTorch.")
    if triton.knobs.runtime.interpret:
        print("They ran in Triton's interpreter. To time them, run this file on a GPU.")
        return 0
    if sizes == schedule.priced:
        write_timings(schedule, tensors, packed_project, options.output)
    return 0
