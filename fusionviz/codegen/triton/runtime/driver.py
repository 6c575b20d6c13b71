"""Runs, checks and times the kernels. Every file gets all of this."""

import argparse
import base64
import functools
import json
import math
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.testing

NamedTensors = dict[str, torch.Tensor]


class Supplied(NamedTuple):
    """An input or a weight that `run` must be given. The check draws it from `low` up to below `high`.

    If `high` is an integer, so are the values.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    low: float
    high: float
    distinct_along: int | None = None
    """For the indices of a scatter, the axis along which they must differ."""

    def make(self, device: torch.device) -> torch.Tensor:
        shares = torch.rand(self.shape, device=device)
        if isinstance(self.high, float):
            return (self.low + (self.high - self.low) * shares).to(self.dtype)
        if self.distinct_along is None:
            return torch.randint(int(self.low), self.high, self.shape, device=device).to(self.dtype)
        if math.prod(self.shape) <= self.high:
            return shares.flatten().argsort().view(self.shape).to(self.dtype)
        return (shares.argsort(self.distinct_along) % self.high).to(self.dtype)


class BuiltIn(NamedTuple):
    """A small constant of the graph."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    values: tuple[float, ...]

    def make(self, device: torch.device) -> torch.Tensor:
        exact = torch.float64 if self.dtype.is_floating_point else torch.int64
        return torch.tensor(self.values, dtype=exact).to(device, self.dtype).view(self.shape)


