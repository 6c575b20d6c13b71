"""Runs PyTorch's own operator samples through a `.pt2` file, Triton and C, against eager PyTorch."""

import io
import logging
import random
import warnings
from itertools import islice
from typing import NamedTuple

import numpy as np

import fusionviz
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.c_files import QUICK, build, call, exported_c
from tests.support.optional import optional
from tests.support.triton_files import Exported, torch

RIGHT, OPAQUE, REFUSED = "right", "opaque", "refused with a reason"
ONLY_FUSED = "right only when fused"
"""Apart, its ops store their results in bfloat16, where PyTorch's one kernel keeps them in float32."""
FAULTS = WRONG, CANNOT_RUN = "wrong", "cannot run"
DTYPES = torch.float32, torch.int64, torch.bfloat16
_TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 2e-3}
_MOST_ELEMENTS = 20_000
"""Triton's interpreter is too slow for a larger sample."""
tree = torch.utils._pytree


class Case(NamedTuple):
    name: str
    archive: bytes
    inputs: list
    expected: list
    precise: list
    """The results of the same call in float32. They may be nearer than PyTorch's own in bfloat16."""


def operators():
    optional("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return [each for each in op_db if not each.has_nondeterministic_output and "jiterator" not in each.name]


class _Call(torch.nn.Module):
    """The operator as a function of the tensors among a sample's arguments."""

    def __init__(self, operator, sample):
        super().__init__()
        self.operator = operator
        self.leaves, self.form = tree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(each) else each for each in self.leaves]
        first, args, kwargs = tree.tree_unflatten(leaves, self.form)
        return [
            each for each in tree.tree_leaves(self.operator(first, *args, **kwargs)) if torch.is_tensor(each)
        ]


def cases(operator, dtype, count, seed=0):
    """Up to `count` samples that PyTorch can export. An elementwise op or a reduction gets a hard one too."""
    if dtype not in operator.supported_dtypes("cpu"):
        return
    logging.disable(logging.CRITICAL)
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        functions = [_Call(operator, each) for each in islice(operator.sample_inputs("cpu", dtype), 200)]
        random.Random(f"{operator.full_name} {dtype} {seed}").shuffle(functions)
        pairs = [(each, list(filter(torch.is_tensor, each.leaves))) for each in functions]
        usable = [(function, tensors) for function, tensors in pairs if _is_usable(tensors)]
        chosen = {str(at): each for at, each in enumerate(usable[:count])}
        if type(operator).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo", "ReductionOpInfo"):
            for function, tensors in islice((each for each in usable if each[1][0].numel() >= 8), 1):
                chosen["hard"] = function, [_hardened(each, at) for at, each in enumerate(tensors)]
        found = [_case(f"{operator.full_name} {dtype} {name}", *each) for name, each in chosen.items()]
    logging.disable(logging.NOTSET)
    yield from filter(None, found)


def _is_usable(tensors):
    return tensors and all(
        each.layout == torch.strided and each.numel() <= _MOST_ELEMENTS for each in tensors
    )


def _hardened(tensor, position):
    """Floats get special values, and integers get values that no float holds."""
    flat = tensor.flatten().clone()
    if tensor.is_floating_point():
        hard = [torch.nan, torch.inf, -torch.inf, 0, -0.0, 1e-9, -30, 1e9][:: -1 if position else 1]
    else:
        hard = [2**40 + 1, -(2**55) - 3, 2**24 + 1] if not position and tensor.dtype == torch.int64 else []
    flat[: len(hard)] = torch.tensor(hard[: len(flat)], dtype=tensor.dtype)
    return flat.view(tensor.shape)


