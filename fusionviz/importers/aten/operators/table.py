"""The registry of translations."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Translation = Callable[..., str | Sequence[str | None]]
F = TypeVar("F", bound=Translation)

OPERATORS: dict[str, Translation] = {}
VIEW_OPERATORS: set[str] = set()
"""The operators whose results share memory with their first operand in PyTorch."""


def translates(names: str, *, is_view: bool = False) -> Callable[[F], F]:
    def register(translation: F) -> F:
        OPERATORS.update(dict.fromkeys(names.split(), translation))
        VIEW_OPERATORS.update(names.split() if is_view else ())
        return translation

    return register
