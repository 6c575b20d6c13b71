"""Starts a project's background jobs, and brings their results back under the library's lock."""

from collections.abc import Callable, Iterator
from time import thread_time
from typing import Any

from fusionviz.analysis.serving import PricedPhase, StepSizes
from fusionviz.analysis.suggestions import Advice, refined_advice
from fusionviz.cost.protocol import CostModel
from fusionviz.edits import at_other_sizes
from fusionviz.ir.errors import FusionvizError
from fusionviz.render.units import sentence
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.library import Library
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.open_project import OpenProject, Run
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_REFINING_SECONDS = 1.0
"""Until every candidate is priced, the list of next steps is brought up to date about this often."""
_HEAD_START_SECONDS = 3.0
"""The fusers wait for the next steps until those are complete, or have had this much processor time."""


def start_job(
    tab: Tab,
    kind: str,
    title: str,
    work: Callable[[Job[Any]], Any],
    on_result: Callable[[Any], Notice | None] = lambda result: None,
    *,
    needs_machine: bool = False,
) -> None:
    """The job belongs to the tab's present project, whatever the tab shows by the time that it ends."""
    library, opened = tab.library, tab.project
    if (earlier := opened.runs.get(kind)) and earlier.job.is_running:
        earlier.job.cancel()

    def on_end(job: Job[Any]) -> None:
        with library.lock:
            if job.is_cancelled:
                return
            try:
                notice = on_result(job.result) if job.error is None else None
            except FusionvizError as error:
                notice = Notice(sentence(str(error)), "refused")
            if job.error and kind == "improve":
                notice = Notice(f"Nothing was improved: {job.error}.", "refused")
            if notice:
                library.announce(opened, notice)
            library.save_soon()

    opened.runs[kind] = Run(
        Job(title, work, on_end, library.notify, needs_machine=needs_machine), opened.state
    )
    opened.runs[kind].job.start()


def follow_state(library: Library, opened: OpenProject) -> None:
    """Bring the background work in line with the project's present state.

    On a new graph or device the next steps get a head start on the fusers, since the user is waiting.
    """
    state = opened.state
    improvement = opened.runs.get("improve")
    if improvement and improvement.is_under_way and not improvement.still_fits(state):
        improvement.job.cancel()
        library.announce(opened, Notice("Improve was stopped, because its schedule or the device changed."))
    earlier = opened.runs.get("advice")
    if earlier and earlier.state is state:
        return
    if earlier:
        earlier.job.cancel()
    if state.bench.runs.has_started:
        state.bench.runs.start(state.project.fuser_options, library.notify)
    other_phase = _price_other_phase(library, opened) if StepSizes.of(state.project.graph) else None

    def start_fusers(job: Job[None]) -> None:
        with library.lock:
            if not job.is_cancelled:
                state.bench.runs.start(state.project.fuser_options, library.notify)

    def advise(job: Job[None]) -> None:
        if other_phase:
            other_phase.wait()  # It is short, and the suggestions would slow it down.
        model = state.bench.background_model
        job.checkpoint()
        with model.watched(job.checkpoint):
            for advice in next_steps(model, state):
                with library.lock:
                    if not job.is_cancelled:
                        opened.advice = state, advice
                if thread_time() > _HEAD_START_SECONDS:
                    start_fusers(job)
                library.notify()

    opened.runs["advice"] = Run(Job("Looking for next steps", advise, start_fusers, library.notify), state)
    opened.runs["advice"].job.start()


def next_steps(model: CostModel, state: State) -> Iterator[Advice]:
    allows = state.bench.lesson.allows if state.bench.lesson else None
    return refined_advice(model, state.entry, _REFINING_SECONDS, scopes=state.bench.scopes, allows=allows)


def _price_other_phase(library: Library, opened: OpenProject) -> Job[Any]:
    state, earlier = opened.state, opened.runs.get("other phase")
    if earlier:
        earlier.job.cancel()

    def price(job: Job[PricedPhase | None]) -> PricedPhase | None:
        job.checkpoint()
        if (model := state.bench.other_phase) is None or (step := StepSizes.of(model.graph)) is None:
            return None
        with model.watched(job.checkpoint):
            return PricedPhase(step, model.price(at_other_sizes(model, state.project.schedule)))

    opened.runs["other phase"] = Run(
        Job("Pricing the other phase", price, lambda job: None, library.notify), state
    )
    return opened.runs["other phase"].job.start()
