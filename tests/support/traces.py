"""Writes small traces in the form that torch.profiler gives them on a GPU. Times are in microseconds."""

import json
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "totalGlobalMem": 85_018_279_936}


class T(NamedTuple):
    """A tensor among a call's arguments."""

    shape: tuple
    strides: tuple = None
    kind: str = "c10::BFloat16"


def _columns(argument):
    if isinstance(argument, T):
        shape = argument.shape
        return (
            argument.kind,
            shape,
            argument.strides or [prod(shape[at + 1 :]) for at in range(len(shape))],
            "",
        )
    kind = "" if argument is None else "ScalarList" if isinstance(argument, list) else "Scalar"
    return kind, [], [], "" if argument is None else str(argument)


class Trace:
    def __init__(self, device=H100):
        self.device, self.events, self.now, self.gpu_time = device, [], 0, 0

    @contextmanager
    def span(self, category, name, **details):
        event = {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": 7,
            "tid": 7,
            "ts": self.now,
            "args": details,
        }
        self.events.append(event)
        self.now += 1
        yield
        self.now += 1
        event["dur"] = self.now - event["ts"]

    def module(self, name):
        return self.span("python_function", f"nn.Module: {name}")

    def step(self, number):
        return self.span("user_annotation", f"ProfilerStep#{number}")

    def inside(self, name, *arguments):
        keys = "Input type", "Input Dims", "Input Strides", "Concrete Inputs"
        details = dict(zip(keys, zip(*map(_columns, arguments), strict=True), strict=True))
        return self.span("cpu_op", name if "::" in name else f"aten::{name}", **details)

    def call(self, name, *arguments, took=None, kernel="kernel", idle=0):
        with self.inside(name, *arguments):
            if took is not None:
                self.launch(kernel, took, idle=idle)

    def launch(self, kernel, took, idle=0, through="cudaLaunchKernel", stream=7):
        """The kernel starts `idle` after the end of the one before it."""
        with self.span("cuda_runtime", through, correlation=(number := len(self.events))):
            details = {"correlation": number, "device": 0}
            start, self.gpu_time = self.gpu_time + idle, self.gpu_time + idle + took
            event = {"cat": "kernel", "name": kernel, "pid": 0, "tid": stream, "ts": start, "dur": took}
            self.events.append(event | {"ph": "X", "args": details})

    def content(self):
        return json.dumps({"deviceProperties": [self.device], "traceEvents": self.events}).encode()

    def write(self, folder):
        (path := folder / "profile.json").write_bytes(self.content())
        return path


def block(trace=None):
    """Two residual layers and a custom op. Their kernels take 1,330 µs, and the GPU is idle for 100 µs."""
    trace, x, wide = trace or Trace(), T((4096, 1024)), T((4096, 2048))
    with trace.module("Model_0"):
        for layer in range(2):
            with trace.module(f"Block_{layer}"):
                with trace.module(f"Linear_{2 * layer}"):
                    trace.call("linear", x, T((2048, 1024)), None, took=40, idle=100 * layer)
                trace.call(
                    "gelu", wide, None, took=200, kernel="void at::native::elementwise_kernel<128, 4>()"
                )
                with trace.module(f"Linear_{2 * layer + 1}"):
                    trace.call("linear", wide, T((1024, 2048)), None, took=35)
                trace.call("add", x, x, 1, took=10)
        trace.call("mine::<b>rotate", x, took=760, kernel="<script>rotate</script>")
    return trace
