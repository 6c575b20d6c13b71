"""What a dotted name or a tensor's attribute means in a text, and what a call of it gives."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fusionviz.importers.aten.program import TorchName
from fusionviz.importers.typed.functions import CASTS, FUNCTIONS, AtenCall, Extremes
from fusionviz.importers.typed.tracer import Traced, Tracer
from fusionviz.ir.errors import FusionvizError, GraphError, located, unknown


@dataclass(frozen=True)
class Dotted:
    """A module or a function, by its full name. A method also has its tensor."""

    path: str
    tensor: Traced | None = None

    def __repr__(self) -> str:
        return self.path


_MODULES = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "math": "math"}
_DTYPES = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
]
_CONSTANTS: dict[str, Any] = {
    f"torch.{name}": TorchName(CASTS.get(name, name)) for name in (*_DTYPES, *CASTS)
}
_CONSTANTS |= {
    f"{module}.{name}": getattr(math, name) for module in ("math", "torch") for name in ("pi", "e", "inf")
}
_PLAIN: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (range, len, int, float, abs)},
    **{f"math.{name}": getattr(math, name) for name in ("sqrt", "log", "log2", "exp", "ceil", "floor")},
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
    "print": lambda *values: None,
    "torch.manual_seed": lambda seed: None,
    "torch.device": lambda name: name,
}
"""The functions of numbers and tuples. Each takes constant time, or a step for each argument."""
PREDEFINED = {name: Dotted(path) for name, path in _MODULES.items()}
PREDEFINED |= {name: Dotted(name) for name in _PLAIN if "." not in name}
ARGUMENT_ERRORS = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)


def attribute(tracer: Tracer, owner: Any, name: str) -> Any:
    if isinstance(owner, Dotted) and owner.tensor is None:
        return _CONSTANTS.get(path := f"{owner.path}.{name}", Dotted(path))
    if isinstance(owner, Extremes) and name in Extremes._fields:
        return owner[Extremes._fields.index(name)]
    if not isinstance(owner, Traced):
        raise GraphError(f"{owner!r} has no attribute {name!r} here")
    if name in ("T", "mT"):
        return tracer.apply("numpy_T" if name == "T" else name, owner)
    facts = {
        "shape": owner.shape,
        "ndim": len(owner.shape),
        "dtype": TorchName(owner.dtype),
        "device": "cuda",
    }
    return facts.get(name, Dotted(f"torch.{name}", owner))


def called(tracer: Tracer, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if not isinstance(function, Dotted):
        raise GraphError(f"{function!r} cannot be called")
    if function.path in _PLAIN:
        return _PLAIN[function.path](*arguments, **keywords)
    module, _, name = function.path.rpartition(".")
    if name not in FUNCTIONS or module not in ("torch", "torch.nn", "torch.nn.functional"):
        raise GraphError(_instead(function.path, module, name))
    if function.tensor is not None:
        at = int(name == "where")  # The method's tensor is the function's second argument.
        arguments = [*arguments[:at], function.tensor, *arguments[at:]]
    keywords = {key: each for key, each in keywords.items() if key != "device"}
    with located(name):
        try:
            return FUNCTIONS[name](AtenCall(tracer, name), *arguments, **keywords)
        except FusionvizError:
            raise
        except ARGUMENT_ERRORS:
            raise GraphError(f"these arguments do not suit it; write {_usage(name)}") from None


def _usage(name: str) -> str:
    signature = inspect.signature(FUNCTIONS[name])
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{name}{inspect.Signature(parameters[1:])}"


def _instead(path: str, module: str, name: str) -> str:
    if module == "torch.nn" and name[0].isupper():
        return (
            f"nn.{name} is a module; make its weights with nn.Parameter, and call a function such as F.linear"
        )
    if name.removesuffix("_") in FUNCTIONS.keys() - {name}:
        return f"{name} works in place; assign the result of {name[:-1]} instead"
    if not module.startswith("torch"):
        return f"{path} is not known here; use the functions of torch and F"
    return f"{unknown('function', name, FUNCTIONS)} (for any other, open a file from torch.export)"
