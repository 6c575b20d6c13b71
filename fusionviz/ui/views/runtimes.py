"""Runtimes: which one to deploy, and when compiling pays back."""

import htpy as h

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.formats.deployment_file import PROFILE_NAMES
from fusionviz.fusers.registry import all_fusers
from fusionviz.ir.errors import FusionvizError
from fusionviz.project.deployment import Deployment, Runtime
from fusionviz.render.hardware import runtimes as wording
from fusionviz.render.units import sentence
from fusionviz.tasks.deployment import deployment_of
from fusionviz.ui.downloads import FuserPendingError, assess_runtimes
from fusionviz.ui.elements import (
    button,
    cached,
    download,
    form,
    hint,
    labelled_select,
    live_input,
    plot,
    send,
    submit,
    table,
    text_input,
)
from fusionviz.workspace.commands.runtimes import FUSION_FACTOR
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_PROFILE_FIGURES = {
    "latency_budget_ms": ("Latency budget", "ms"),
    "memory_budget_mb": ("Memory budget", "MB"),
    "min_support": ("Least share of ops supported", "0 to 1"),
    "transfer_us": ("Host transfer", "µs"),
    "transfer_gb_s": ("Host link, if sizes count", "GB/s"),
    "sync_us": ("Synchronisation", "µs"),
    "dynamic_share": ("Share of dynamic shapes", "0 to 1"),
}
_RUNTIME_FIGURES = {
    "footprint_mb": ("Footprint", "MB"),
    "dispatch_us": ("Dispatch for each kernel", "µs"),
    "compile_ms": ("Compile time", "ms"),
    "latency_multiplier": ("Latency multiplier", ""),
}
_RUNTIME_TEXTS = {
    "mode": "Execution mode",
    "portability_risk": "Portability risk",
    "unsupported_op": "What happens to an unsupported op",
    "to_validate": "What must be validated",
    "remaining_risk": "The risk that remains",
}


def runtimes_page(tab: Tab) -> h.Node:
    if reason := rules_of(tab.graph).unsupported.get(Feature.DEPLOYMENT):
        return hint(sentence(reason))
    state, deployment = tab.state, deployment_of(tab.state.project)
    profile = deployment.profile
    profiles = list(dict.fromkeys((*PROFILE_NAMES, *tab.project.shelf.profiles, profile.name)))
    profile_fields = [
        live_input(
            tab, label, getattr(profile, name), send("profile-figure", name=name), unit, inputmode="decimal"
        )
        for name, (label, unit) in _PROFILE_FIGURES.items()
    ]
    return [
        h.div(".fv-fields")[
            labelled_select("Deployment profile", profiles, profile.name, send("profile")),
            live_input(tab, "Inferences", profile.inferences, send("profile-figure", name="inferences")),
            labelled_select("Baseline", list(deployment.runtimes), deployment.baseline, send("baseline")),
        ],
        h.details[h.summary["Edit profile"], h.div(".fv-fields")[profile_fields]],
        h.details[h.summary["Edit runtimes"], _runtime_form(tab, deployment)],
        cached(tab, "runtimes", (state, len(state.pending_fusers)), lambda: _decision(state)),
    ]


def _decision(state: State) -> h.Node:
    from fusionviz.render.hardware.runtime_figures import (  # Plotly is slow to import.
        payback_figure,
        stack_figure,
    )

    try:
        verdicts = assess_runtimes(state)
    except FuserPendingError as pending:
        return hint(sentence(str(pending)), " The fusers are still running." if state.pending_fusers else "")
    except FusionvizError as error:
        return h.p(".fv-problem", role="alert")[sentence(str(error))]
    choice, runtimes = verdicts.choice, verdicts.runtimes
    return [
        h.div(".fv-decision")[
            h.h2[wording.choice_text(verdicts)],
            choice is not None
            and bool(runtimes[choice].unsupported)
            and h.p(".bad")[wording.unsupported_text(runtimes[choice])],
            table(wording.runtime_rows(verdicts), list(runtimes).index(choice) if choice else None),
            [
                h.p[h.strong[name], ": ", h.span(class_={"bad": not runtimes[name].feasible})[why]]
                for name, why in wording.rejections(verdicts).items()
            ],
        ],
        h.div(".fv-pair")[
            h.div[h.h3["Dispatch stack"], plot(stack_figure(verdicts), 300)],
            h.div[h.h3["When compiling pays back"], plot(payback_figure(verdicts), 300)],
        ],
        hint(" ".join(wording.caveats(verdicts, state.project.graph, state.project.hardware))),
        h.div(".fv-line")[
            download("memo", "runtime-memo.md", "fv-primary"), download("table", "runtimes.csv")
        ],
    ]


def _runtime_form(tab: Tab, deployment: Deployment) -> h.Node:
    name = (
        tab.choices.runtime if tab.choices.runtime in deployment.runtimes else next(iter(deployment.runtimes))
    )
    runtime, figures = deployment.runtimes[name], dict(_RUNTIME_FIGURES)
    if runtime.fusion_factor is not None and runtime.schedule is None:
        figures["fusion_factor"] = "Ops in each launch", ""
    supported = ", ".join(runtime.supported_ops or ())
    fields: h.Node = [
        _schedule_choice(tab, name, runtime),
        [
            live_input(
                tab, label, getattr(runtime, key), send("runtime-figure", runtime=name, name=key), unit
            )
            for key, (label, unit) in figures.items()
        ],
        live_input(
            tab,
            "Supported op kinds and families",
            supported,
            send("runtime-ops", runtime=name),
            placeholder="all",
        ),
        [
            live_input(tab, label, getattr(runtime, key), send("runtime-text", runtime=name, name=key))
            for key, label in _RUNTIME_TEXTS.items()
        ],
    ]
    copy = text_input("Name of a copy", "", name="name"), submit("Add a copy")
    return [
        h.div(".fv-fields")[
            labelled_select("Runtime", list(deployment.runtimes), name, send("choose-value", name="runtime"))
        ],
        h.div(".fv-fields", data_key=name)[fields],
        h.div(".fv-fields")[
            form(tab, f"copy-{name}", send("copy-runtime", runtime=name), *copy, style="fv-fields"),
            len(deployment.runtimes) > 1 and button(f"Delete {name}", send("delete-runtime", runtime=name)),
            download("all runtimes", "deployment.json"),
        ],
    ]


def _schedule_choice(tab: Tab, name: str, runtime: Runtime) -> h.Element:
    options = {f"fuser:{each}": each for each in (*all_fusers(tab.graph), runtime.fuser) if each}
    options[FUSION_FACTOR] = "a plain fusion factor"
    options |= {f"own:{each}": f"yours: {each}" for each in (*tab.state.own, runtime.schedule) if each}
    chosen = (
        f"own:{runtime.schedule}"
        if runtime.schedule
        else f"fuser:{runtime.fuser}"
        if runtime.fuser
        else FUSION_FACTOR
    )
    return labelled_select("Its schedule", options, chosen, send("runtime-schedule", runtime=name))
