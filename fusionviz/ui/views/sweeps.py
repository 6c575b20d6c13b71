"""Sweeps: every schedule's latency as one figure of the device, or one size of the graph, changes."""

import htpy as h

from fusionviz.analysis.sweeps import Sweep
from fusionviz.render.hardware.sweep_tables import crossing_lines
from fusionviz.tasks.sweeps import default_range
from fusionviz.ui.elements import download, form, hint, labelled_select, plot, send, submit, text_input
from fusionviz.ui.views.jobs import job_outcome
from fusionviz.workspace.open_project import Run
from fusionviz.workspace.tab import Tab

_FIGURES = {
    "fast-memory": "Fast memory",
    "bandwidth": "Bandwidth",
    "launch": "Launch cost",
    "front": "Front of latency against fast memory",
}


def sweeps_page(tab: Tab) -> h.Node:
    choices = _FIGURES | {name: f"Dimension {name}" for name in tab.state.bench.dimensions}
    over = tab.choices.sweep_over if tab.choices.sweep_over in choices else "fast-memory"
    least, most, unit = tab.memo(
        "range", (tab.state.bench, over), lambda: default_range(tab.state.project, over)
    )
    return [
        hint(
            "A curve for each of your schedules and each fuser's. Automatic tiles are chosen afresh, "
            "and at other sizes so are those that a fuser chose."
        ),
        h.div(".fv-fields")[
            labelled_select("Sweep over", choices, over, send("choose-value", name="sweep_over")),
            form(
                tab,
                f"sweep-{over}",
                send("sweep", over=over),
                text_input("From", least, unit, name="from", inputmode="decimal"),
                text_input("To", most, unit, name="to", inputmode="decimal"),
                submit("Sweep", "fv-primary"),
                style="fv-fields",
            ),
        ],
        job_outcome(tab, "sweep", lambda run: run.has_same_schedules(tab.state), _result),
    ]


def _result(run: Run, sweep: Sweep) -> h.Node:
    from fusionviz.render.hardware.sweep_figure import sweep_figure  # Plotly takes a while to import.

    hardware = run.state.project.hardware
    if not sweep.points:
        return hint("Nothing fits in that range.")
    return [
        plot(sweep_figure(sweep, hardware), 420),
        h.div[[h.p[line] for line in crossing_lines(sweep, hardware)]],
        download("sweep", "sweep.csv"),
    ]