def _case(name, function, tensors):
    """None if PyTorch itself cannot run, export or save it."""
    try:
        expected = function(*[each.clone() for each in tensors])
        program, archive = (
            torch.export.export(function, tuple(each.clone() for each in tensors)),
            io.BytesIO(),
        )
        torch.export.save(program, archive)
        precise = function(
            *[each.float() if each.dtype == torch.bfloat16 else each.clone() for each in tensors]
        )
    except Exception:
        return None
    is_dense = expected and all(each.layout == torch.strided for each in expected)
    return Case(name, archive.getvalue(), tensors, expected, precise) if is_dense else None


def outcome(case, folder):
    """The verdict, and what went wrong. Triton and C each run the unfused schedule and a fused one."""
    (path := folder / "case.pt2").write_bytes(case.archive)
    try:
        graph = fusionviz.load(path)
        graph.check_computable()
    except fusionviz.FusionvizError as error:
        return REFUSED, str(error)
    known = graph.open_source().weights() if graph.open_source else {}
    if any(not (each.values is not None or each.band or each.name in known) for each in graph.weights):
        return REFUSED, "the values of its constants are not read from the archive"
    if unknown := [op.label for op in graph.ops if op.definition.reference is None]:
        return OPAQUE, unknown[0]
    fused, apart = fusionviz.fuse(graph, "greedy", hardware="h100"), one_op_per_kernel(graph)
    is_rounded = any(op.result.dtype == "bfloat16" and op.name not in graph.outputs for op in graph.ops)
    verdict = RIGHT, ""
    try:
        for schedule in [fused, apart] if graph.ops[1:] else [fused]:
            for route, found in results(graph, schedule, case.inputs, folder):
                if difference := _difference(found, case):
                    # The PyTorch reference in a Triton file runs op by op, whatever the schedule is.
                    if not (is_rounded and (schedule is apart or "reference" in route)):
                        return WRONG, f"{route}: {difference}"
                    verdict = ONLY_FUSED, f"{route}: {difference}"
    except Exception as error:
        return CANNOT_RUN, repr(error)[-300:]
    return verdict


def results(graph, schedule, inputs, folder, flags=QUICK):
    """The outputs of the Triton kernels, of their file's PyTorch reference, and of the C file."""
    source = graph.open_source() if graph.open_source else None
    given = {
        name: torch.tensor(np.array(each)) for name, each in (source.weights() if source else {}).items()
    }
    given |= {each.name: tensor for each, tensor in zip(graph.inputs, inputs, strict=False)}
    module = Exported(folder, graph, schedule).module
    with warnings.catch_warnings(action="ignore"):
        for route in "run", "reference":
            yield f"Triton's {route}", list(module[route](**tree.tree_map(torch.clone, given)).values())
    text = exported_c(graph, schedule, "h100").text
    arrays = {
        name: (each.double() if each.is_floating_point() else each).numpy() for name, each in given.items()
    }
    yield "C", list(map(torch.tensor, call(build(text, folder, flags), text, arrays).values()))


def _difference(found, case):
    """The graph lists an output once, however often the operator returns it."""
    for at, (expected, precise) in enumerate(zip(case.expected, case.precise, strict=True)):
        choices = found[at : at + 1] if len(found) >= len(case.expected) else found
        if not any(_agrees(each, expected, precise) for each in choices):
            return (
                f"result {at} is {choices[0].flatten()[:8].tolist()}, not {expected.flatten()[:8].tolist()}"
            )
    return None


def _agrees(found, expected, precise):
    if found.shape != expected.shape:
        return False
    if not expected.is_floating_point():
        return torch.equal(found.to(expected.dtype), expected)
    tolerance, finite = _TOLERANCES.get(expected.dtype, 1e-4), expected[expected.isfinite()].double().abs()
    # A result near zero may be the difference of terms that are as large as a typical result, or as 1.
    floor = tolerance * max(finite.median().item() if finite.numel() else 0, 1) / 4
    close = [
        torch.isclose(found.double(), each.double(), tolerance, floor, equal_nan=True)
        for each in (expected, precise)
    ]
    return bool((close[0] | close[1]).all())
