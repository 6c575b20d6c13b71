"""Prices the matches, and takes the best that do not overlap."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.limits import fits_in, merging_until
from fusionviz.fusers.partition import Partition
from fusionviz.fusers.patterns.matcher import matches
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.errors import FusionvizError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel
from fusionviz.project.fuser_options import FUSER_OPTIONS
from fusionviz.project.patterns import (
    BUILT_IN,
    CPU_FAMILIES,
    Pattern,
)

_TITLES = {"matmul": "MatMul", "relu": "ReLU", "gelu": "GELU", "conv2d": "Conv2D"}
_TITLES |= {"batchnorm": "BatchNorm", "layernorm": "LayerNorm", "rmsnorm": "RMSNorm"}


@dataclass(frozen=True)
class _Match:
    pattern: Pattern
    ops: tuple[str, ...]
    modelled: float
    """The modelled speed-up of the fused kernel over its ops unfused."""
    bytes_saved: int
    benefit: float


def fuse(model: CostModel, **options: Any) -> Fusion:
    graph, partition = model.graph, Partition(model)
    library = (*BUILT_IN, *options["patterns"])
    for name in options["measured"].keys() - {pattern.name for pattern in library}:
        raise FusionvizError(f"measured: {unknown('pattern', name, (pattern.name for pattern in library))}")
    decisions, candidates = [], []
    found = {pattern: matches(graph, pattern, options["max_group"]) for pattern in library}
    switched_off = {pattern: _switched_off(model, pattern, options) for pattern in library}
    for pattern, chains in found.items():
        for ops in chains:
            if reason := switched_off[pattern] or _unfit(partition, ops, options):
                decisions.append(Decision(ops, (), False, f"{pattern.name} matches, but {reason}"))
            else:
                candidates.append(_priced(model, pattern, ops, options))

    taken: list[_Match] = []
    owner: dict[str, _Match] = {}
    for match in sorted(candidates, key=lambda m: (-m.benefit, -len(m.ops), -(m.pattern.expected or 0))):
        rival = next((owner[name] for name in match.ops if name in owner), None)
        if match.benefit < options["min_benefit"]:
            reason = f"its benefit of {match.benefit:.2f}× is under min_benefit ({options['min_benefit']:g})"
        elif rival is not None:
            benefits = f"{rival.benefit:.2f}× against its {match.benefit:.2f}×"
            reason = f"it overlaps a better match, {rival.pattern.name} ({benefits})"
        else:
            with merging_until(lambda: False):  # A match that has been priced takes no more time.
                reason = partition.obstacle(partition.groups(match.ops))
        if reason:
            decisions.append(Decision(match.ops, (), False, f"{match.pattern.name} matches, but {reason}"))
            continue
        partition.merge(partition.groups(match.ops), _kernel_name(graph, match.ops))
        taken.append(match)
        owner |= dict.fromkeys(match.ops, match)
        expected = f", expected {match.pattern.expected:.2f}×" if match.pattern.expected else ""
        decisions.append(
            Decision(match.ops, (), True, f"{match.pattern.name}: modelled {match.modelled:.2f}×{expected}")
        )
    never_tried = f"no pattern matches both within max_group ({options['max_group']}) ops"
    counts = {pattern: len(chains) for pattern, chains in found.items() if not switched_off[pattern]}
    fusion = Fusion(partition.schedule(), tuple(decisions), _statistics(counts, taken), never_tried)
    return with_strided_views(model, fusion)


def _switched_off(model: CostModel, pattern: Pattern, options: Mapping[str, Any]) -> str | None:
    if not options[pattern.family]:
        return f"the {pattern.family} family is off"
    is_cpu = model.hardware.kind == "cpu" if options["device"] == "auto" else options["device"] == "cpu"
    if is_cpu and pattern.family not in CPU_FAMILIES:
        return f"a CPU does not support the {pattern.family} family"
    return None


def _unfit(partition: Partition, ops: tuple[str, ...], options: Mapping[str, Any]) -> str | None:
    size = sum(not partition.model.graph.op[name].is_free_reshape for name in ops)
    if size > options["max_group"]:
        return f"its {size} ops are more than max_group ({options['max_group']})"
    if reason := partition.obstacle(partition.groups(ops)):
        return reason
    if (threshold := options["memory_threshold"]) and not fits_in(partition.model, ops, threshold):
        return f"it needs more than memory_threshold ({threshold:,} bytes) with any tile"
    return None


def _priced(model: CostModel, pattern: Pattern, ops: tuple[str, ...], options: Mapping[str, Any]) -> _Match:
    fused, apart = model.price_kernel(Kernel(ops)), [model.price_kernel(Kernel((name,))) for name in ops]
    modelled = sum(each.latency for each in apart) / fused.latency if fused.latency else 1.0
    recorded = {"expected": pattern.expected, "measured": options["measured"].get(pattern.name)}
    saved = sum(each.bytes_moved for each in apart) - fused.bytes_moved
    return _Match(pattern, ops, modelled, saved, recorded.get(options["benefit"]) or modelled)


def _kernel_name(graph: Graph, ops: Sequence[str]) -> str:
    kinds = (graph.op[name].kind for name in ops)
    return f"Fused[{'+'.join(_TITLES.get(kind, kind.capitalize()) for kind in kinds)}]"


def _statistics(counts: Mapping[Pattern, int], taken: Sequence[_Match]) -> dict[str, Any]:
    def mean_speed_up(chosen: Sequence[_Match]) -> float | None:
        return fmean(match.modelled for match in chosen) if chosen else None

    attempts, uses = sum(counts.values()), Counter(match.pattern for match in taken)
    return {
        "attempts": attempts,
        "successes": len(taken),
        "success_rate": len(taken) / attempts if attempts else 0.0,
        "ops_fused": sum(len(match.ops) for match in taken),
        "mean_speedup": mean_speed_up(taken),
        "bytes_saved": sum(match.bytes_saved for match in taken),
        "patterns": {
            pattern.name: {
                "matches": count,
                "uses": uses[pattern],
                "expected": pattern.expected,
                "modelled": mean_speed_up([match for match in taken if match.pattern is pattern]),
            }
            for pattern, count in counts.items()
        },
    }


FUSER = Fuser(
    fuse,
    "Matches named op sequences, such as conv → batchnorm → relu, and takes those that pay.",
    FUSER_OPTIONS["patterns"],
)
