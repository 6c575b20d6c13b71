"""A lazy runtime: it queues ops as they are submitted, and fuses only what is waiting when it must flush."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.limits import obstacle
from fusionviz.fusers.order import evaluation_order
from fusionviz.fusers.slow_kernels import without_slow_kernels
from fusionviz.ir.definition import Family
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.project.fuser_options import FUSER_OPTIONS


@dataclass
class Tracked:
    """What the runtime knows of a tensor."""

    device: str
    producer: str | None = None
    readers: list[str] = field(default_factory=list)
    pending_uses: int = 0
    """How many of its readers are still queued."""
    materialized: bool = True


class Flush(NamedTuple):
    ops: tuple[str, ...]
    device: str
    reason: str


def is_sync_point(op: Op) -> bool:
    return op.access.contracts or op.family is Family.OPAQUE


class Queues:
    """One queue for each device. Callers on several threads must hold a lock around it."""

    def __init__(self, max_pending_ops: int) -> None:
        self.tensors: dict[str, Tracked] = {}
        self.pending: dict[str, list[Op]] = {}
        self.flushes: list[Flush] = []
        self._limit = max_pending_ops

    def submit(self, op: Op, device: str) -> None:
        for source in dict.fromkeys(op.inputs):
            state = self.tensors.setdefault(source, Tracked(device))
            if state.device != device:
                self.read(source, f"{op.name!r} on {device!r} reads {source!r} from {state.device!r}")
            state.readers.append(op.name)
            state.pending_uses += 1
        self.tensors[op.name] = Tracked(device, op.name, materialized=False)
        queue = self.pending.setdefault(device, [])
        queue.append(op)
        if is_sync_point(op):
            self.flush(device, f"{op.name!r} ({op.label}) is a sync point")
        elif len(queue) >= self._limit:
            self.flush(device, f"the queue reached max_pending_ops ({self._limit})")

    def read(self, name: str, reason: str) -> None:
        if not self.tensors[name].materialized:
            self.flush(self.tensors[name].device, reason)

    def flush(self, device: str, reason: str) -> None:
        queue = self.pending.pop(device)
        for op in queue:
            self.tensors[op.name].materialized = True
            for source in set(op.inputs):
                self.tensors[source].pending_uses -= 1
        self.flushes.append(Flush(tuple(op.name for op in queue), device, reason))

    def finished(self) -> list[Flush]:
        """The flushes so far, and those that reading the results would cause."""
        last = [
            Flush(tuple(op.name for op in ops), each, "the results are read")
            for each, ops in self.pending.items()
        ]
        return self.flushes + last


def fuse(model: CostModel, max_pending_ops: int, max_fusion_ops: int, min_fusion_ops: int) -> Fusion:
    queues = Queues(max_pending_ops)
    for op in evaluation_order(model.graph):
        queues.submit(op, "default")
    return fuse_flushes(model, queues.finished(), max_fusion_ops, min_fusion_ops)


def fuse_flushes(model: CostModel, flushes: Sequence[Flush], most: int, least: int) -> Fusion:
    kernels: list[Kernel] = []
    decisions = []
    for place, flush in enumerate(flushes):
        for count, name in enumerate(flush.ops, 1):
            decisions.append(Decision((name,), (), None, f"{name!r} is queued", queue=flush.ops[:count]))
        decisions.append(Decision(flush.ops, (), None, f"flush: {flush.reason}", queue=flush.ops))
        following = flushes[place + 1].ops[:1] if place + 1 < len(flushes) else ()
        start = 0
        while start < len(flush.ops):
            run, cut = _next_run(model, flush.ops[start:], most)
            start += len(run)
            left = flush.ops[start:]
            ending = Decision(
                run, left[:1] or following, False, cut or f"the queue was flushed, as {flush.reason}"
            )
            if len(run) >= max(least, 2):
                kernels.append(Kernel(model.graph.in_order(run)))
                decisions.append(
                    Decision(run, (), True, "each op of this run reads an earlier one", queue=left)
                )
            else:
                kernels += [Kernel((name,)) for name in run]
            if ending.right:
                decisions.append(replace(ending, queue=left))
            elif len(run) == 1:
                decisions.append(Decision(run, (), None, f"{run[0]!r} runs alone", queue=left))
            if 1 < len(run) < least:
                reason = f"a run of {len(run)} ops is shorter than min_fusion_ops ({least})"
                decisions.append(Decision(run, (), False, reason, queue=left))
    fusion = Fusion(Schedule(tuple(kernels)), tuple(decisions), {"flushes": len(flushes)})
    return without_slow_kernels(model, fusion)


def _next_run(model: CostModel, waiting: tuple[str, ...], most: int) -> tuple[tuple[str, ...], str | None]:
    """The ops at the head of a flushed queue that form one kernel, and the reason why it ends early, if it
    does.
    """
    for length in range(1, len(waiting)):
        run, op = waiting[:length], model.graph.op[waiting[length]]
        if is_sync_point(op):
            return run, f"{op.name!r} ({op.label}) is a sync point, which runs alone"
        if set(run).isdisjoint(op.inputs):
            return run, f"{op.name!r} comes next in the queue, and reads no result of the run"
        if length >= most:
            return run, f"the run reached max_fusion_ops ({most})"
        if reason := obstacle(model, waiting[: length + 1]):
            return run, reason
    return waiting, None


FUSER = Fuser(
    fuse,
    "A lazy runtime: fuses runs of queued ops at each flush, with no look ahead.",
    FUSER_OPTIONS["stream"],
)
