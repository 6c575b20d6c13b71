"""What an operator's schema says about memory: which arguments it writes, and which its results share.

A `.pt2` file or a log names operators without their schemas, so `schemas.json` has those of PyTorch's own.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple


class OperatorSchema(NamedTuple):
    writes: Sequence[str] = ()
    """The names of the arguments that it changes."""
    aliases: Sequence[str | None] = ()
    """For each result, the argument whose memory it may share. One entry stands for a list of results."""
    positions: Mapping[str, int] = {}
    """The place of each of those arguments, unless it is given only by keyword."""
    keywords: Sequence[str] = ()
    """The arguments that are given only by keyword."""


def described(schema: Any) -> OperatorSchema:
    """The parts that matter of one of PyTorch's `FunctionSchema`s."""
    marked = {each.name: each.alias_info for each in schema.arguments if each.alias_info}

    def shared(result: Any) -> str | None:
        """The tensors of a list, as from `split`, have no set of their own."""
        own = result.alias_info
        alike = (name for name, info in marked.items() if own and info.before_set >= own.before_set)
        return next(alike, None)

    return OperatorSchema(
        [name for name, info in marked.items() if info.is_write],
        list(map(shared, schema.returns)) if marked else [],
        {
            each.name: at
            for at, each in enumerate(schema.arguments)
            if each.name in marked and not each.kwarg_only
        },
        [each.name for each in schema.arguments if each.kwarg_only],
    )


@cache
def listed_schemas() -> dict[str, OperatorSchema]:
    """By full name, such as "aten.add_.Tensor". An operator with an empty schema is left out."""
    groups = json.loads(files(__package__).joinpath("schemas.json").read_bytes())
    return {name: OperatorSchema(**schema) for names, schema in groups for name in names.split()}


def schema_named(operator: str) -> OperatorSchema | None:
    """None for a custom operator."""
    name = operator.removeprefix("torch.ops.")
    return listed_schemas().get(name, OperatorSchema() if name.startswith(("aten.", "prims.")) else None)


@cache
def view_operators() -> frozenset[str]:
    """Without namespace and overload."""
    schemas = listed_schemas().items()
    return frozenset(name.split(".")[1] for name, schema in schemas if schema.aliases and not schema.writes)
