"""Reads a trace's events as trees of calls, each with the work that it launched on the GPU."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from fusionviz.importers.profile.layouts import Strided
from fusionviz.ir.errors import FormatError

Event = Mapping[str, Any]

_MODULE, _STEP, _BACKWARD = "nn.Module: ", "ProfilerStep#", "autograd::engine::evaluate_function"
_CALLS, _RUNTIME = ("cpu_op", "Operator"), ("cuda_runtime", "cuda_driver", "Runtime")
_GPU_WORK = ("kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset")
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "long int": "int64",
    "long": "int64",
    "long long": "int64",
    "__int64": "int64",
    "int": "int32",
    "short int": "int16",
    "short": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short unsigned int": "uint16",
    "unsigned int": "uint32",
    "long unsigned int": "uint64",
    "bool": "bool",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}
_NUMBERED_DTYPES = dict(
    enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))
)
_NUMBERED_DTYPES |= {11: "bool", 15: "bfloat16"} | dict.fromkeys(range(23, 27), "float8")
_NAMESPACES = re.compile(r"^void |at::native::|\(anonymous namespace\)::")
_LONGEST_NAME = 120


class DeviceWork(NamedTuple):
    """A kernel, a copy or a fill on the device. Times in a trace are in microseconds."""

    name: str
    start: float
    duration: float


@dataclass(eq=False, slots=True)
class ModuleCall:
    """One call of an `nn.Module`."""

    name: str
    """Its class and a number that tells it from other instances, such as "Linear_3"."""
    start: float
    end: float
    parent: "ModuleCall | None"

    def lineage(self) -> list["ModuleCall"]:
        """The modules from the outermost to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]


class CallRecord(NamedTuple):
    """What an execution trace adds to a call."""

    arguments: tuple[Any, ...]
    results: tuple[Strided, ...]
    """The operands that it writes, and then the tensors that it returns."""


@dataclass(eq=False, slots=True)
class TracedCall:
    name: str
    start: float
    end: float
    details: Event
    parent: "TracedCall | None"
    module: ModuleCall | None
    children: list["TracedCall"] = field(default_factory=list)
    work: list[DeviceWork] = field(default_factory=list)
    record: CallRecord | None = None

    def tree(self) -> Iterator["TracedCall"]:
        yield self
        for child in self.children:
            yield from child.tree()

    def ancestry(self) -> Iterator["TracedCall"]:
        """This call, and then those around it."""
        yield self
        if self.parent:
            yield from self.parent.ancestry()

    @property
    def operator(self) -> str:
        """The name of an ATen operator without its namespace. It is empty for any other call."""
        return self.name[6:] if self.name.startswith("aten::") else ""

    @property
    def has_values(self) -> bool:
        """Whether the arguments that are no tensors were recorded, which an older PyTorch does not do."""
        return "Concrete Inputs" in self.details

    @property
    def backward_step(self) -> "TracedCall | None":
        """The step of the backward pass that it is a part of."""
        return next((each for each in self.ancestry() if each.name.startswith(_BACKWARD)), None)

    def sequence_numbers(self) -> set[int]:
        """Autograd gives a step of the backward pass the number of the forward call that it belongs to."""
        related = (each.details for each in (*self.ancestry(), *self.tree()))
        return {each["Sequence number"] for each in related if "Sequence number" in each}

    def arguments(self) -> tuple[Any, ...]:
        """A tensor is a `Strided`, a list is a tuple, and what was not recorded is None."""
        if self.record:
            return self.record.arguments
        kinds = self.details.get("Input type", ())
        columns = (self.details.get(key) or [None] * len(kinds) for key in _ARGUMENT_KEYS)
        return tuple(map(_argument, kinds, *columns))


_ARGUMENT_KEYS = ("Input Dims", "Input Strides", "Concrete Inputs")


class MemoryBlock(NamedTuple):
    start: float
    end: float
    nbytes: int


class Step(NamedTuple):
    name: str
    calls: list[TracedCall]
    """The outermost calls of all threads."""
    allocations: list[MemoryBlock]
    """In the order of their starts. A trace has them if it was recorded with `profile_memory`."""
    gpu: Event | None
    """The properties of the GPU. None if nothing ran on one."""


def read_step(trace: Event) -> Step:
    """Of several steps, the last of those that have the usual number of launches."""
    by_category: dict[str, list[Event]] = defaultdict(list)
    for event in trace["traceEvents"]:
        by_category[event.get("cat")].append(event)

    def events(categories: Sequence[str]) -> list[Event]:
        return [each for category in categories for each in by_category[category] if "dur" in each]

    work, calls = events(_GPU_WORK), events(_CALLS)
    launched: dict[int, list[DeviceWork]] = defaultdict(list)
    for each in work:
        launched[each["args"].get("correlation")].append(_work(each["name"], each["ts"], each["dur"]))
    launches = [each for each in events(_RUNTIME) if each.get("args", {}).get("correlation") in launched]
    marks = [each for each in (*events(["user_annotation"]), *calls) if each["name"].startswith(_STEP)]
    name, start, end = _chosen_step(marks, launches or calls)
    launches = [each for each in launches if start <= each["ts"] < end]
    calls = [each for each in calls if start <= each["ts"] < end and not each["name"].startswith(_STEP)]
    _check_recording(calls, launches, launched)
    modules = [each for each in events(["python_function"]) if each["name"].startswith(_MODULE)]
    roots = _nested([*modules, *calls, *launches], launched)
    return Step(name, roots, _allocations(by_category["cpu_instant_event"]), _gpu(trace, work))


