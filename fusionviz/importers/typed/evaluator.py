"""Walks a text's syntax tree. Numbers and tuples are computed, and whatever is done to a tensor is traced."""

import ast
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import Parameter, Signature
from itertools import islice
from typing import Any

from fusionviz.importers.typed.functions import indexed
from fusionviz.importers.typed.limits import MAX_CALL_DEPTH, MAX_INTEGER_BITS, MAX_STEPS, TextError
from fusionviz.importers.typed.names import ARGUMENT_ERRORS, PREDEFINED, Dotted, attribute, called
from fusionviz.importers.typed.tracer import Traced, Tracer, items_in
from fusionviz.ir.errors import GraphError, unknown

_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("sub", operator.sub),
    ast.Mult: ("mul", operator.mul),
    ast.Div: ("div", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("pow", operator.pow),
    ast.MatMult: ("matmul", operator.matmul),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.LShift: ("bitwise_left_shift", operator.lshift),
    ast.RShift: ("bitwise_right_shift", operator.rshift),
    ast.USub: ("neg", operator.neg),
    ast.Invert: ("bitwise_not", operator.invert),
    ast.Eq: ("eq", operator.eq),
    ast.NotEq: ("ne", operator.ne),
    ast.Lt: ("lt", operator.lt),
    ast.LtE: ("le", operator.le),
    ast.Gt: ("gt", operator.gt),
    ast.GtE: ("ge", operator.ge),
}
"""For each, the function that it is on tensors, and what it is on numbers."""
_INSTEAD: dict[type, str] = {
    ast.ClassDef: "write its forward as a function, with nn.Parameter for the weights",
    ast.While: "write a loop over a range",
    ast.With: "write its body without it",
    ast.Lambda: "write a function with def",
    ast.ListComp: "write a loop over a range, with items = items + [item]",
    ast.GeneratorExp: "write a loop over a range",
    ast.Dict: "give each value a variable",
    ast.FunctionDef: "write it at the top level, without a decorator or **kwargs",
    ast.Subscript: "build the new tensor with torch.cat or torch.where",
}
_USUAL = "write assignments, functions, and loops over a range"
_NO_RETURN = object()


@dataclass(frozen=True)
class _Function:
    node: ast.FunctionDef
    signature: Signature

    def __repr__(self) -> str:
        return f"the function {self.node.name}"


