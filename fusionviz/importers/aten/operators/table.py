"""The registry of translations."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.program import AtenNode
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Tensor

Translation = Callable[..., str | Sequence[str | None]]
F = TypeVar("F", bound=Translation)

OPERATORS: dict[str, Translation] = {}
COMPOSITE_OPERATORS: set[str] = set()
"""Their ops are named after them, as in `tile_expand`, and so do not shift the numbers of other ops."""

WITHOUT_EFFECT = {"dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
WITHOUT_EFFECT |= {"copy", "requires_grad"}
"""Keywords that a result's own shape and type make up for."""


def translates(names: str, *, is_composite: bool = False) -> Callable[[F], F]:
    def register(translation: F) -> F:
        OPERATORS.update(dict.fromkeys(names.split(), translation))
        COMPOSITE_OPERATORS.update(names.split() if is_composite else ())
        return translation

    return register


def translated(
    emit: AtenEmitter, node: AtenNode, value: Callable[[Tensor], str]
) -> tuple[Sequence[str | None], str]:
    """The node's results, or else none and the reason. `value` gives each operand's name in the graph."""
    if (translation := OPERATORS.get(node.pure_target)) is None:
        return [], ""

    def resolved(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(resolved, given))
        return value(given) if isinstance(given, Tensor) else given

    left_out = WITHOUT_EFFECT.union(node.schema.writes if node.schema else ())
    keywords = {key: resolved(each) for key, each in node.keywords.items() if key not in left_out}
    try:
        found = translation(emit, *map(resolved, node.arguments), **keywords)
        names = [found] if isinstance(found, str) else found
        for name, result in zip(names, node.results, strict=False):
            if name and result and emit.shape(name) != result.shape:
                raise GraphError(f"its translation does not give the shape {list(result.shape)}")
    except GraphError as error:
        return [], f"is opaque, because {error}"
    except (TypeError, ValueError, LookupError, ArithmeticError, MemoryError):
        return [], "is opaque, because its arguments have a form that is not modelled"
    return names, ""
