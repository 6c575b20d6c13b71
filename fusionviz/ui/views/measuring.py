"""Timing schedules on this machine's CPU, and calibrating a device for it."""

import htpy as h

from fusionviz.project.performance import devices
from fusionviz.render.export import checks
from fusionviz.render.units import sentence
from fusionviz.tasks.measurement import Timings, measuring_warnings
from fusionviz.ui.elements import button, download, hint, plot, send, table, toggle
from fusionviz.ui.views.jobs import job_outcome
from fusionviz.workspace.commands.checks import timed_names
from fusionviz.workspace.open_project import Run
from fusionviz.workspace.tab import Tab


def measure_card(tab: Tab) -> h.Node:
    """A CPU's times say nothing about a real GPU or accelerator, so there only saved speed-ups are shown."""
    hardware = tab.state.project.hardware
    if hardware.clock_hz is None or hardware.kind == "cpu":
        return _measure_card(tab)
    return bool(tab.state.project.performance) and h.section(".fv-card")[_database(tab)]


def calibration(tab: Tab) -> h.Node:
    return [
        button("Calibrate", send("calibrate"), title="Measure this machine's CPU, and take it as the device"),
        job_outcome(tab, "calibrate", lambda run: True, lambda run, result: None),
    ]


def _measure_card(tab: Tab) -> h.Element:
    names, project = timed_names(tab), tab.state.project
    choices = [
        toggle(
            name, send("choose", timed=sorted(set(names) ^ {name})), name in names, aria_label=f"Time {name}"
        )
        for name in tab.state.entries
        if name != "unfused"
    ]
    return h.section(".fv-card")[
        h.h2["How long does it take on this CPU?"],
        hint(
            "Measure times schedules on this machine, as compiled C on one thread, beside one op per kernel."
        ),
        h.div(".fv-line.fv-wraps")[h.span(".fv-faint")["Schedules"], choices],
        h.div(".fv-line.fv-wraps")[button("Measure", send("measure"), "fv-primary"), calibration(tab)],
        [hint(sentence(each)) for each in measuring_warnings(project.hardware)],
        job_outcome(tab, "measure", lambda run: run.has_same_schedules(tab.state), _timings),
        _database(tab),
    ]


def _timings(run: Run, timings: Timings) -> h.Node:
    from fusionviz.render.export.timing_figure import timing_figure  # Plotly takes a while to import.

    results = timings.results
    return [
        table(checks.timing_rows(results)),
        h.p[f"{timings.method} {checks.agreement_text(results)}"],
        [h.p[sentence(note)] for note in timings.notes],
        h.div(".fv-pair")[
            [
                plot(timing_figure(results, by_kernel=by_kernel), 280, data_schedules=True)
                for by_kernel in (False, True)
            ]
        ],
        download("measurements", "measurements.csv"),
    ]


def _database(tab: Tab) -> h.Node:
    if not (database := tab.state.project.performance):
        return None
    return h.details[
        h.summary["Performance database"],
        hint("The speed-ups of the patterns that were timed as kernels. Open a saved database to add to it."),
        table(checks.speed_up_rows(database)),
        h.div(".fv-line.fv-wraps")[
            [
                button(f"Let patterns use those of {each}", send("use-speed-ups", device=each))
                for each in devices(database)
            ],
            download("database", "performance.json"),
        ],
    ]
