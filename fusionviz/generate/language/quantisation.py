"""How a checkpoint stores its matrices, as its `quantization_config` says."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fusionviz.generate.language.config import Config
from fusionviz.ir.errors import FormatError, located, unknown

STATIC = -1
_PREFIX = re.compile(r"^((language_model|model|backbone)\.)+")
"""What checkpoints put before a path such as `layers.0.mlp.up_proj`."""


class Activations(NamedTuple):
    """How a matmul's input is quantised."""

    dtype: str
    block: int
    """The elements that share a scale: 0 for a whole token, and `STATIC` for one stored scale."""


@dataclass(frozen=True)
class Scheme:
    dtype: str
    rows: int = 1
    columns: int = 0
    """With `rows`, the block of weights that shares a scale. 0 is the whole axis."""
    scale_dtype: str | None = None
    """None is the model's type."""
    zero_dtype: str | None = None
    """None if there are no zero points."""
    has_column_order: bool = False
    """GPTQ stores the group of each input."""
    activations: Activations | None = None


class ModulePatterns:
    """Names the modules of a checkpoint. Each pattern is a path, perhaps with `*`, or `re:` and a regex."""

    def __init__(self, patterns: Iterable[str]) -> None:
        given = list(patterns)
        paths = (re.escape(_PREFIX.sub("", each)) for each in given if not each.startswith("re:"))
        self._paths = re.compile(rf"\.({'|'.join(paths).replace(re.escape('*'), '.*') or '(?!)'})\.")
        try:
            self._regexes = [re.compile(each[3:]) for each in given if each.startswith("re:")]
        except re.error as error:
            raise FormatError(f"a module's pattern is not valid: {error}") from None

    def hold(self, path: str) -> bool:
        """Whether the matrix at this path lies in one of them."""
        names = [prefix + path for prefix in ("model.", "language_model.model.", "model.language_model.", "")]
        return bool(self._paths.search(f".{path}.")) or any(
            each.match(name) for each in self._regexes for name in names
        )


@dataclass(frozen=True)
class Quantisation:
    rules: tuple[tuple[ModulePatterns, Scheme | None], ...] = ()
    """The first that holds a matrix decides. With None, the matrix stays as it is."""
    has_narrow_cache: bool = False
    includes_tables: bool = False
    """Whether the embedding and the head are quantised too."""

    def scheme(self, *paths: str) -> Scheme | None:
        """`paths` are the names under which a checkpoint may store one matrix."""
        if not (self.includes_tables or paths[0].startswith("layers.")):
            return None
        return next((scheme for modules, scheme in self.rules if any(map(modules.hold, paths))), None)


_EVERYTHING = ModulePatterns(["*"])
_FP8_BY_TENSOR = Scheme("float8", 0, 0, "float32", activations=Activations("float8", STATIC))
_FP8_BY_BLOCK = Scheme("float8", 128, 128, "float32", activations=Activations("float8", 128))
_NVFP4 = Scheme("float4", 1, 16, "float8", activations=Activations("float4", 16))
_MXFP4 = Scheme("float4", 1, 32, "float8")
_MODELOPT = {
    "FP8": _FP8_BY_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme("float8", 1, 0, "float32", activations=Activations("float8", 0)),
    "FP8_PB_WO": replace(_FP8_BY_BLOCK, activations=None),
    "FP8_BLOCK_SCALES": _FP8_BY_BLOCK,
    "MXFP8": Scheme("float8", 1, 32, "float8", activations=Activations("float8", 32)),
    "NVFP4": _NVFP4,
    "W4A16_NVFP4": replace(_NVFP4, activations=None),
    "MXFP4": _MXFP4,
    "W4A16_AWQ": Scheme("int4", 1, 128),
}
_Rules = list[tuple[ModulePatterns, Scheme | None]]


def _integer(bits: int, prefix: str = "int") -> str:
    if bits not in (2, 4, 8):
        raise FormatError(f"weights of {bits} bits are not modelled; those of 2, 4 and 8 bits are")
    return f"{prefix}{bits}"


def _fp8(config: Config) -> _Rules:
    is_static = config.text("activation_scheme", "dynamic") == "static"
    if not (block := config.counts("weight_block_size")):
        activations = Activations("float8", STATIC if is_static else 0)
        return [(_EVERYTHING, replace(_FP8_BY_TENSOR, activations=activations))]
    activations = Activations("float8", STATIC if is_static else block[-1])
    return [(_EVERYTHING, Scheme("float8", block[0], block[-1], "float32", activations=activations))]


def _grouped_integers(config: Config) -> _Rules:
    config.refuse("dynamic", "modules_in_block_to_quantize")
    dtype, is_gptq = _integer(config.count("bits", 4), "uint"), config.text("quant_method").lower() == "gptq"
    zero_dtype = dtype if is_gptq or config.flag("zero_point", True) else None
    columns = max(config.count("group_size", 128, least=-1), 0)
    return [(_EVERYTHING, Scheme(dtype, 1, columns, None, zero_dtype, is_gptq))]


