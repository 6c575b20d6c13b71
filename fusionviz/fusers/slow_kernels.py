"""Cuts the kernels that a fuser's rules allow, but for which a GPU has no good tile.

A real compiler has many more rules than its imitation here, and they keep it from making such kernels.
"""

from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fusion
from fusionviz.fusers.limits import is_far_slower, obstacle
from fusionviz.ir.schedule import Kernel, Schedule

_REASON = "no tile suits all the ops, so together they would be far slower than apart"


def without_slow_kernels(model: CostModel, fusion: Fusion) -> Fusion:
    if not model.hardware.gpu_rules:
        return fusion
    kernels, decisions = [], list(fusion.decisions)
    for kernel in fusion.schedule.kernels:
        ops = kernel.ops
        if len(ops) == 1 or not is_far_slower(model, ops, [(name,) for name in ops]):
            kernels.append(kernel)
            continue
        runs = _runs(model, ops)
        kernels += map(Kernel, runs)
        decisions.append(
            Decision(
                ops, (), True, f"they stay together when a kernel is cut: {_REASON}", runs, replaced=(ops,)
            )
        )
        decisions.append(Decision(ops, (), False, _REASON))
    return replace(fusion, schedule=Schedule(tuple(kernels)), decisions=tuple(decisions))


def _runs(model: CostModel, ops: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """The ops in runs. A run ends before the op with which it would be far slower."""
    runs = [ops[:1]]
    for name in ops[1:]:
        longer = (*runs[-1], name)
        if obstacle(model, longer) or is_far_slower(model, longer, (runs[-1], (name,))):
            runs.append((name,))
        else:
            runs[-1] = longer
    return tuple(runs)
