"""Which runtime to deploy, and when compiling pays back. It takes the graph's place on the screen."""

from collections.abc import Callable
from dataclasses import replace
from html import escape
from typing import Any

import streamlit as st

from fusionviz.analysis.comparison import Entry
from fusionviz.formats.deployment_file import PROFILE_NAMES, deployment_data, read_profile
from fusionviz.formats.text import dump_json
from fusionviz.fusers.registry import all_fusers, fuser_name
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.op_table import OP_RULES, Family
from fusionviz.project.deployment import Deployment, Runtime
from fusionviz.render.compare.ranking import table_html
from fusionviz.render.hardware import runtimes as wording
from fusionviz.render.hardware.runtime_figures import payback_figure, stack_figure
from fusionviz.render.units import sentence
from fusionviz.runtimes.assessment import Verdicts, assess, refuse_contest
from fusionviz.tasks import deployment as deploying
from fusionviz.ui.widgets import as_text, bound, choice, reported
from fusionviz.workspace.session import Session

_PROFILE_FIELDS = {
    "latency_budget_ms": "Latency budget (ms)",
    "memory_budget_mb": "Memory budget (MB)",
    "min_support": "Least kernel support (0 to 1)",
    "transfer_us": "Host transfer (µs)",
    "transfer_gb_s": "Host link (GB/s; 0: sizes do not count)",
    "sync_us": "Synchronisation (µs)",
    "dynamic_share": "Share of dynamic shapes (0 to 1)",
}
_RUNTIME_FIGURES = {
    "footprint_mb": "Footprint (MB)",
    "dispatch_us": "Dispatch for each kernel (µs)",
    "compile_ms": "Compile time (ms)",
    "latency_multiplier": "Latency multiplier",
}
_RUNTIME_WORDS = {
    "mode": "Execution mode",
    "portability_risk": "Portability risk",
    "unsupported_op": "What happens to an unsupported op",
    "to_validate": "What must be validated",
    "remaining_risk": "The risk that remains",
}
_FACTOR = "a plain fusion factor"
_CHART_HEIGHT = 290

Change = Callable[[Deployment, Any], Deployment]


class _NotYetError(Exception):
    pass


def show_runtimes(session: Session) -> None:
    st.html("<style>.fv-work { display: none !important; }</style>")
    state = session.workspace.state
    deployment = deploying.deployment_of(state.project)

    def fused_by(spelling: str) -> Entry:
        if (entry := state.fusers.get(fuser_name(spelling))) is None:
            raise _NotYetError(spelling)
        return entry

    try:
        refuse_contest(session.graph)
        controls = _show_controls(session, deployment)
        verdicts = assess(session.graph, deployment, state.own, fused_by)
    except _NotYetError as missing:
        st.info(as_text(f"There is no schedule from {missing} yet. The sidebar shows how the fusers stand."))
    except FusionvizError as error:
        st.warning(as_text(sentence(str(error))))
    else:
        text = wording.memo(verdicts, session.graph, state.project.hardware)
        controls.download_button("Download memo", text, "runtime-memo.md", type="primary", on_click="ignore")
        _show_verdicts(verdicts)
        st.caption(as_text(" ".join(wording.caveats(verdicts, session.graph, state.project.hardware)[:-1])))


def _show_verdicts(verdicts: Verdicts) -> None:
    choice_, names = verdicts.choice, list(verdicts.runtimes)
    lines = [f"<p><b>{escape(wording.choice_text(verdicts))}</b></p>"]
    if choice_ and verdicts.runtimes[choice_].unsupported:
        lines.append(f'<p class="bad">{escape(wording.unsupported_text(verdicts.runtimes[choice_]))}</p>')
    lines.append(table_html(wording.runtime_rows(verdicts), names.index(choice_) if choice_ else None))
    for name, why in wording.rejections(verdicts).items():
        tone = "" if verdicts.runtimes[name].feasible else "bad"
        lines.append(f'<p><b>{escape(name)}</b>: <span class="{tone}">{escape(why)}</span></p>')
    st.html(f'<div class="fv-decision">{"".join(lines)}</div>')
    charts = {"Dispatch stack": stack_figure, "When compiling pays back": payback_figure}
    for column, (heading, draw) in zip(st.columns(2), charts.items(), strict=True):
        with column.container(gap=None):
            st.html(f'<div class="fv-heading">{heading}</div>')
            st.plotly_chart(
                draw(verdicts), key=heading, height=_CHART_HEIGHT, config={"displayModeBar": False}
            )


