"""The Export view: is it right, and how do I take it with me?"""

from dataclasses import replace

import htpy as h

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.execute.verification import Verification
from fusionviz.formats.priced_for import PricedFor
from fusionviz.importers.model_file import ModelFile
from fusionviz.ir.graph import Graph
from fusionviz.render.export import checks
from fusionviz.render.units import sentence
from fusionviz.tasks.exports import code_obstacle, export_obstacle
from fusionviz.ui.elements import button, download, hint, send, table
from fusionviz.ui.views.gpu_timings import gpu_card
from fusionviz.ui.views.jobs import job_outcome
from fusionviz.ui.views.measuring import measure_card
from fusionviz.ui.views.slides import slides_card
from fusionviz.workspace.links import link_text
from fusionviz.workspace.open_project import Run
from fusionviz.workspace.tab import Tab

_MAIN_FILES = ("triton", "json", "project.json", "html")
_FILES = {
    "triton": ("Triton kernels", "A Python file that runs, checks and times the schedule on a GPU"),
    "triton:autotune": (
        "autotuned Triton",
        "The same, with the best few tiles of each kernel for Triton to time",
    ),
    "weights": ("weights", "The model's weights as .npz, under the names that the generated code takes"),
    "md": ("kernel notes", "Markdown for whoever writes the kernels: loops, buffers and traffic"),
    "loops": ("loop nests", "Every kernel's loop nest, as text"),
    "c": ("C file", "The schedule as C, with a function for each kernel"),
    "html": ("HTML file", "Your slides, graph and comparison, to explore in any browser with no server"),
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
    elif obstacle := code_obstacle(tab.graph):
        running = [h.section(".fv-card")[h.h2["No code"], hint(sentence(obstacle))], _verify_card(tab)]
    else:
        cards = [_verify_card(tab), measure_card(tab)]
        running = [gpu_card(tab), *cards] if tab.state.project.timings else [*cards, gpu_card(tab)]
    return h.div(".fv-split")[
        _files_card(tab), h.div(".fv-stack")[running, _link_card(tab), slides_card(tab)]
    ]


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
    buttons = {
        name: download(
            what, name, "fv-option", h.span(".fv-grow")[h.strong[what[:1].upper() + what[1:]], h.small[about]]
        )
        for name, (what, about) in files.items()
    }
    main = [buttons.pop(name) for name in _MAIN_FILES if name in buttons]
    return h.section(".fv-card")[
        h.h2[f"Download “{state.active}”"],
        hint(PricedFor.of(tab.graph, state.project.hardware).sentence),
        main,
        h.details[h.summary["More formats"], h.div(".fv-stack")[list(buttons.values())]],
    ]


def _is_offered(name: str, graph: Graph) -> bool:
    if name in ("triton", "triton:autotune", "c"):
        is_declared = any(op.declared for op in graph.ops)
        return rules_of(graph).supports(Feature.EXECUTION) and not (is_declared or code_obstacle(graph))
    if name == "weights":
        return isinstance(graph.open_source, ModelFile)
    return name != "onnx" or not export_obstacle(graph)


def _link_card(tab: Tab) -> h.Element:
    state, name = tab.state, tab.project.row.name
    if (
        text := tab.memo("link", (state, name), lambda: link_text(replace(state.project, name=name)))
    ) is None:
        content: h.Node = hint("This project is too large for a link. Send the project file instead.")
    else:
        content = [
            hint(
                "The link carries the graph, the device, the schedules and slides. It opens as a new project."
            ),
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
