"""Rules for the package's source that no linter checks."""

import ast
from collections import defaultdict

from tests.support.graphs import ROOT

MODULES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in (ROOT / "fusionviz").rglob("*.py")}


def type_names(module):
    """The classes and type aliases that a module defines. Private ones cannot clash, and are left out."""
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and not target.id.isupper():
                yield target.id


def test_no_two_types_have_one_name():
    places = defaultdict(list)
    for path, module in MODULES.items():
        for name in type_names(module):
            if name[0].isupper():
                places[name].append(str(path))
    assert "Schedule" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_no_string_is_multiplied_by_a_condition():
    def is_text(node):
        return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and type(node.value) is str)

    def is_condition(node):
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        is_cast = isinstance(node, ast.Call) and ast.unparse(node.func) == "bool"
        return is_negation or is_cast or isinstance(node, ast.Compare | ast.BoolOp)

    assert [
        f"{path}:{node.lineno}"
        for path, module in MODULES.items()
        for node in ast.walk(module)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        if is_text(node.left) and is_condition(node.right)
    ] == []