class BandMask(NamedTuple):
    """A mask that is `inside` where `lower <= column - row <= upper`. Kernels compute it from indices."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    lower: float
    upper: float
    inside: float
    outside: float

    def make(self, device: torch.device) -> torch.Tensor:
        rows, columns = (torch.arange(extent, device=device) for extent in self.shape[-2:])
        distance = columns - rows[:, None]
        both = torch.tensor([self.outside, self.inside], dtype=torch.float64).to(device, self.dtype)
        mask = torch.where((self.lower <= distance) & (distance <= self.upper), both[1], both[0])
        return mask.expand(self.shape).contiguous()


class KernelCall(NamedTuple):
    """One kernel of the schedule, with the names of the tensors that its function takes and returns."""

    function: Callable[..., tuple[torch.Tensor, ...]]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    runs_in: str
    """It is "triton", "pytorch", or "nothing" for a kernel that only reshapes."""


class ExportedSchedule:
    def __init__(
        self,
        tensors: dict[str, Supplied | BuiltIn | BandMask],
        kernels: list[KernelCall],
        outputs: list[str],
        plain: Callable[[NamedTensors], NamedTensors],
    ) -> None:
        self.tensors, self.kernels, self.outputs, self.plain = tensors, kernels, outputs, plain
        self._last_reader = {name: at for at, kernel in enumerate(kernels) for name in kernel.reads}
        self._constant = functools.cache(lambda name, device: tensors[name].make(device))

    def prepared(self, given: NamedTensors, *, with_masks: bool = False) -> NamedTensors:
        """The given tensors, contiguous and in the kernels' types, with the constants that were not given."""
        if unknown := given.keys() - self.tensors.keys():
            raise ValueError(f"The graph has no input or weight called {sorted(unknown)}.")
        if len(devices := {tensor.device for tensor in given.values()}) > 1:
            raise ValueError(f"The tensors must be on one device, but are on {sorted(map(str, devices))}.")
        device, tensors = next(iter(devices), default_device()), {}
        for name, wanted in self.tensors.items():
            if name in given and given[name].shape != wanted.shape:
                raise ValueError(
                    f"{name!r} must have the shape {wanted.shape}, not {tuple(given[name].shape)}."
                )
            if name in given:
                tensors[name] = given[name].detach().to(wanted.dtype).contiguous()
            elif isinstance(wanted, Supplied):
                raise ValueError(f"The tensor {name!r} is missing.")
            elif with_masks or name in self._last_reader or name in self.outputs:
                tensors[name] = self._constant(name, device)
        return tensors

    def run(
        self, tensors: NamedTensors, call: Callable[..., Any] = lambda kernel, *given: kernel.function(*given)
    ) -> NamedTensors:
        first, tensors = next(iter(tensors.values()), torch.empty(0, device=default_device())), dict(tensors)
        if not (first.is_cuda or triton.knobs.runtime.interpret):
            raise ValueError(
                "The tensors are not on a GPU. To use Triton's interpreter, set TRITON_INTERPRET=1."
            )
        with torch.cuda.device_of(first):
            for at, kernel in enumerate(self.kernels):
                results = call(kernel, first.device, *[tensors[name] for name in kernel.reads])
                tensors.update(zip(kernel.writes, results, strict=True))
                for name in kernel.reads:
                    if self._last_reader[name] == at and name not in self.outputs:
                        del tensors[name]
        return {name: tensors[name] for name in self.outputs}

    def check(self, tensors: NamedTensors, tolerance: float) -> bool:
        """An error is the largest difference, as a share of the largest value."""
        expected = {name: each.clone() for name, each in self.plain(tensors).items()}
        # Integers must be equal, unless they may have been worked out from floats.
        is_exact, is_right = not any(each.is_floating_point() for each in tensors.values()), True
        for name, found in self.run(tensors).items():
            wanted = expected[name].double()
            finite = wanted[wanted.isfinite()]
            scale = max(finite.abs().max().item() if finite.numel() else 0, 1e-3)
            agrees = torch.isclose(found.double(), wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
            if is_exact and not found.is_floating_point():
                agrees = found == expected[name]
            error = (found - wanted)[wanted.isfinite()].abs().max().item() / scale if finite.numel() else 0
            print(f"{name!a}: error {error:.2g}, {'which passes' if agrees.all() else 'which FAILS'}")
            is_right &= bool(agrees.all())
        return is_right

    def timings(self, tensors: NamedTensors) -> dict[str, Any]:
        """Seconds. A kernel is timed alone with a cold cache, and a whole graph by replaying a CUDA graph."""
        kernels: list[dict[str, Any]] = []

        def timed(kernel: KernelCall, *given: Any) -> Any:
            seconds = 0.0
            if kernel.runs_in != "nothing":
                seconds = triton.testing.do_bench(lambda: kernel.function(*given), return_mode="median") / 1e3
                print(f"K{len(kernels) + 1}, in {kernel.runs_in}: {seconds * 1e6:.1f} us")
            kernels.append({"seconds": seconds, "runs_in": kernel.runs_in})
            return kernel.function(*given)

        self.run(tensors, timed)
        totals = {}
        for name, whole in {
            "schedule": self.run,
            "eager": self.plain,
            "compiled": torch.compile(self.plain),
        }.items():
            try:
                seconds = (
                    triton.testing.do_bench_cudagraph(functools.partial(whole, tensors), return_mode="median")
                    / 1e3
                )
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

    def write_timings(self, tensors: NamedTensors, packed_project: str, path: Path) -> None:
        project = json.loads(zlib.decompress(base64.b64decode(packed_project)))
        project["timings"] |= self.timings(tensors)
        path.write_text(json.dumps(project), encoding="utf-8")
        print(f"Open {path} in fusionviz to see these times beside the prices.")

    def main(self, tolerance: float, allows_tf32: bool, packed_project: str) -> int:
        parser = argparse.ArgumentParser(
            description="Check the kernels against PyTorch. On a GPU, time them too."
        )
        output = Path(sys.argv[0]).with_suffix(".timings.json").name
        parser.add_argument(
            "-o", "--output", type=Path, default=output, help="for the times (default: %(default)s)"
        )
        parser.add_argument("--seed", type=int, default=0, help="for the inputs and weights")
        options, device = parser.parse_args(), default_device()
        torch.manual_seed(options.seed)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
        given = {name: each.make(device) for name, each in self.tensors.items() if isinstance(each, Supplied)}
        tensors = self.prepared(given, with_masks=True)
        if not self.check(tensors, tolerance):
            print("The kernels do not agree with PyTorch.")
            return 1
        print("The kernels agree with PyTorch.")
        if triton.knobs.runtime.interpret:
            print("They ran in Triton's interpreter. To time them, run this file on a GPU.")
            return 0
        self.write_timings(tensors, packed_project, options.output)
        return 0


def default_device() -> torch.device:
    return torch.device("cpu" if triton.knobs.runtime.interpret else "cuda")