def in_seconds(microseconds: float) -> float:
    """A trace resolves nanoseconds at best."""
    return round(microseconds / 1e6, 9)


def _work(name: str, start: float, duration: float) -> DeviceWork:
    return DeviceWork(_short_name(name), float(start), float(duration))


@lru_cache(maxsize=1024)
def _short_name(name: str) -> str:
    return _NAMESPACES.sub("", name)[:_LONGEST_NAME]


def _chosen_step(marks: Sequence[Event], launches: Sequence[Event]) -> tuple[str, float, float]:
    steps = [(each["name"], each["ts"], each["ts"] + each["dur"]) for each in marks]
    counts = {step: sum([step[1] <= each["ts"] < step[2] for each in launches]) for step in steps}
    usual = Counter(filter(None, counts.values()))
    if not usual:
        return "", -inf, inf
    return max(steps, key=lambda step: (usual[counts[step]], counts[step], step[1]))


def _check_recording(
    calls: Sequence[Event], launches: Sequence[Event], launched: Mapping[int, Sequence[DeviceWork]]
) -> None:
    times = [
        ("GraphLaunch" in each["name"], work.duration)
        for each in launches
        for work in launched[each["args"]["correlation"]]
    ]
    if 2 * sum(time for is_replayed, time in times if is_replayed) > sum(time for _, time in times):
        raise FormatError(
            "most of its GPU time is the replay of a CUDA graph, whose kernels have no ops or shapes. Record "
            "again with graphs turned off: enforce_eager=True in vLLM, --disable-cuda-graph in SGLang, or "
            'torch.compile without mode="reduce-overhead"'
        )
    if not calls or (launched and not launches):
        raise FormatError(
            "it holds no calls of PyTorch's operators. Record it with torch.profiler.profile(activities="
            "[ProfilerActivity.CPU, ProfilerActivity.CUDA], record_shapes=True, with_stack=True)"
        )
    if not any("Input Dims" in each.get("args", ()) for each in calls):
        raise FormatError(
            "it has no shapes. Record it again with "
            "torch.profiler.profile(record_shapes=True, with_stack=True)"
        )


def _nested(events: list[Event], launched: dict[int, list[DeviceWork]]) -> list[TracedCall]:
    """Work that was launched outside any call, such as a Triton kernel's, gets a call with its own name."""
    roots: list[TracedCall] = []
    innermost: dict[object, tuple[TracedCall | None, ModuleCall | None]] = {}
    for event in sorted(events, key=lambda each: (each["ts"], -each["dur"])):
        name, start, details = event["name"], event["ts"], event.get("args", {})
        end, (call, module) = start + event["dur"], innermost.get(event["tid"], (None, None))
        while call and call.end <= start:
            call = call.parent
        while module and module.end <= start:
            module = module.parent
        if event["cat"] in _RUNTIME:
            work = launched.pop(details["correlation"], [])
            if call and (call.operator or call.details.get("Input type")):
                call.work += work
            else:
                siblings = call.children if call else roots
                siblings += [
                    TracedCall(each.name, start, end, {}, call, module, work=[each]) for each in work
                ]
        elif event["cat"] in _CALLS:
            siblings, call = (
                call.children if call else roots,
                TracedCall(name, start, end, details, call, module),
            )
            siblings.append(call)
        else:
            module = ModuleCall(name.removeprefix(_MODULE), start, end, module)
        innermost[event["tid"]] = call, module
    return roots


def _allocations(events: Sequence[Event]) -> list[MemoryBlock]:
    found: list[MemoryBlock] = []
    live: dict[int, int] = {}
    for event in sorted((each for each in events if each["name"] == "[memory]"), key=lambda each: each["ts"]):
        address, nbytes = event["args"].get("Addr"), event["args"]["Bytes"]
        if nbytes > 0:
            live[address] = len(found)
            found.append(MemoryBlock(event["ts"], inf, nbytes))
        elif (at := live.pop(address, None)) is not None:
            found[at] = found[at]._replace(end=event["ts"])
    return found


def _gpu(trace: Event, work: Sequence[Event]) -> Event | None:
    """The one that ran the most kernels."""
    for device, _ in Counter(each["args"].get("device") for each in work).most_common(1):
        listed: list[Event] = trace.get("deviceProperties") or [{}]
        return next((each for each in listed if each.get("id") == device), listed[0])
    return None


def dtype_named(name: str) -> str | None:
    """The data type for a C++ type, such as "c10::BFloat16". None if it is not the type of a tensor."""
    plain = name.removeprefix("c10::")
    return "float8" if plain.startswith("Float8") else "uint8" if "Float4" in plain else _DTYPES.get(plain)


def dtype_numbered(number: object) -> str:
    """The data type for PyTorch's own number, as in a `dtype` argument. Empty for any other value."""
    return _NUMBERED_DTYPES.get(number, "") if type(number) is int else ""


def _argument(kind: str, shape: Any, strides: Any, text: str | None) -> Any:
    if kind == "TensorList":
        return tuple(Strided.of(each, strides and strides[at], "") for at, each in enumerate(shape))
    if dtype := dtype_named(kind):
        return Strided.of(shape, strides, dtype)
    return _literal(text) if text else None


@lru_cache(maxsize=4096)
def _literal(text: str) -> Any:
    if text.startswith("["):
        return tuple(_literal(each.strip()) for each in text[1:-1].split(",") if each.strip())
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text