def _editor(session: Session, change: Change) -> Callable[[Any], None]:
    def edit(value: Any) -> None:
        project = session.workspace.project
        session.workspace.open(replace(project, deployment=change(deploying.deployment_of(project), value)))

    return reported(session, edit)


def _show_controls(session: Session, deployment: Deployment) -> Any:
    """Returns their row."""
    profile, row = deployment.profile, st.container(horizontal=True, vertical_alignment="bottom")
    with row:
        names = list(dict.fromkeys((*PROFILE_NAMES, profile.name)))
        choose = _editor(session, lambda old, name: replace(old, profile=read_profile(name)))
        choice("Deployment profile", names, profile.name, choose, width=160)
        count = _editor(
            session, lambda old, value: replace(old, profile=replace(old.profile, inferences=value))
        )
        st.number_input(
            "Inferences",
            value=profile.inferences,
            step=1000,
            width=150,
            **bound("inferences", profile.inferences, count),
        )
        rebase = _editor(session, lambda old, name: replace(old, baseline=name))
        choice("Baseline", list(deployment.runtimes), deployment.baseline, rebase, width=180)
        with st.popover("Edit profile"):
            for name, label in _PROFILE_FIELDS.items():
                _show_number(session, f"profile-{name}", label, getattr(profile, name), _profile_change(name))
        with st.popover("Edit runtimes"):
            _show_runtime(session, deployment)
    return row


def _profile_change(field: str) -> Change:
    return lambda old, value: deploying.with_profile(
        old, **{field: (value or None) if field == "transfer_gb_s" else value}
    )


def _show_number(session: Session, key: str, label: str, value: float | None, change: Change) -> None:
    shown = float(value or 0)
    st.number_input(label, value=shown, step=0.1, format="%g", **bound(key, shown, _editor(session, change)))


def _show_runtime(session: Session, deployment: Deployment) -> None:
    name = st.selectbox("Runtime", list(deployment.runtimes), width=620)
    runtime, key = deployment.runtimes[name], f"runtime-{list(deployment.runtimes).index(name)}"

    def change(field: str, read: Callable[[Any], Any] = lambda value: value) -> Change:
        return lambda old, value: deploying.with_runtime(old, name, **{field: read(value)})

    figures, words = st.columns(2)
    with figures:
        _show_schedule_choice(session, name, runtime, key)
        if runtime.fusion_factor is not None and runtime.schedule is None:
            _show_number(
                session, f"{key}-factor", "Ops in each launch", runtime.fusion_factor, change("fusion_factor")
            )
        for field, label in _RUNTIME_FIGURES.items():
            _show_number(session, f"{key}-{field}", label, getattr(runtime, field), change(field))
    with words:
        for field, label in _RUNTIME_WORDS.items():
            text = getattr(runtime, field)
            st.text_input(label, text, **bound(f"{key}-{field}", text, _editor(session, change(field))))
    supported, kinds = (
        list(dict.fromkeys(runtime.supported_ops or ())),
        dict.fromkeys([*map(str, Family), *OP_RULES]),
    )
    support = _editor(session, change("supported_ops", lambda chosen: tuple(chosen) or None))
    st.multiselect(
        "Supported op kinds and families",
        list(kinds),
        supported,
        placeholder="All",
        **bound(f"{key}-ops", supported, support),
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        copy = _editor(session, lambda old, text: deploying.with_copy(old, name, text))
        st.text_input("Add a copy", placeholder="Its name, then Enter", **bound("runtime-copy", "", copy))
        st.button("Delete runtime", on_click=_editor(session, deploying.without_runtime), args=(name,))
        st.download_button(
            "Download all", dump_json(deployment_data(deployment)), "deployment.json", on_click="ignore"
        )


def _show_schedule_choice(session: Session, name: str, runtime: Runtime, key: str) -> None:
    ways: dict[str, dict[str, Any]] = {
        fuser: {"schedule": None, "fuser": fuser, "fusion_factor": None}
        for fuser in (*all_fusers(session.graph), runtime.fuser)
        if fuser
    }
    ways[_FACTOR] = {"schedule": None, "fuser": None, "fusion_factor": runtime.fusion_factor or 2.0}
    own = (*session.workspace.project.schedules, runtime.schedule)
    ways |= {f"yours: {schedule}": {"schedule": schedule} for schedule in own if schedule}
    now = f"yours: {runtime.schedule}" if runtime.schedule else runtime.fuser or _FACTOR
    change = _editor(session, lambda old, way: deploying.with_runtime(old, name, **ways[way]))
    st.selectbox("Its schedule", list(ways), list(ways).index(now), **bound(f"{key}-schedule", now, change))
