"""Opens a profile as a project: the graph of one step, its device, and the schedule that ran."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite
from typing import Any

from fusionviz.importers.profile.actions import Launch, actions_of
from fusionviz.importers.profile.builder import ProfileBuilder
from fusionviz.importers.profile.edges import inferred_nodes
from fusionviz.importers.profile.events import Step, in_seconds, read_step
from fusionviz.importers.profile.execution_trace import add_identities, exact_nodes
from fusionviz.importers.profile.plans import TRANSLATION_ERRORS
from fusionviz.importers.profile.values import LinkedCall
from fusionviz.ir.errors import FormatError, FusionvizError
from fusionviz.ir.graph import check_op_count
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.ir.profile import MeasuredKernel, ProfiledStep
from fusionviz.ir.schedule import AS_RUN, as_run
from fusionviz.project.project import Project

_LONGEST_STEP = 24 * 3600e6
_PRODUCT, _TF32 = re.compile("mm$|linear|matmul|convolution"), re.compile("tf32|xf32|s1688|tensorop")


def read_profile(
    trace: Mapping[str, Any], name: str, executions: Iterable[Mapping[str, Any]] = ()
) -> Project:
    """The edges are exact if one of the `executions` is the execution trace of the same run."""
    try:
        step = read_step(trace)
        nodes, remarks = _linked_calls(step, executions)
        if not nodes:
            raise FormatError("none of its calls computes anything")
        graph, kernels = ProfileBuilder(nodes).build(name)
        device, hardware, warnings = _device(step.gpu)
    except FusionvizError:
        raise
    except (*TRANSLATION_ERRORS, RecursionError) as error:
        raise FormatError(f"it is not in the form that torch.profiler writes ({error!r})") from None
    is_exact = nodes[0].launch.call.record is not None
    profile = replace(_profile(nodes, kernels, device, hardware), step=step.name, exact_edges=is_exact)
    machine = preset(hardware).with_modes(tf32=_runs_in_tf32(nodes) or None)
    graph = replace(graph, hardware=machine, import_warnings=(*warnings, *remarks), profile=profile)
    return Project(graph, graph.machine(), {AS_RUN: as_run(profile)})


def _linked_calls(step: Step, executions: Iterable[Mapping[str, Any]]) -> tuple[list[LinkedCall], list[str]]:
    """The launches with their edges, and a warning if an execution trace was of no use."""
    actions, remarks = actions_of(step), []
    launches = [each.call for each in actions if isinstance(each, Launch)]
    check_op_count(len(launches))
    for execution in executions:
        if not (obstacle := add_identities(step, launches, execution)):
            return exact_nodes(actions_of(step)), []
        remarks = [f"the edges are inferred, because the execution trace {obstacle}"]
    return inferred_nodes(actions, step.allocations), remarks


def _runs_in_tf32(nodes: Sequence[LinkedCall]) -> bool:
    """Whether most of the time of the float32 products goes to kernels whose names show the tensor cores."""
    products = (each for each in nodes if each.plan and _PRODUCT.search(each.name))
    work = [work for each in products if each.tensors[0].dtype == "float32" for work in each.launch.work]
    return 2 * sum(each.duration for each in work if _TF32.search(each.name)) > sum(
        each.duration for each in work
    )


def _device(gpu: Mapping[str, Any] | None) -> tuple[str, str, tuple[str, ...]]:
    """The device's own name, the preset for it, and a warning if there is none."""
    if gpu is None:
        return "the CPU", "generic-cpu", ()
    name = str(gpu.get("name") or "an unnamed GPU")
    words = set(re.findall("[a-z0-9]+", name.lower()))
    words |= {"40gb"} if gpu.get("totalGlobalMem", inf) < 48e9 else set()
    if known := [each for each in PRESET_NAMES if words.issuperset(each.split("-"))]:
        return name, max(known, key=len), ()
    advice = "give its figures in a hardware file, and fit that with `fusionviz calibrate --from`"
    return name, "generic-gpu", (f"there is no preset for {name}, so it is priced as generic-gpu; {advice}",)


def _profile(
    nodes: Sequence[LinkedCall],
    kernels: Sequence[tuple[LinkedCall | None, tuple[str, ...]]],
    device: str,
    hardware: str,
) -> ProfiledStep:
    """The device is idle while none of its streams runs anything."""
    work = sorted(
        ((each, at) for at, node in enumerate(nodes) for each in node.launch.work),
        key=lambda each: each[0].start,
    )
    idle, start = dict.fromkeys(nodes, 0.0), work[0][0].start
    busy_until = 0.0
    for each, at in work:
        idle[nodes[at]] += max(each.start - start - busy_until, 0)
        busy_until = max(busy_until, each.start - start + each.duration)
    if not (
        all(each.duration >= 0 and isfinite(each.start) for each, _ in work) and busy_until < _LONGEST_STEP
    ):
        raise FormatError("the times of its kernels are negative, missing, or more than a day apart")
    measured = []
    for node, ops in kernels:
        if node is None:
            measured.append(MeasuredKernel(ops, "", 0.0))
        else:
            launched = tuple((each.name, in_seconds(each.duration)) for each in node.launch.work)
            measured.append(
                MeasuredKernel(
                    ops, node.launch.call.name, node.launch.seconds, in_seconds(idle[node]), launched
                )
            )
    return ProfiledStep(device, hardware, tuple(measured), in_seconds(busy_until))
