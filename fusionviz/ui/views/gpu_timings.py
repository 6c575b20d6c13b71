"""The times that an exported Triton file measured, beside the prices."""

import htpy as h

from fusionviz.execute.measurement import Timing, agreement
from fusionviz.fitting.timings import DO_BENCH_SECONDS
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.schedule import kernel_label
from fusionviz.project.gpu_timings import GpuTimings
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.units import count_text, percent_text, seconds_text, sentence, times_text
from fusionviz.tasks.gpu_timings import GpuComparison, compared_timings
from fusionviz.ui.elements import button, download, hint, table
from fusionviz.workspace.tab import Tab

_RIVALS = {"eager": "Eager PyTorch", "compiled": "torch.compile"}


def gpu_card(tab: Tab) -> h.Element:
    timings = tab.state.project.timings
    return h.section(".fv-card", data_gpu_timings=timings is not None)[
        h.h2[f"Measured on {timings.device}" if timings else "How long does it take on a GPU?"],
        timings and _results(tab, timings),
        hint(
            "Run the Triton file with Python on a machine that has a GPU. It checks its kernels, times them "
            "beside eager PyTorch and torch.compile, and writes a JSON file to open here."
        ),
        h.div(".fv-line")[
            download("the Triton file", "triton"), button("Open its times", {"data-upload": True})
        ],
    ]


def measured_note(tab: Tab, index: int) -> h.Node:
    """For the inspector, if a kernel with the same ops and loops was timed."""
    timings, priced = tab.state.project.timings, tab.state.cost.kernels[index]
    if timings is None or isinstance(compared := _compared(tab), str):
        return None
    for at, timing in compared.kernels.items():
        if (
            set((kernel := timings.schedule.kernels[at]).ops) == set(priced.ops)
            and kernel.choice == priced.choice
        ):
            return hint(
                f"Alone and with a cold cache, it took {seconds_text(timing.measured)} on {timings.device}, "
                f"against a price of {seconds_text(timing.predicted)}, "
                f"which includes the timer's {seconds_text(DO_BENCH_SECONDS)}."
            )
    return None


def _compared(tab: Tab) -> GpuComparison | str:
    """Or the reason why the times cannot be compared."""

    def compare() -> GpuComparison | str:
        try:
            return compared_timings(tab.state.project)
        except FusionvizError as error:
            return str(error)

    return tab.memo("gpu-timings", (tab.state.bench, id(tab.state.project.timings)), compare)


def _results(tab: Tab, timings: GpuTimings) -> h.Node:
    if isinstance(compared := _compared(tab), str):
        return hint(sentence(compared))
    own = timings.whole.get("schedule")
    wholes = [{"whole graph": "The schedule", **_cells(compared.whole, own), "against the schedule": ""}] + [
        {
            "whole graph": title,
            **_cells(None, seconds),
            "against the schedule": times_text(seconds / own) if own else "",
        }
        for name, title in _RIVALS.items()
        if (seconds := timings.whole.get(name))
    ]
    kernels = [
        {
            "kernel": kernel_label(index),
            "ops": ops_title(tab.graph, kernel.ops),
            **_cells(compared.kernels.get(index), time.seconds),
            "runs in": "Triton" if time.runs_in == "triton" else "PyTorch",
        }
        for index, (kernel, time) in enumerate(zip(timings.schedule.kernels, timings.kernels, strict=True))
        if time.seconds
    ]
    device = tab.state.project.hardware.name
    summary = compared.kernels and (
        f"Over {count_text(len(compared.kernels), 'kernel')}, the prices for {device} have a median error of "
        f"{percent_text(agreement(list(compared.kernels.values())).median_error)}. "
        "Each kernel was timed alone with a cold cache, and is priced so here, "
        f"with the {seconds_text(DO_BENCH_SECONDS)} that Triton's do_bench adds."
    )
    return [
        table(wholes),
        h.p[summary or None],
        h.div(".fv-scrolls")[table(kernels)],
        hint(
            "To fit the device to these times, run ",
            h.code["fusionviz calibrate --from FILE.json -o device.json"],
            ".",
        ),
    ]


def _cells(timing: Timing | None, measured: float | None) -> dict[str, str]:
    return {
        "predicted": seconds_text(timing.predicted) if timing else "",
        "measured": seconds_text(measured) if measured else "",
        "error": f"{timing.error:+.0%}" if timing else "",
    }