def _modelopt(config: Config) -> _Rules:
    def scheme(entry: Config) -> Scheme:
        if (name := entry.text("quant_algo").upper()) not in _MODELOPT:
            raise FormatError(unknown("quant_algo", name, _MODELOPT))
        found = _MODELOPT[name]
        return (
            replace(found, columns=entry.count("group_size", found.columns))
            if found.dtype == "int4"
            else found
        )

    if config.text("quant_algo").upper() != "MIXED_PRECISION":
        return [(_EVERYTHING, scheme(config))]
    layers, by_scheme = config.part("quantized_layers"), dict[Scheme, list[str]]()
    for name in layers.data:
        by_scheme.setdefault(scheme(layers.part(name)), []).append(
            re.sub(r"(?<=experts)\.\d+\.", ".0.", name)
        )
    return [(ModulePatterns(dict.fromkeys(names)), each) for each, names in by_scheme.items()]


def _compressed_tensors(config: Config) -> _Rules:
    if config.part("sparsity_config").text("format", "dense") != "dense":
        raise FormatError("sparsity_config changes the model, and is not modelled")
    groups, named, general = config.part("config_groups"), _Rules(), _Rules()
    for group in map(groups.part, groups.data):
        weights, inputs = group.part("weights"), group.part("input_activations")
        dtype, (rows, columns) = _number_type(weights), _block(weights)
        has_byte_scales = "float" in dtype and rows == 1 and 0 < columns <= 32
        activations = None
        if inputs.data:
            is_static = inputs.text("strategy", "tensor") == "tensor" and not inputs.data.get("dynamic")
            activations = Activations(_number_type(inputs), STATIC if is_static else _block(inputs)[1])
        zero_dtype = None if weights.flag("symmetric", True) else dtype
        scheme = Scheme(
            dtype, rows, columns, "float8" if has_byte_scales else None, zero_dtype, False, activations
        )
        targets = group.texts("targets")
        general += [(_EVERYTHING, scheme)] * ("Linear" in targets)
        named.append((ModulePatterns(targets), scheme))
    return named + general


def _number_type(config: Config) -> str:
    bits = config.count("num_bits", 8)
    return f"float{bits}" if config.text("type", "int") == "float" and bits in (4, 8) else _integer(bits)


def _block(config: Config) -> tuple[int, int]:
    if block := config.counts("block_structure"):
        return block[0], block[-1]
    return int(config.text("strategy", "tensor") != "tensor"), max(config.count("group_size", 0, least=-1), 0)


def _mlx(config: Config) -> _Rules:
    def scheme(entry: Config) -> Scheme:
        if (mode := entry.text("mode", "affine").upper()) in _MODELOPT:
            return replace(_MODELOPT[mode], activations=None)
        return Scheme(
            _integer(entry.count("bits", 4), "uint"), 1, entry.count("group_size", 64), None, "float16"
        )

    own = {name: value for name, value in config.data.items() if "." in name or name == "lm_head"}
    rules: _Rules = [
        (
            ModulePatterns([name]),
            scheme(config.part(name) if isinstance(value, Mapping) else config) if value else None,
        )
        for name, value in own.items()
    ]
    return [*rules, (_EVERYTHING, scheme(config))]


_METHODS: dict[str, Callable[[Config], _Rules]] = {
    "fp8": _fp8,
    "fbgemm_fp8": lambda config: [(_EVERYTHING, _MODELOPT["FP8_PER_CHANNEL_PER_TOKEN"])],
    "awq": _grouped_integers,
    "gptq": _grouped_integers,
    "mxfp4": lambda config: [(ModulePatterns(["experts"]), _MXFP4)],
    "modelopt": _modelopt,
    "compressed-tensors": _compressed_tensors,
    "mlx": _mlx,
}
_EXCLUSIONS = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules")


def read_quantisation(data: Mapping[str, Any]) -> Quantisation:
    if not data:
        return Quantisation()
    with located("quantization_config"):
        config = Config(data)
        if (
            method := config.text("quant_method", "modelopt" if "quant_algo" in data else "").lower()
        ) not in _METHODS:
            raise FormatError(unknown("quant_method", method, _METHODS))
        excluded = ModulePatterns(name for key in _EXCLUSIONS for name in config.texts(key))
        has_narrow_cache = bool(data.get("kv_cache_quant_algo") or data.get("kv_cache_scheme"))
        rules = [] if method == "modelopt" and not data.get("quant_algo") else _METHODS[method](config)
        return Quantisation(((excluded, None), *rules), has_narrow_cache, method == "mlx")