class TextEvaluator:
    def __init__(self) -> None:
        self.tracer = Tracer()
        self.globals: dict[str, Any] = {}
        self.unassigned: list[Any] = []
        """The values of the statements that are only an expression."""
        self._variables = ChainMap[str, Any](self.globals, dict(PREDEFINED))
        self._callers: tuple[int, ...] = ()
        """The lines of the calls that are under way."""
        self._prefix = ""
        self._steps = 0

    def run(self, statements: Sequence[ast.stmt]) -> Any:
        """Gives the value of the `return` that ended the statements, if one did."""
        for statement in statements:
            with self._at(statement):
                if (result := self._statement(statement)) is not _NO_RETURN:
                    return result
        return _NO_RETURN

    @contextmanager
    def _at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """The ops that are made inside, and an error, belong to the node's line."""
        outer, self.tracer.present_lines = self.tracer.present_lines, (*self._callers, node.lineno)
        try:
            self._spend(1)
            yield
        except TextError:
            raise
        except ARGUMENT_ERRORS as error:
            raise TextError(str(error)[:300], node.lineno) from None
        self.tracer.present_lines = outer

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise GraphError(f"the text takes more than {MAX_STEPS:,} steps, which is the limit")

    def _statement(self, node: ast.stmt) -> Any:
        match node:
            case ast.Assign(targets, value):
                self._assignment(targets, lambda: self._value(value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assignment([target], lambda: self._value(value))
            case ast.AugAssign(ast.Name() as target, op, value):
                self._assignment([target], lambda: self._updated(self._value(target), op, self._value(value)))
            case ast.Expr(value):
                self._assignment([ast.Name("out")], lambda: self._value(value), binds=False)
            case ast.Return(returned) if self._callers:
                self.tracer.variable = self._prefix[:-1]
                return returned and self._value(returned)
            case ast.If(test, body, orelse):
                return self.run(body if self._is_true(test) else orelse)
            case ast.For(target, items, body, []):
                for item in self._items(self._value(items)):
                    self._bind(target, item, set())
                    if (result := self.run(body)) is not _NO_RETURN:
                        return result
            case ast.FunctionDef(name, ast.arguments(kwarg=None), decorator_list=[]) if not self._callers:
                self._variables[name] = _Function(node, self._signature(node.args))
            case ast.Import(names):
                for each in names:
                    path = each.name if each.asname else each.name.partition(".")[0]
                    self._variables[each.asname or path] = Dotted(path)
            case ast.ImportFrom(str(module), names):
                for each in names:
                    self._variables[each.asname or each.name] = attribute(
                        self.tracer, Dotted(module), each.name
                    )
            case ast.Pass():
                pass
            case _:
                raise _refusal(node.target if isinstance(node, ast.AugAssign) else node)
        return _NO_RETURN

    def _assignment(
        self, targets: Sequence[ast.expr], compute: Callable[[], Any], *, binds: bool = True
    ) -> None:
        """The variables name the tensors that are made for them."""
        labels, before = self.tracer.labels, len(self.tracer.labels)
        names = [each.id for each in ast.walk(targets[0]) if isinstance(each, ast.Name) and each.id != "_"]
        self._spend(len(names))
        self.tracer.variable = variable = self._prefix + ("_".join(names[:3]) or "out")
        value = compute()
        new = set(islice(reversed(labels), len(labels) - before))
        for target in targets if binds else ():
            self._bind(target, value, new)
        if not binds and not self._callers:
            self.unassigned.append(value)
            labels |= {value.name: variable} if isinstance(value, Traced) and value.name in new else {}

    def _bind(self, target: ast.expr, value: Any, new: set[str]) -> None:
        self._spend(1)
        if isinstance(target, ast.Name):
            self._variables[target.id] = value
            if isinstance(value, Traced) and value.name in new and target.id != "_":
                new.remove(value.name)
                self.tracer.labels[value.name] = self._prefix + target.id
        elif isinstance(target, ast.Tuple | ast.List):
            if len(items := self._items(value)) != len(target.elts):
                raise GraphError(f"{len(items)} values cannot be assigned to {len(target.elts)} variables")
            for each, item in zip(target.elts, items, strict=True):
                self._bind(each, item, new)
        else:
            raise _refusal(target)

    def _items(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, tuple | list | range):
            raise GraphError(f"{value!r} is no tuple, list or range; take a tensor apart with unbind")
        self._spend(len(value[: MAX_STEPS + 1]))
        return value

    def _is_true(self, node: ast.expr) -> bool:
        if isinstance(value := self._value(node), Traced):
            raise GraphError("a condition cannot depend on a tensor's values; use torch.where")
        return bool(value)

    def _value(self, node: ast.expr) -> Any:
        with self._at(node):
            value = self._expression(node)
            if isinstance(value, complex) or (
                isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS
            ):
                raise GraphError(f"a number must be real, and an integer below 2**{MAX_INTEGER_BITS}")
            if isinstance(value, list | tuple):
                self._spend(len(list(islice(items_in(value), MAX_STEPS))))
            return value

    def _values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for each in nodes:
            values += (
                self._items(self._value(each.value)) if isinstance(each, ast.Starred) else [self._value(each)]
            )
        return values

    def _expression(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                if name not in self._variables:
                    raise GraphError(unknown("name", name, self._variables).partition("; choose")[0])
                return self._variables[name]
            case ast.Tuple(items):
                return tuple(self._values(items))
            case ast.List(items):
                return self._values(items)
            case ast.Attribute(owner, name):
                return attribute(self.tracer, self._value(owner), name)
            case ast.Slice(lower, upper, step):
                ends = [each and self._value(each) for each in (lower, upper, step)]
                if not all(isinstance(each, int | None) for each in ends):
                    raise GraphError("the ends of a slice must be integers")
                return slice(*ends)
            case ast.Subscript(owner, index):
                whole, place = self._value(owner), self._value(index)
                return indexed(self.tracer, whole, place) if isinstance(whole, Traced) else whole[place]
            case ast.UnaryOp(ast.Not(), operand):
                return not self._is_true(operand)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._operation(op, self._value(operand))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                return (self._value(left) is None) == isinstance(test, ast.Is)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                return self._operation(sign, self._value(left), self._value(right))
            case ast.IfExp(test, body, orelse):
                return self._value(body if self._is_true(test) else orelse)
            case ast.Call(callee, given, named) if all(each.arg for each in named):
                function, arguments = self._value(callee), self._values(given)
                keywords = {str(each.arg): self._value(each.value) for each in named}
                if isinstance(function, _Function):
                    return self._call(function, arguments, keywords)
                return called(self.tracer, function, arguments, keywords)
        raise _refusal(node)

    def _operation(self, op: ast.AST, *operands: Any) -> Any:
        name, on_numbers = _OPERATORS[type(op)]
        if any(isinstance(each, Traced) for each in operands):
            return called(self.tracer, Dotted(f"torch.{name}"), operands, {})
        if all(isinstance(each, int | float) for each in operands):
            is_huge = name in ("pow", "bitwise_left_shift") and operands[1] > 1024
            return 2**MAX_INTEGER_BITS if is_huge else on_numbers(*operands)
        if name in ("eq", "ne") or (
            name == "add" and all(isinstance(each, list | tuple) for each in operands)
        ):
            return on_numbers(*operands)
        raise GraphError(f"{name} takes tensors and numbers")

    def _updated(self, old: Any, op: ast.operator, other: Any) -> Any:
        """As in Python, `+=` changes a list or a tensor in place, so every variable that holds it follows."""
        new = self._operation(op, old, other)
        if isinstance(old, list):
            raise GraphError("a list cannot be changed in place; write items = items + [item]")
        if not isinstance(old, Traced) or isinstance(op, ast.MatMult):
            return new
        if old.shares_memory or new.shape != old.shape:
            cause = "shares its memory with a view" if old.shares_memory else "would change its shape"
            raise GraphError(f"the tensor {cause}, so it cannot be changed in place; write x = x + y")
        old.name, old.is_read = self.tracer.cast(new.name, old.dtype), False
        return old

    def _signature(self, given: ast.arguments) -> Signature:
        plain = [*given.posonlyargs, *given.args]
        defaults = [*[None] * (len(plain) - len(given.defaults)), *given.defaults, *given.kw_defaults]
        self._spend(len(defaults))
        parameters = [
            Parameter(
                each.arg,
                Parameter.POSITIONAL_OR_KEYWORD if at < len(plain) else Parameter.KEYWORD_ONLY,
                default=self._value(default) if default else Parameter.empty,
            )
            for at, (each, default) in enumerate(zip([*plain, *given.kwonlyargs], defaults, strict=True))
        ]
        if given.vararg:
            parameters.insert(len(plain), Parameter(given.vararg.arg, Parameter.VAR_POSITIONAL))
        return Signature(parameters)

    def _call(self, function: _Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if len(self._callers) >= MAX_CALL_DEPTH:
            raise GraphError(f"calls are nested more than {MAX_CALL_DEPTH} deep, which is the limit")
        self._spend(len(function.signature.parameters))
        (bound := function.signature.bind(*arguments, **keywords)).apply_defaults()
        outer = self._variables, self._callers, self._prefix, self.tracer.variable
        self._variables = ChainMap(dict(bound.arguments), self.globals, dict(PREDEFINED))
        self._callers, self._prefix = self.tracer.present_lines, f"{self.tracer.variable}."
        result = self.run(function.node.body)
        self._variables, self._callers, self._prefix, self.tracer.variable = outer
        return None if result is _NO_RETURN else result


def _refusal(node: ast.stmt | ast.expr) -> GraphError:
    start = ast.unparse(node).strip().partition("\n")[0][:40]
    return GraphError(f"“{start}” cannot be used here; {_INSTEAD.get(type(node), _USUAL)}")
