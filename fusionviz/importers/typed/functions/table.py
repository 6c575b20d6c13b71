"""The table of functions, and the call through which each applies its ATen operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from fusionviz.importers.typed.tracer import Tracer

Registered = TypeVar("Registered", bound=Callable[..., Any])
FUNCTIONS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class AtenCall:
    """Applies the ATen operator that has the function's name."""

    tracer: Tracer
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.tracer.apply(self.name, *arguments, **keywords)

    def to(self, name: str) -> "AtenCall":
        return AtenCall(self.tracer, name)


def function(names: str) -> Callable[[Registered], Registered]:
    def register(rule: Registered) -> Registered:
        FUNCTIONS.update(dict.fromkeys(names.split(), rule))
        return rule

    return register
