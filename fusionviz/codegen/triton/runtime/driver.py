"""Runs the kernels in their order. Every file gets all of this."""

import base64
import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton

from fusionviz.codegen.triton.runtime.tensors import (
    BandMask,
    BuiltIn,
    NamedTensors,
    Returned,
    SizeArgument,
    Supplied,
    _has_room,
)


def default_device() -> torch.device:
    if triton.knobs.runtime.interpret or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


class KernelCall(NamedTuple):
    """One kernel of the schedule, with the names of the tensors that its function takes and returns."""

    function: Callable[..., tuple[torch.Tensor, ...]]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    runs_in: str
    """It is "triton", "pytorch", or "nothing" for a kernel that only reshapes."""
    sizes: tuple[str, ...] = ()
    """Those that its function takes after the tensors."""
    as_priced: "KernelCall | None" = None
    """What runs in its place at the priced sizes."""

    def unless_as_priced(self, call: "KernelCall") -> "KernelCall":
        return self._replace(as_priced=call)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Ties results to their operands, so that asking for a gradient is an error."""

    @staticmethod
    def forward(context: Any, function: Callable[..., Any], *tensors: torch.Tensor) -> Any:
        return tuple(function(*tensors))

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        raise RuntimeError(NO_GRADIENT)


NO_GRADIENT = "These kernels have no backward pass. To train with them, export a graph with backward=True."


class ExportedSchedule:
    def __init__(
        self,
        tensors: dict[str, Supplied | BuiltIn | BandMask],
        outputs: dict[str, Returned],
        sizes: dict[str, SizeArgument],
        resized: Callable[..., dict[str, Any]],
        kernels: list[KernelCall],
        plain: Callable[..., NamedTensors],
        folded: dict[str, tuple[torch.dtype, str]],
    ) -> None:
        self.tensors, self.outputs, self.sizes, self.resized = tensors, outputs, sizes, resized
        self.priced = {name: size.priced for name, size in sizes.items()}
        self.supplied = [name for name, each in tensors.items() if isinstance(each, Supplied)]
        self._kernels, self._plain = kernels, plain
        self.constant = functools.lru_cache(len(tensors) + 64)(lambda _, each, device: each.make(device))
        self.folded, self.unpacked = folded, functools.cache(self._unpacked)

    def _unpacked(self, name: str, device: torch.device) -> torch.Tensor:
        (exact, text), wanted = self.folded[name], self.tensors[name]
        values = torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=exact)
        return values.view(wanted.shape).to(device, wanted.dtype)

    def sizes_of(self, tensors: NamedTensors) -> dict[str, int]:
        """A size whose tensor is missing, or has too few axes, is left for `prepared` to refuse."""
        return {
            name: tensors[tensor].shape[axis] if tensor in tensors and tensors[tensor].ndim > axis else priced
            for name, (_, priced, tensor, axis, _, _) in self.sizes.items()
        }

    def tensors_at(self, sizes: dict[str, int]) -> dict[str, Any]:
        for name, size in self.sizes.items():
            if not size.least <= sizes[name] <= size.most:
                limits = f"from {size.least:,} to {size.most:,}"
                raise ValueError(f"The size {size.name!r} must be {limits}, not {sizes[name]:,}.")
        changed = {} if sizes == self.priced else self.resized(**sizes)
        return {name: changed.get(name, each) for name, each in self.tensors.items()}

    def kernels_at(self, sizes: dict[str, int]) -> list[KernelCall]:
        return [each.as_priced if each.as_priced and sizes == self.priced else each for each in self._kernels]

    def prepared(self, given: NamedTensors, *, with_masks: bool = False) -> NamedTensors:
        """The given tensors, contiguous and in the kernels' types, with the constants that were not given."""
        if unknown := given.keys() - self.tensors.keys():
            raise ValueError(f"The graph has no input or weight called {sorted(unknown)}.")
        if len(devices := {tensor.device for tensor in given.values()}) > 1:
            raise ValueError(f"The tensors must be on one device, but are on {sorted(map(str, devices))}.")
        device, sizes, tensors = next(iter(devices), default_device()), self.sizes_of(given), {}
        needed = {name for kernel in self.kernels_at(sizes) for name in kernel.reads} | self.outputs.keys()
        for name, wanted in self.tensors_at(sizes).items():
            if name in given:
                tensors[name] = _as_wanted(name, given[name], wanted)
            elif name in self.folded:
                tensors[name] = self.unpacked(name, device)
            elif isinstance(wanted, Supplied):
                raise ValueError(f"The tensor {name!r} is missing.")
            elif isinstance(wanted, BuiltIn):
                tensors[name] = self.constant(name, wanted, device)
            elif with_masks or name in needed:
                tensors[name] = wanted.make(device)
        return tensors

    def run(
        self, tensors: NamedTensors, call: Callable[..., Any] = lambda kernel, *given: kernel.function(*given)
    ) -> NamedTensors:
        first, tensors = next(iter(tensors.values()), torch.empty(0, device=default_device())), dict(tensors)
        if not (first.is_cuda or triton.knobs.runtime.interpret):
            raise ValueError(
                "The tensors are not on a GPU. For the interpreter, start Python with TRITON_INTERPRET=1."
            )
        kernels = self.kernels_at(sizes := self.sizes_of(tensors))
        last_reader = {name: at for at, kernel in enumerate(kernels) for name in kernel.reads}
        with torch.cuda.device_of(first):
            for at, kernel in enumerate(kernels):
                operands = [tensors[name] for name in kernel.reads] + [sizes[name] for name in kernel.sizes]
                tensors.update(zip(kernel.writes, call(kernel, first.device, *operands), strict=True))
                for name in kernel.reads:
                    if last_reader[name] == at and name not in self.outputs:
                        del tensors[name]
        return {name: tensors[name] for name in self.outputs}

    def results(self, given: NamedTensors) -> NamedTensors:
        def forward(*tensors: torch.Tensor) -> Any:
            return self.run(self.prepared(dict(zip(given, tensors, strict=True)))).values()

        if not (torch.is_grad_enabled() and any(each.requires_grad for each in given.values())):
            return self.run(self.prepared(given))
        return dict(zip(self.outputs, _NoGradient.apply(forward, *given.values()), strict=True))

    def reference(self, tensors: NamedTensors) -> NamedTensors:
        found = self._plain(tensors, **self.sizes_of(tensors))
        return {name: found[name].to(each.dtype) for name, each in self.outputs.items()}


def _as_wanted(name: str, tensor: torch.Tensor, wanted: Any) -> torch.Tensor:
    if tensor.shape != wanted.shape:
        raise ValueError(f"{name!r} must have the shape {wanted.shape}, not {tuple(tensor.shape)}.")
    if wanted.dtype == torch.float8_e4m3fn and tensor.dtype != wanted.dtype:
        return tensor.to(torch.float16).contiguous()  # It may be in a format that has other numbers.
    is_cache = getattr(wanted, "grows_along", None) is not None and _has_room(tensor)
    return tensor.to(wanted.dtype) if is_cache else tensor.to(wanted.dtype).contiguous()
