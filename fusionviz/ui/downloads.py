"""The files that the page offers. Each is made when it is asked for, from the state at that moment."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import Entry, beside_fusers
from fusionviz.cost.rules import rules_of
from fusionviz.formats.action_list import actions_data
from fusionviz.formats.deployment_file import deployment_data
from fusionviz.formats.hardware_file import hardware_file_data
from fusionviz.formats.patterns_file import pattern_options_data
from fusionviz.formats.performance_file import performance_data
from fusionviz.formats.project_file import project_data
from fusionviz.formats.text import dump_json
from fusionviz.fusers.registry import fuser_name
from fusionviz.ir.errors import FusionvizError
from fusionviz.render.export.csv_tables import comparison_csv, runtimes_csv
from fusionviz.render.hardware.runtimes import memo
from fusionviz.render.hardware.sweep_tables import sweep_csv
from fusionviz.render.units import count_text, sentence
from fusionviz.runtimes.assessment import RuntimeComparison, assess
from fusionviz.tasks.deployment import deployment_of
from fusionviz.tasks.exports import EXPORTS, Subject
from fusionviz.ui.offline.document import state_html
from fusionviz.workspace import turns
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_ENDINGS = {
    "csv": "kernels.csv",
    "trace": "trace.json",
    "onnx": "fused.onnx",
    "loops": "loops.txt",
    "triton": "kernels.py",
    "weights": "weights.npz",
}


class Download(NamedTuple):
    file_name: str
    content: str | bytes


class FuserPendingError(FusionvizError):
    """A runtime uses a fuser that has no schedule yet."""


def assess_runtimes(state: State) -> RuntimeComparison:
    fusers = state.fusers

    def fused_by(spelling: str) -> Entry:
        if (entry := fusers.get(fuser_name(spelling))) is None:
            raise FuserPendingError(f"there is no schedule from {spelling} yet")
        return entry

    return assess(state.project.graph, deployment_of(state.project), state.own, fused_by)


def make_download(tab: Tab, name: str) -> Download:
    """This may take long, so it holds the library's lock only to read the state."""
    with tab.library.lock:
        opened, state = tab.project, tab.state
        actions, runs = opened.steps.actions, dict(opened.runs)
    project = state.project
    stem = re.sub(r"[^\w.-]+", "-", opened.row.name).strip("-.") or "fusionviz"

    def check_tab_is_open() -> None:
        if tab not in tab.library.tabs:
            raise FusionvizError("the tab was closed")

    def give_way() -> None:
        check_tab_is_open()
        turns.wait_for_turn()

    def all_fusers() -> dict[str, Entry]:
        state.wait_for_fusers(check_tab_is_open)
        return state.fusers

    def result(kind: str) -> Any:
        run = runs.get(kind)
        if run is None or run.job.result is None or not run.has_same_schedules(state):
            raise FusionvizError("the project has changed since the last run, so run it again")
        return run.job.result

    def verdicts() -> RuntimeComparison:
        state.wait_for_fusers(check_tab_is_open)
        return assess_runtimes(state)

    name, _, option = name.partition(":")  # Triton takes "autotune", or what to export alone after "only=".
    if name in EXPORTS or name == "html":
        ending = (
            f"{rules_of(project.graph).schedule_format}.json" if name == "json" else _ENDINGS.get(name, name)
        )
        warnings: list[str] = []
        if name == "html":
            state.wait_for_fusers(check_tab_is_open)
            content: str | bytes = state_html(state, opened.row.name, warnings.append, give_way)
        else:
            only = option.removeprefix("only=") if option.startswith("only=") else None
            content = EXPORTS[name](Subject(state.entry, warnings.append, only, option == "autotune"))
        made = Download(f"{stem}.{ending}", content)
        with tab.library.lock:
            tab.notice = _warnings_notice(made.file_name, warnings) if warnings else None
        tab.wake()
        return made
    files: dict[str, Callable[[], str]] = {
        "project.json": lambda: dump_json(project_data(replace(project, name=opened.row.name))),
        "hardware.json": lambda: dump_json(hardware_file_data(project.hardware)),
        "actions.json": lambda: dump_json(actions_data(actions)),
        "patterns.json": lambda: dump_json(pattern_options_data(project.fuser_options.get("patterns", {}))),
        "performance.json": lambda: dump_json(performance_data(project.performance)),
        "deployment.json": lambda: dump_json(deployment_data(deployment_of(project))),
        "runtime-memo.md": lambda: memo(verdicts(), project.graph, project.hardware),
        "runtimes.csv": lambda: runtimes_csv(verdicts(), project.graph, project.hardware),
        "comparison.csv": lambda: comparison_csv(beside_fusers(state.own, all_fusers())),
        "measurements.csv": lambda: result("measure").to_csv(),
        "sweep.csv": lambda: sweep_csv(result("sweep"), project.hardware, project.graph),
    }
    if name not in files:
        raise FusionvizError(f"There is no download “{name}”.")
    return Download(f"{stem}.{name}", files[name]())


def _warnings_notice(file_name: str, warnings: Sequence[str]) -> Notice:
    text = f"{file_name} has {count_text(len(warnings), 'warning')}."
    if len(warnings) > 1:
        return Notice(text, "refused", details=tuple(map(sentence, warnings)))
    return Notice(f"{text} {sentence(warnings[0])}", "refused")
