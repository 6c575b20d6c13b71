"""The registry of translations, which reads from each signature what it handles."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, get_args

import onnx
from onnx import helper

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.nodes import plain_attributes, schema_of
from fusionviz.ops import OPS

OnnxResults = str | Sequence[str | None]
"""By position. A result that is None or missing is an opaque op."""
F = TypeVar("F", bound=Callable[..., OnnxResults])

HINTS = frozenset({"consumed_inputs", "broadcast", "stash_type", "precision", "accuracy_level"})
"""These attributes are about memory, about operands of another shape, or about how precisely to compute."""
_RUNTIME_DEFAULTS = {
    **dict.fromkeys(("is_packed_batching", "kv_cache_bit_width", "qk_output"), 0),
    **dict.fromkeys(("sliding_window_cache", "weight_prepacked"), 0),
    **dict.fromkeys(("k_quant_type", "v_quant_type"), b"NONE"),
    **dict.fromkeys(("causal", "scale"), 1),
}
"""ONNX has no schemas for ONNX Runtime's ops, so their defaults are listed here."""


class OnnxTranslation(NamedTuple):
    function: Callable[..., OnnxResults]
    inputs: int | None
    """How many of the leading inputs it takes. None means any number."""
    attributes: frozenset[str]
    covers_every_shape: bool = True
    """Whether shapes that do not fit its ops prove the model wrong."""

    def __call__(self, emit: OnnxEmitter) -> Sequence[str | None]:
        """Raises `UnsupportedError` rather than ignore an input, or an attribute that is not its default."""
        node = emit.node
        for name in filter(None, () if self.inputs is None else node.input[self.inputs :]):
            raise UnsupportedError(f"its input {name!r}")
        for each in node.attribute:
            if each.name not in self.attributes and each.name not in HINTS and not _is_default(emit, each):
                raise UnsupportedError(f"its attribute {each.name!r}")
        attrs = {name: value for name, value in plain_attributes(node).items() if name in self.attributes}
        results = self.function(emit, *[name or None for name in node.input[: self.inputs]], **attrs)
        return [results] if isinstance(results, str) else results


TRANSLATIONS: dict[tuple[str, str], OnnxTranslation] = {}
"""By domain and op type."""


def translates(op_types: str, domain: str = "", *, covers_every_shape: bool = True) -> Callable[[F], F]:
    """Several translations can share attributes as `**attrs: Unpack[SomeTypedDict]`."""

    def register(function: F) -> F:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        kinds = [each.kind for each in parameters]
        inputs = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        attributes = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
        if inspect.Parameter.VAR_KEYWORD in kinds:
            attributes.update(get_args(parameters[-1].annotation)[0].__annotations__)
        most = None if inspect.Parameter.VAR_POSITIONAL in kinds else inputs
        for op_type in op_types.split():
            TRANSLATIONS[domain, op_type] = OnnxTranslation(
                function, most, frozenset(attributes), covers_every_shape
            )
        return function

    return register


def translation_of(domain: str, op_type: str) -> OnnxTranslation | None:
    """The op's own translation, or else the one that follows from the definition that names it."""
    if domain or (domain, op_type) in TRANSLATIONS:
        return TRANSLATIONS.get((domain, op_type))
    if (definition := next((d for d in OPS.values() if op_type in (d.onnx, *d.onnx_imports)), None)) is None:
        return None

    def direct(emit: OnnxEmitter, *operands: str | None, **attrs: Any) -> str:
        return emit(definition.kind, *operands, **attrs)

    return OnnxTranslation(direct, definition.inputs[1], frozenset(definition.parameters))


def _is_default(emit: OnnxEmitter, attribute: onnx.AttributeProto) -> bool:
    if attribute.ref_attr_name or not attribute.type:
        return False
    value, schema = helper.get_attribute_value(attribute), schema_of(emit.node, emit.values.opsets)
    if schema is None:
        return bool(value == _RUNTIME_DEFAULTS.get(attribute.name))
    default = schema.attributes[attribute.name].default_value if attribute.name in schema.attributes else None
    return bool(default and default.type and value == helper.get_attribute_value(default))
