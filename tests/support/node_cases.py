"""Runs ONNX's own node tests through the importer and `verify`, and compares with their expected outputs."""

import warnings
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

import fusionviz
from fusionviz.execute import verification
from fusionviz.importers.document import Document
from fusionviz.ir.source import Sample

PASSES, OPAQUE, REFUSED = "passes", "passes with an opaque op", "is refused with a reason"
FAULTS = FAILS, RAISES, WRONG = "fails `verify`", "raises a raw exception", "passes with wrong values"
DIFFERS = "passes, with a known difference in its values"
FORMS = "as it is", "with its later inputs as weights"

KNOWN_DIFFERENCES = {
    # ONNX Runtime and PyTorch do not count the part of a last window that lies beyond the padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # The loss is below the spacing of float32 at 1, so it comes out as 0, as it does in ONNX Runtime.
    "test_sce_small_loss_float32_sum",
    "test_sce_small_loss_float32_sum_expanded",
}

_NARROW_TOLERANCES = {"float16": 2**-8, "bfloat16": 2**-5}
"""The expected outputs were rounded to these types after each op. fusionviz rounds only what it stores."""


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


@cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(None), key=lambda case: case.name)


def forms_of(case):
    return FORMS if len(case.model.graph.input) > 1 else FORMS[:1]


def outcome(case, form):
    """`verify` runs twice: on its own seeded inputs, as for a user, and on the inputs of the case."""
    model, inputs, expected = _prepared(case, form)
    try:
        graph = Document("case.onnx", model.SerializeToString()).project().graph
        given = replace(graph.open_source, sample=Sample("the case", inputs, {}))
        with mock.patch.object(verification, "_outside_checks", wraps=verification._outside_checks) as spy:
            problems = fusionviz.verify(replace(graph, open_source=given)).problems
        if difference := _difference(graph, spy.call_args.args[3], expected):
            verdict = DIFFERS if case.name in KNOWN_DIFFERENCES else WRONG
            return Outcome(FAILS, problems[0]) if problems else Outcome(verdict, difference)
        if problems := problems or fusionviz.verify(graph).problems:
            return Outcome(FAILS, problems[0])
    except fusionviz.FusionvizError as error:
        return Outcome(REFUSED, str(error))
    except Exception as error:
        return Outcome(RAISES, repr(error))
    return Outcome(OPAQUE if graph.opaque_ops else PASSES)


def _prepared(case, form):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    given, expected = (list(map(_as_array, values)) for values in case.data_sets[0])
    inputs = {each.name: value for each, value in zip(model.graph.input, given, strict=False)}
    for name, value in list(inputs.items())[1:] if form != FORMS[0] else ():
        if isinstance(value, np.ndarray):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    return model, inputs, expected


def _as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def _difference(graph, outputs, expected):
    """Compares element by element, as ONNX's own runner does. Integers and flags must be equal."""
    for name, wanted in zip(graph.outputs, expected, strict=True):
        found, exact = np.asarray(outputs[name], np.float64), np.asarray(wanted).astype(np.float64)
        if found.shape != exact.shape:
            return f"{name!r} has shape {found.shape}, not {exact.shape}"
        relative, absolute = 0, 0
        if wanted.dtype.name in ("float32", "float64", *_NARROW_TOLERANCES):
            largest = np.abs(exact[np.isfinite(exact)]).max(initial=0)
            relative = _NARROW_TOLERANCES.get(wanted.dtype.name, 1e-3)
            absolute = 1e-7 + min(largest, 1) * _NARROW_TOLERANCES.get(wanted.dtype.name, 1e-5)
        if not (close := np.isclose(found, exact, relative, absolute, equal_nan=True)).all():
            return f"{name!r} has {found[~close][:4]} in place of {exact[~close][:4]}"
    return None
