"""Reads a graph that FX has printed as Python, with a shape for each value. The text is parsed, never run."""

import ast
import re
from textwrap import dedent
from typing import Any

from fusionviz.importers.aten.program import AtenNode, AtenProgram, result_name, tensors_in
from fusionviz.importers.aten.schemas import schema_named
from fusionviz.ir.errors import FormatError
from fusionviz.ir.tensor import Tensor

_DTYPES = {"b8": "bool", "bf16": "bfloat16", **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)}}
_DTYPES |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_ANNOTATION = re.compile(r"(\w+)\[([^\]]*)\].*")


def forward_function(text: str) -> ast.FunctionDef:
    """The class around it has a name that is not valid Python, so only the function is parsed."""
    found = re.search(r"^( *)def forward\(.*\n(?:(?:\1 .*|[ \t]*)\n)*", f"{text}\n", re.MULTILINE)
    try:
        function = ast.parse(dedent(found[0])).body[0] if found else None
    except (SyntaxError, ValueError, RecursionError) as error:
        raise FormatError(f"its graph is damaged: {error}") from None
    if not isinstance(function, ast.FunctionDef):
        raise FormatError("its graph has no forward function")
    return function


def parameters(function: ast.FunctionDef) -> list[Tensor]:
    given = (_annotated(each.arg, each.annotation) for each in function.args.args)
    return [each for each in given if each]


def read_printed(function: ast.FunctionDef, inputs: dict[str, Tensor]) -> AtenProgram:
    """`inputs` gives the tensor for each parameter. Constants of the module become weights."""
    values: dict[str, Any] = dict(inputs)
    nodes: dict[str, AtenNode] = {}
    weights: list[Tensor] = []
    outputs = []
    for statement in function.body:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, ast.Attribute()):
                values[name] = _annotated(name, annotation)
                weights += tensors_in(values[name])
            case ast.AnnAssign(
                ast.Name(name), annotation, ast.Subscript(ast.Name(call), ast.Constant(int(at)))
            ):
                values[name] = _annotated(result_name(call, at), annotation)
                results = dict(enumerate(nodes[call].results)) | {at: values[name]}
                nodes[call] = nodes[call]._replace(
                    results=[results.get(each) for each in range(max(results) + 1)]
                )
            case ast.AnnAssign(ast.Name(name), annotation, ast.Call() as call):
                values[name] = _annotated(result_name(name), annotation)
                nodes[name] = _node(name, call, values, [values[name]])
            case ast.Assign([ast.Name(name)], ast.Call() as call):
                nodes[name] = _node(name, call, values, [])
            case ast.Return(returned) if returned:
                outputs = list(tensors_in(_value(returned, values)))
    return AtenProgram(list(inputs.values()), weights, list(nodes.values()), outputs)


def _node(name: str, call: ast.Call, values: dict[str, Any], results: list[Tensor | None]) -> AtenNode:
    arguments = [_value(each, values) for each in call.args]
    keywords = {each.arg: _value(each.value, values) for each in call.keywords if each.arg}
    operator = ast.unparse(call.func)
    return AtenNode(name, operator, arguments, keywords, results, schema_named(operator))


def _value(expression: ast.expr, values: dict[str, Any]) -> Any:
    """Devices, layouts and types are left out."""
    match expression:
        case ast.Constant(value):
            return value
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.Name(name):
            return values.get(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, values)
        case ast.List(items) | ast.Tuple(items):
            return [_value(each, values) for each in items]
    return None


def _annotated(name: str, annotation: ast.expr | None) -> Tensor | None:
    """A tensor is annotated as "f32[4, 16]", perhaps with its strides and its device after that."""
    text = annotation.value if isinstance(annotation, ast.Constant) else ""
    if not (found := _ANNOTATION.fullmatch(str(text))):
        return None
    sizes = found[2].split(", ") if found[2] else []
    if not all(size.isdecimal() for size in sizes):
        raise FormatError(f"it has the dynamic shape [{found[2]}]; compile the model with dynamic=False")
    if (dtype := "float8" if found[1].startswith("f8") else _DTYPES.get(found[1])) is None:
        raise FormatError(f"the data type {found[1]} is not supported")
    return Tensor(name, tuple(map(int, sizes)), dtype)
