"""Improve: a search from the user's schedule, whose result is never worse than a step that is listed."""

from dataclasses import replace
from time import monotonic, sleep

from fusionviz.analysis.comparison import Entry, price_entry, run_fuser
from fusionviz.fusers.fuser import Context
from fusionviz.fusers.registry import find_fuser
from fusionviz.render.compare.ranking import bound_text
from fusionviz.render.units import sentence, time_text
from fusionviz.search.run import Candidate
from fusionviz.workspace.background import start_job
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.notices import Notice, Offer
from fusionviz.workspace.tab import Tab

_LONGEST_WAIT_SECONDS = 5.0


def start_improving(tab: Tab, seconds: float | None) -> None:
    """`seconds` takes the place of the search's own time limit."""
    opened, workspace, start = tab.project, tab.workspace, tab.state
    options = dict(start.project.fuser_options.get("search", {}))
    if seconds is not None:
        options["time_limit"] = seconds
    limit = find_fuser("search").parse(options)["time_limit"]

    def best_step() -> Candidate | None:
        advice = opened.advice_for(start)
        steps = advice.suggestions if advice else ()
        return Candidate(steps[0].schedule, steps[0].cost) if steps else None

    def wait_for_steps(job: Job[Entry]) -> None:
        """The best step is a good start, and the two jobs would only slow each other down."""
        deadline, steps = monotonic() + min(limit, _LONGEST_WAIT_SECONDS), opened.runs.get("advice")
        while steps and steps.job.is_running and monotonic() < deadline and not job.is_asked_to_stop():
            sleep(0.02)

    def search(job: Job[Entry]) -> Entry:
        wait_for_steps(job)
        model, step, has_rivals = start.bench.background_model, best_step(), start.bench.runs.has_started
        rivals = [entry.candidate for entry in start.fusers.values()] if has_rivals else None
        context = Context((step or start.entry).schedule, rivals, job.report_search)
        with model.watched(job.checkpoint):
            return run_fuser(model, "search", options, context)

    def take(found: Entry) -> Notice:
        # The list of steps may have grown during the search, which also knows nothing of measured times.
        if (step := best_step()) and _is_better(
            listed := price_entry(start.bench.model, step.schedule), found
        ):
            found = replace(listed, fusion=found.fusion and replace(found.fusion, optimal=False))
        ending, offers = _ending(found, limit)
        if not _is_better(found, start.entry):
            outcome = "Found nothing better so far." if ending else "Found nothing better."
            texts = outcome, ending, bound_text(found), *map(sentence, found.warnings)
            return Notice(" ".join(filter(None, texts)), offers=offers)
        if not run.still_fits(workspace.state):
            return Notice("Nothing was improved: the schedule or the device changed meanwhile.", "refused")
        name = workspace.set_schedule(found.schedule, start.active)
        texts = f"Improved “{name}”{_change_text(start.entry, found)}.", ending, bound_text(found)
        return Notice(" ".join(filter(None, texts)), offers=(*offers, opened.undo_offer()))

    start_job(tab, "improve", "Improving", search, take)
    run = opened.runs["improve"]


def _is_better(entry: Entry, other: Entry) -> bool:
    """In a profile, a kernel that is as it ran counts with its measured time."""
    if entry.cost.feasible and other.cost.feasible:
        return entry.expected_latency < other.expected_latency
    return entry.beats(other)


def _ending(found: Entry, limit: float) -> tuple[str, tuple[Offer, ...]]:
    """Why the search ended before it was done, and an offer to go on. Both are empty if it was done."""
    cause = found.statistics["ended_by"]
    if cause == "request":
        return "The search was stopped.", (Offer("Go on", "improve"),)
    if cause != "time limit":
        return "", ()
    longer = max(2 * limit, 1)
    offer = Offer(f"Go on for {longer:,g} s", "improve", {"seconds": longer})
    return f"The search ran out of time after {limit:,g} s.", (offer,)


def _change_text(before: Entry, after: Entry) -> str:
    old, new = (time_text(each.expected_latency, each.cost.hardware) for each in (before, after))
    if not after.cost.feasible:
        return ", but it still does not fit"
    return f" from {old} to {new}" if before.cost.feasible else f", which now fits and takes {new}"
