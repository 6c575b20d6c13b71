"""Every schedule of a tiny graph, written out and priced whole. It shares nothing with the search."""

from contextlib import suppress
from itertools import chain, combinations
from math import inf

from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.ir.graph import CONTEST_RULES


def subsets(items):
    return chain.from_iterable(combinations(items, size) for size in range(len(items) + 1))


def groupings(graph, depth, copies, done=frozenset()):
    """Each sequence of kernels in which ops are recomputed `copies` times at most."""
    if len(done) == len(graph.ops):
        yield ()
        return
    for ops in subsets(list(graph.op)):
        again = done.intersection(ops)
        sources = {source for name in ops for source in graph.op[name].inputs if source in graph.op}
        size = sum(graph.op[name].kind != "reshape" for name in ops)
        if ops and size <= depth and len(again) <= copies and sources <= done.union(ops):
            for rest in groupings(graph, depth, copies - len(again), done.union(ops)):
                yield ops, *rest


def reads(graph, ops):
    return {source for name in ops for source in graph.op[name].inputs} - set(ops)


def is_outside_the_space(graph, schedule):
    """Whether an op is computed to no purpose, or a contest's ephemeral is retained."""
    kernels, made = schedule.kernels, set()
    for index, kernel in enumerate(kernels):
        inner = {source for name in kernel.ops for source in graph.op[name].inputs}
        if graph.rules == CONTEST_RULES and inner.intersection(kernel.retain):
            return True
        read_later = set().union(*(reads(graph, later.ops) for later in kernels[index + 1 :]))
        for name in set(kernel.ops) - inner:
            is_stored = name not in made or graph.rules == CONTEST_RULES
            if not (name in kernel.retain or (is_stored and name in read_later | graph.output_set)):
                return True
        made.update(kernel.ops)
    return False


def retentions(graph, grouping):
    """For each gap between two kernels that touch a tensor, both choices: held across it, or not."""

    def storage(name):
        home = next((ops for ops in grouping if name in ops), None)
        is_alias = home and all(graph.op[each].kind == "reshape" for each in home)
        return storage(graph.op[name].inputs[0]) if is_alias else name

    gaps, last_touch = [], {}
    for index, ops in enumerate(grouping):
        if all(graph.op[name].kind == "reshape" for name in ops):
            continue
        read = sorted(set(map(storage, reads(graph, ops))))
        gaps += [(name, last_touch[name], index) for name in read if name in last_touch]
        last_touch |= dict.fromkeys((*read, *ops), index)
    for held in subsets(gaps):
        retain, release = [[] for _ in grouping], [[] for _ in grouping]
        for name, first, last in held:
            retain[first].append(name)
            if not any(other == name and start == last for other, start, _ in held):
                release[last].append(name)
        yield Schedule(Kernel(ops, None, None, retain[at], release[at]) for at, ops in enumerate(grouping))


def least_latency(graph, hardware, copies):
    model, least = cost_model(graph, hardware), inf
    for grouping in groupings(graph, hardware.max_fusion_depth, copies):
        for schedule in retentions(graph, grouping):
            if not is_outside_the_space(graph, schedule):
                with suppress(FusionvizError):
                    cost = model.price(schedule)
                    least = min(least, cost.latency if cost.feasible else inf)
    return least
