"""The overview's section on a language model: its speed in both phases, and its memory."""

import htpy as h

from fusionviz.analysis.serving import ModelMemory, PricedPhase, StepSizes, fewest_gpus
from fusionviz.render.explore.serving import ServingFigure, memory_figure, speed_figure
from fusionviz.ui.elements import button, hint, send
from fusionviz.workspace.tab import Tab


def serving(tab: Tab) -> h.Node:
    state = tab.state
    if (step := StepSizes.of(tab.graph)) is None:
        return None
    speed = speed_figure(PricedPhase(step, state.cost))
    memory = ModelMemory.of(tab.graph, state.project.hardware)
    if tab.is_read_only:
        return h.section(data_section="serving")[h.div[_row(speed), _row(memory_figure(memory))]]
    other, run = step.other_phase(), tab.project.runs.get("other phase")
    if run and run.state is state and run.job.result:
        figure = speed_figure(run.job.result)
        other_figure = figure._replace(detail=f"{figure.detail}, in the same kernels")
    else:  # Only the label is known yet.
        other_figure = speed_figure(PricedPhase(other, state.cost))._replace(value="…", is_bad=False)
    sizes = {f"dim:{name}": str(size) for name, size in other._asdict().items()}
    return h.section(data_section="serving")[
        h.div[map(_row, (speed, other_figure, memory_figure(memory)))],
        memory.fits is False and _more_gpus(tab),
        h.div(".fv-line")[
            button(f"Explore the {other.phase}", send("sizes", value=sizes), "fv-grow"),
            button("Sizes and GPUs", send("dialog", name="sizes"), "fv-grow"),
        ],
        h.div(".fv-line")[
            h.span(".fv-faint")["Start from"],
            button("one op a kernel", send("edit-schedule", source="unfused"), "fv-link"),
            button("vLLM's kernels", send("edit-schedule", source="serving"), "fv-link"),
        ],
    ]


def _more_gpus(tab: Tab) -> h.Node:
    if (gpus := fewest_gpus(tab.graph, tab.state.project.hardware)) is None:
        return hint("One node of these GPUs does not hold it. Try a larger GPU, or narrower weights.")
    return button(f"Open it on {gpus} GPUs", send("sizes", value={"tp": str(gpus)}), "fv-wide fv-primary")


def _row(figure: ServingFigure) -> h.Element:
    return h.div(".fv-row.fv-wraps", data_key=figure.label)[
        h.span(".fv-grow")[figure.label, h.small[figure.detail]],
        h.strong(class_={"bad": figure.is_bad})[figure.value],
    ]
