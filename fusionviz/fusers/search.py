"""The fuser that searches for the best schedule within a time limit. `fusionviz.search` does the work."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from math import inf
from typing import Any

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.locks import pin_locked_tiles, unpin_locked_tiles, with_locked_kernels
from fusionviz.fusers.agglomeration import Agglomeration
from fusionviz.fusers.fuser import Context, Decision, Fuser, Fusion
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.project.fuser_options import FUSER_OPTIONS
from fusionviz.search.budget import Budget
from fusionviz.search.run import Candidate, Outcome, Search

_is_rival = ContextVar("is_rival", default=False)
"""Set while a search runs a user's fuser, so that one which calls the search does not recurse forever."""


class SearchFuser(Fuser):
    def parse(self, options: Mapping[str, Any]) -> dict[str, Any]:
        values = super().parse(options)
        # A limit on iterations is meant to make the result repeatable, so it turns the default time limit
        # off.
        return (
            values | {"time_limit": inf} if values["iterations"] and "time_limit" not in options else values
        )


def search_fuser(all_fusers: Callable[[Graph], Mapping[str, Fuser]]) -> Fuser:
    return SearchFuser(
        partial(_fuse, all_fusers),
        "Searches grouping, order, tiles, retention and recomputation, and says how far from optimal it is.",
        FUSER_OPTIONS["search"],
        searches=True,
    )


def _fuse(
    all_fusers: Callable[[Graph], Mapping[str, Fuser]],
    model: CostModel,
    context: Context,
    time_limit: float,
    seed: int,
    iterations: int,
) -> Fusion:
    budget = Budget(time_limit, iterations or inf, context.progress)
    start = context.start
    rivals: Iterable[Candidate]
    rivals = _rivals(all_fusers(model.graph), model, budget) if context.rivals is None else context.rivals
    if model.hardware.gpu_rules:  # Results that are handed over take no time, so they come first.
        rivals = chain(_merged(model), rivals) if context.rivals is None else chain(rivals, _merged(model))
    if start is not None and any(kernel.locked for kernel in start.kernels):
        start = pin_locked_tiles(start, model.price(start))
        rivals = _with_locks(model, rivals, start)
    outcome = Search(model, budget, seed, start).run(rivals)
    schedule, cost = outcome.best
    if context.start is not None:
        schedule = _with_stock_kept(model, unpin_locked_tiles(model, schedule, context.start), context.start)
    found = "the best possible schedule" if outcome.optimal else "the fastest schedule that it found"
    warnings = [] if cost.feasible else [_why_nothing_fits(model, outcome)]
    if outcome.is_stuck:
        warnings.append("nothing was tried: the search cannot work around the locked kernels; unlock some")
    statistics: dict[str, Any] = {"iterations": budget.iterations, "ended_by": outcome.ended_by}
    return Fusion(
        schedule,
        tuple(_decisions(schedule, f"they share a kernel in {found}")),
        statistics,
        never_tried=f"they are apart in {found}",
        lower_bound=outcome.lower_bound,
        optimal=outcome.optimal,
        warnings=tuple(warnings),
    )


def _with_stock_kept(model: CostModel, schedule: Schedule, start: Schedule) -> Schedule:
    """Put back each stock kernel of `start` that the search has only replaced by one that is no faster."""
    stock = {kernel.ops: kernel for kernel in start.kernels if kernel.stock}
    kernels = list(schedule.kernels)
    for index, placement in enumerate(model.dataflow(schedule).placements() if stock else ()):
        found = kernels[index]
        if (old := stock.get(found.ops)) and old.copy == found.copy:
            kept = replace(old, retain=found.retain, release=found.release)
            before, after = (model.price_placed(each, placement) for each in (kept, found))
            kernels[index] = kept if before.fits and before.latency <= after.latency else found
    return Schedule(tuple(kernels))


def _decisions(schedule: Schedule, reason: str) -> Iterator[Decision]:
    """One decision for each kernel, from the last to the first, which is the order that the
    search works in.
    """
    for kernel in reversed(schedule.kernels):
        yield Decision(kernel.ops[:-1], kernel.ops[-1:], True, reason)


def _merged(model: CostModel) -> Iterator[Candidate]:
    merging = Agglomeration(model)
    for schedule, _ in groupby(chain(merging.usual_merges(), merging.further_merges())):
        yield Candidate(schedule, model.price(schedule))


def _rivals(fusers: Mapping[str, Fuser], model: CostModel, budget: Budget) -> Iterator[Candidate]:
    # Greedy is slow and could use up a short time limit, so the quicker fusers run before it.
    for _, fuser in sorted(fusers.items(), key=lambda each: (each[1].is_foreign, each[0] == "greedy")):
        if fuser.searches or (fuser.is_foreign and _is_rival.get()):
            continue
        with suppress(FusionvizError):  # A fuser's error is reported only when the user asks for that fuser.
            fusion = (
                copy_context().run(_run_users, fuser, model, budget) if fuser.is_foreign else fuser.run(model)
            )
            yield Candidate(fusion.schedule, model.price(fusion.schedule))


def _with_locks(model: CostModel, rivals: Iterable[Candidate], start: Schedule) -> Iterator[Candidate]:
    """The rivals with the locked kernels of `start` put in, leaving out any that copies their ops."""
    locked = {name for kernel in start.kernels if kernel.locked for name in kernel.ops}

    def copies(schedule: Schedule) -> Counter[str]:
        return Counter(name for kernel in schedule.kernels for name in kernel.ops if name in locked)

    for rival in rivals:
        with suppress(FusionvizError):
            schedule = with_locked_kernels(model, rival.schedule, start)
            if copies(schedule) <= copies(start):
                yield Candidate(schedule, model.price(schedule))


def _run_users(fuser: Fuser, model: CostModel, budget: Budget) -> Fusion:
    def is_stopped() -> bool:
        budget.check()  # It raises when the budget is spent.
        return False

    _is_rival.set(True)
    return fuser.run(model, context=Context(is_stopped=is_stopped))


def _why_nothing_fits(model: CostModel, outcome: Outcome) -> str:
    schedule, cost = outcome.best
    index, kernel = max(enumerate(cost.kernels), key=lambda each: each[1].excess_bytes)
    op = max(kernel.ops, key=lambda name: _least_peak(model, name))
    capacity, needed = model.hardware.core_capacity, kernel.peak_fast_bytes
    each = " a core" if model.hardware.cores > 1 else ""
    verdict = "no schedule fits" if outcome.nothing_fits else "no schedule that fits was found"
    where = "the locked kernel" if schedule.kernels[index].locked else "the kernel"
    if needed <= capacity:
        return f"{verdict}: {where} of op {op!r} overflows the {kernel.overflows[0][0]}"
    return (
        f"{verdict}: op {op!r} ({model.graph.op[op].label}) cannot fit in {capacity:,} bytes{each}; "
        f"the least fast memory that would do for {where} is {needed:,} bytes{each}"
    )


def _least_peak(model: CostModel, op: str) -> int:
    return model.price_kernel(Kernel((op,), 1)).peak_fast_bytes
