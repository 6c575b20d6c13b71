"""The Export view: is it right, and how do I take it with me?"""

import htpy as h

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.execute.verification import Verification
from fusionviz.formats.priced_for import PricedFor
from fusionviz.importers.model_file import ModelFile
from fusionviz.ir.graph import Graph
from fusionviz.project.performance import devices
from fusionviz.render.export import checks
from fusionviz.render.units import sentence
from fusionviz.tasks.exports import export_obstacle
from fusionviz.tasks.measurement import Timings, measuring_warnings
from fusionviz.ui.elements import button, download, hint, plot, send, table, toggle
from fusionviz.ui.views.gpu_timings import gpu_card
from fusionviz.ui.views.jobs import job_outcome
from fusionviz.workspace.commands.checks import timed_names
from fusionviz.workspace.links import link_text
from fusionviz.workspace.open_project import Run
from fusionviz.workspace.tab import Tab

_FILES = {
    "triton": ("Triton kernels", "A Python file that runs, checks and times the schedule on a GPU"),
    "weights": ("weights", "The model's weights as .npz, under the names that the generated code takes"),
    "md": ("kernel notes", "Markdown for whoever writes the kernels: loops, buffers and traffic"),
    "loops": ("loop nests", "Every kernel's loop nest, as text"),
    "c": ("C file", "The schedule as C, with a function for each kernel"),
    "html": ("HTML report", "The graph, charts and comparison, in one file that opens offline"),
    "csv": ("kernel table", "CSV, with a row for each kernel"),
    "comparison.csv": ("comparison", "CSV, with your schedules and every fuser's"),
    "onnx": ("ONNX model", "The model, with a function for each kernel"),
    "trace": ("trace", "The timeline, for Perfetto"),
    "svg": ("SVG", "The graph as a picture"),
    "dot": ("DOT", "The graph for Graphviz"),
}


def export_view(tab: Tab) -> h.Element:
    if reason := rules_of(tab.graph).unsupported.get(Feature.EXECUTION):
        running: h.Node = h.section(".fv-card")[hint(sentence(reason))]
    else:
        cards = [_verify_card(tab), _measure_card(tab)]
        running = [gpu_card(tab), *cards] if tab.state.project.timings else [*cards, gpu_card(tab)]
    return h.div(".fv-split")[_files_card(tab), h.div(".fv-stack")[running, _link_card(tab)]]


def _files_card(tab: Tab) -> h.Element:
    state, noun = tab.state, rules_of(tab.graph).schedule_format
    files = {
        "json": (noun, "JSON that fusionviz and your own scripts read"),
        "project.json": ("project", "The graph, the device and all your schedules"),
    } | {name: words for name, words in _FILES.items() if _is_offered(name, tab.graph)}
    if state.pending_fusers:
        files |= {
            name: (files[name][0], "Made once the fusers have finished")
            for name in ("html", "comparison.csv")
        }
    return h.section(".fv-card")[
        h.h2[f"Download “{state.active}”"],
        hint(PricedFor.of(tab.graph, state.project.hardware).sentence),
        [
            download(
                what,
                name,
                "fv-option",
                h.span(".fv-grow")[h.strong[what[:1].upper() + what[1:]], h.small[about]],
            )
            for name, (what, about) in files.items()
        ],
    ]


def _is_offered(name: str, graph: Graph) -> bool:
    if name in ("triton", "c"):
        return rules_of(graph).supports(Feature.EXECUTION) and not any(op.declared for op in graph.ops)
    if name == "weights":
        return isinstance(graph.open_source, ModelFile)
    return name != "onnx" or not export_obstacle(graph)


def _link_card(tab: Tab) -> h.Element:
    state = tab.state
    if (text := tab.memo("link", state, lambda: link_text(state.project))) is None:
        content: h.Node = hint("This project is too large for a link. Send the project file instead.")
    else:
        content = [
            hint("The link carries the graph, the device and your schedules. It opens as a new project."),
            h.div(".fv-line")[
                h.input(".fv-grow", readonly=True, aria_label="Link", data_link=f"?share={text}"),
                button("Copy link", {"data-copy-link": f"?share={text}"}),
            ],
        ]
    return h.section(".fv-card")[h.h2["Share"], content]


def _verify_card(tab: Tab) -> h.Element:
    def is_current(run: Run) -> bool:
        return run.state.bench is tab.state.bench and run.state.project.schedule == tab.state.project.schedule

    return h.section(".fv-card")[
        h.h2["Is it right?"],
        hint(
            "Verify runs the schedule with NumPy, tile by tile, through an explicit fast memory. "
            "The results must match plain evaluation, and the bytes that are counted must equal the price."
        ),
        h.div(".fv-line")[
            button("Verify this schedule", send("verify"), "fv-primary"),
            button("Watch a kernel tile by tile", send("view", name="explore", dock="player")),
        ],
        job_outcome(tab, "verify", is_current, _verification),
    ]


def _verification(run: Run, result: Verification) -> h.Node:
    verdict, *lines = checks.verification_lines(result)
    rows = checks.count_rows(result)
    return [
        h.div(".fv-decision", data_verified=str(result.ok).lower())[
            h.h3(class_="good" if result.ok else "bad")[verdict], [h.p[line] for line in lines]
        ],
        h.div(".fv-scrolls")[table(rows, actions=[send("show-kernel", index=at) for at in range(len(rows))])],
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
        h.h2["How long does it really take?"],
        hint(
            "Measure times schedules on this machine, as compiled C on one thread, beside one op per kernel."
        ),
        h.div(".fv-line.fv-wraps")[h.span(".fv-faint")["Schedules"], choices],
        h.div(".fv-line")[
            button("Measure", send("measure"), "fv-primary"),
            button("Calibrate", send("calibrate"), title="Measure this machine, and take it as the device"),
        ],
        [hint(sentence(each)) for each in measuring_warnings(project.hardware)],
        job_outcome(tab, "calibrate", lambda run: True, lambda run, result: None),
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
