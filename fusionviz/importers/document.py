"""Opens a file of any format, recognised by its content."""

import io
import json
import os.path
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

from fusionviz.formats import (
    deployment_file,
    graph_file,
    hardware_file,
    html_file,
    lesson_file,
    patterns_file,
    performance_file,
    project_file,
    schedule_file,
)
from fusionviz.formats.action_list import Action, read_action_list, read_actions
from fusionviz.formats.contest import read_problem, read_solution
from fusionviz.formats.node_list import read_node_list
from fusionviz.formats.priced_for import PricedFor
from fusionviz.formats.text import parse_json
from fusionviz.importers.aten.archive import archive_data, read_archive
from fusionviz.importers.aten.logs import (
    LOG_START,
    folder_compilations,
    logged_compilations,
    read_compilations,
    whole_log,
)
from fusionviz.importers.model_config import (
    HUB_PREFIX,
    QUANTISATION_FILE,
    fetch_config,
    model_name,
    read_config,
    with_quantisation,
)
from fusionviz.importers.model_file import Sizes, read_model, with_saved_source
from fusionviz.importers.profile.importer import read_profile
from fusionviz.importers.profile.trace_file import GZIP_START, execution_traces_beside, parse_trace, unzipped
from fusionviz.importers.typed.importer import read_text
from fusionviz.importers.typed.limits import MAX_CHARACTERS
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.errors import FormatError, HardwareError, listing, located, unknown
from fusionviz.ir.graph import Graph, NamedSizes
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.limits import MAX_JSON_BYTES
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.ir.schedule import Schedule
from fusionviz.migrations.former_schedules import Warn
from fusionviz.project.deployment import Deployment
from fusionviz.project.performance import SpeedUp
from fusionviz.project.project import Project

FileKind = Literal[
    "onnx",
    "graph",
    "node list",
    "project",
    "schedule",
    "action list",
    "hardware",
    "patterns",
    "contest problem",
    "contest solution",
    "deployment",
    "performance database",
    "lesson",
    "model config",
    "quantisation config",
    "exported program",
    "compiler log",
    "profile",
    "execution trace",
    "PyTorch text",
]

_FORMATS: dict[str, FileKind] = {
    graph_file.FORMAT: "graph",
    schedule_file.FORMAT: "schedule",
    project_file.FORMAT: "project",
    hardware_file.FORMAT: "hardware",
    patterns_file.FORMAT: "patterns",
    deployment_file.FORMAT: "deployment",
    lesson_file.FORMAT: "lesson",
    performance_file.FORMAT: "performance database",
}
_TELLING_KEYS: dict[str, FileKind] = {
    "model_type": "model config",
    "quantization": "quantisation config",
    "quant_algo": "quantisation config",
    "traceEvents": "profile",
    "nodes": "node list",
    "op_types": "contest problem",
    "base_costs": "contest problem",
    "subgraphs": "contest solution",
    "granularities": "contest solution",
    "ops": "graph",
    "kernels": "schedule",
    "solutions": "lesson",
    "graph": "project",
    "patterns": "patterns",
    "measured": "patterns",
    "fast_mem_capacity": "hardware",
    "slow_mem_bandwidth": "hardware",
    "base": "hardware",
    "runtimes": "deployment",
    "profile": "deployment",
    "records": "performance database",
}
_GRAPH_READERS = {
    "graph": graph_file.read_graph,
    "node list": read_node_list,
    "contest problem": read_problem,
}
_WITH_SCHEDULES = ("project", "onnx", "compiler log", "profile")
_KIND_NAMES = {
    "onnx": "an ONNX model",
    "action list": "an action list",
    "exported program": "an exported program",
    "execution trace": "an execution trace",
    "hardware": "a hardware file",
    "patterns": "a patterns file",
    "deployment": "a deployment file",
}
# A serialised ONNX model starts with a field's tag: usually ir_version, or else a name or the graph.
_ONNX_FIRST_BYTES = b"\x08\x12\x1a\x3a\x42"
_ZIP_START = b"PK\x03\x04"
_PICKLE_STARTS = (_ZIP_START, b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")

TORCH_RECIPE = 'torch.export.save(torch.export.export(model.eval(), example_inputs), "model.pt2")'
_ONNX_RECIPE = 'torch.onnx.export(model.eval(), example_inputs, "model.onnx", external_data=False)'
TORCH_ADVICE = f"Export the model with {TORCH_RECIPE} or with {_ONNX_RECIPE}, or use fusionviz.from_torch"


class Document:
    """A file on disk, an uploaded file with its `content`, or the config of `hf:OWNER/NAME`.

    Every error message starts with the file's name.
    """

    def __init__(self, path: str | Path, content: bytes | None = None) -> None:
        self.name = str(path)
        self._content = content
        self._data: Any = None
        self._execution: Any = None
        if content is None and self.name and os.path.isdir(self.name):  # noqa: PTH112 (Path's can raise)
            with _reading(self.name):
                self.kind: FileKind = "compiler log"
                self._data = folder_compilations(Path(self.name))
            return
        with self._open() as stream:
            if self.name.lower().endswith(".py"):
                # A character takes up to four bytes, so a text that is cut here is still too long.
                self.kind, self._data = "PyTorch text", stream.read(4 * MAX_CHARACTERS + 8)
                return
            head = stream.read(64)
            if LOG_START.match(head):
                self.kind, self._data = "compiler log", logged_compilations(whole_log(stream, head))
                return
            if head.startswith(_ZIP_START) and (exported := archive_data(stream)) is not None:
                self.kind, self._data = "exported program", exported
                return
            _refuse_known_mistakes(head)
            if html_file.is_html(head):
                packed = html_file.packed_project(head + stream.read(MAX_JSON_BYTES))
                self.kind, self._data = "project", parse_json(unzipped(packed))
                return
            if head[0] in _ONNX_FIRST_BYTES:
                self.kind = "onnx"
                return
            if not (head.startswith(GZIP_START) or _could_be_json(head)):
                raise FormatError("it is neither JSON nor an ONNX model")
            text = unzipped(head + stream.read(MAX_JSON_BYTES))
            if trace := parse_trace(text):
                self.kind, self._data = trace
                return
            self._data = parse_json(text)
            self.kind = _json_kind(self._data)
            if self.kind == "lesson":
                self.kind, self._data = "project", lesson_file.as_project_data(self._data)

    @property
    def has_graph(self) -> bool:
        return self.kind in (
            "onnx",
            "project",
            "model config",
            "compiler log",
            "exported program",
            "profile",
            "PyTorch text",
            *_GRAPH_READERS,
        )

    def project(self, sizes: Sizes | None = None) -> Project:
        """The file's graph, with whatever hardware and schedules come with it."""
        stem, sizes = Path(self.name).stem, sizes or Sizes()
        if sizes.serving and self.kind != "model config":
            raise FormatError(
                f"{self.name}: only a language model's config.json takes {listing(sizes.serving)}"
            )
        if self.kind == "onnx":
            with self._open() as stream:
                return read_model(stream, self.name, self._content or Path(self.name).absolute(), sizes)
        with located(self.name):
            if self.kind == "execution trace":
                raise FormatError(
                    "it is an execution trace, which has no times. Open the profile of the same run, "
                    "with this file in the same folder"
                )
            if self.kind == "quantisation config":
                raise FormatError("it only says how a model is quantised. Open the config.json beside it")
            if not self.has_graph:
                raise self._not_a("graph")
            if self.kind == "model config":
                graph = read_config(self._data, model_name(self.name), sizes, self._quantisation())
                return Project(graph, graph.machine())
            if self.kind == "exported program":
                graph = read_archive(self._data, stem, sizes)
                reread = partial(_archive_at, self._data, stem, sizes)
                graph = replace(
                    graph,
                    archive_sizes=NamedSizes(sizes.dims, reread, are_symbolic=True) if sizes.dims else None,
                )
                return Project(graph, graph.machine())
            if self.kind == "PyTorch text":
                if sizes.shapes:
                    raise FormatError("a text takes no shapes; change one of its sizes with --dim")
                graph = read_text(self._data.decode("utf-8-sig", "replace"), stem, sizes.dims)
                return Project(graph, graph.machine())
            if sizes.dims or sizes.shapes:
                raise FormatError(
                    "its shapes are fixed; only an ONNX model, a .pt2 file or a config.json takes sizes"
                )
            if self.kind == "project":
                project = project_file.read_project(self._data, stem)
            elif self.kind == "compiler log":
                project = read_compilations(self._data, stem or "compiled")
            elif self.kind == "profile":
                name = stem.removesuffix(".json").removesuffix(".pt.trace")
                project = read_profile(self._data, name, self._execution_traces())
            else:
                graph = _GRAPH_READERS[self.kind](self._data, stem)
                project = Project(graph, graph.machine())
        if self._content is not None:  # An uploaded file must not make the server read its own files.
            return project
        return replace(project, graph=with_saved_source(project.graph, Path(self.name).parent))

    def quantised(self, graph: Graph) -> Graph:
        """The language model `graph`, quantised as this `hf_quant_config.json` says."""
        with located(self.name):
            return with_quantisation(graph, self._data)

    def add_execution_trace(self, other: "Document") -> None:
        """Give a profile the execution trace of its run, in place of any that lies beside it."""
        self._execution = other._data

    def _execution_traces(self) -> Iterable[Mapping[str, Any]]:
        if self._execution is not None:
            return [self._execution]
        return execution_traces_beside(Path(self.name), self._data) if self._content is None else ()

    def schedule(
        self, graph: Graph, hardware: Hardware | None = None, warn: Warn = lambda note: None
    ) -> Schedule:
        """The file's schedule, or a project's active one.

        `hardware` is what it will run on, if that is known. `warn` is told if it had to be repaired.
        """
        data = self._data
        if self.kind in _WITH_SCHEDULES:
            with suppress(SizesNeededError):
                project = self.project()
                if project.schedules or self.kind == "project":
                    data = schedule_file.schedule_data(project.schedule, project.graph)
                    hardware = hardware or project.hardware
        with located(self.name):
            if self.kind == "action list":
                return read_action_list(data, graph, hardware, warn)
            if self.kind == "contest solution":
                return read_solution(data, graph)
            if self.kind not in ("schedule", *_WITH_SCHEDULES) or data is None:
                raise self._not_a("schedule")
            return schedule_file.read_schedule(data, graph, hardware, warn)

    def priced_for(self) -> PricedFor | None:
        """What the file's schedule was priced for, if the file says."""
        if self.kind == "schedule":
            with located(self.name):
                return schedule_file.read_priced_for(self._data)
        if self.kind in ("project", "onnx"):
            project = self.project()
            return PricedFor.of(project.graph, project.hardware)
        return None

    def hardware(self) -> Hardware:
        with located(self.name):
            if self.kind != "hardware":
                raise self._not_a("hardware")
            return hardware_file.read_hardware({"name": Path(self.name).stem, **self._data})

    def actions(self) -> list[Action]:
        with located(self.name):
            if self.kind != "action list":
                raise self._not_a("action list")
            return read_actions(self._data)

    def pattern_options(self, options: Mapping[str, Any], device: str) -> dict[str, Any]:
        """Add the file's patterns, or its speed-ups on `device`, to the options of the `patterns` fuser."""
        with located(self.name):
            if self.kind == "performance database":
                database = performance_file.read_performance(self._data)
                return performance_file.with_speed_ups(options, database, device)
            if self.kind != "patterns":
                raise self._not_a("patterns")
            return patterns_file.with_more_patterns(options, patterns_file.read_pattern_options(self._data))

    def performance(self) -> tuple[SpeedUp, ...]:
        with located(self.name):
            if self.kind != "performance database":
                raise self._not_a("performance database")
            return performance_file.read_performance(self._data)

    def deployment(self) -> Deployment:
        with located(self.name):
            if self.kind != "deployment":
                raise self._not_a("deployment")
            return deployment_file.read_deployment(self._data)

    def _not_a(self, wanted: FileKind) -> FormatError:
        found, sought = (_KIND_NAMES.get(kind, f"a {kind}") for kind in (self.kind, wanted))
        return FormatError(f"it is {found}, not {sought}")

    def _quantisation(self) -> Any:
        """The content of the file that lies beside a config and says how it is quantised, if there is one."""
        if self._content is None and (path := self._path.with_name(QUANTISATION_FILE)).is_file():
            with _reading(QUANTISATION_FILE):
                return parse_json(path.read_bytes())
        return None

    @cached_property
    def _path(self) -> Path:
        return fetch_config(self.name) if self.name.startswith(HUB_PREFIX) else Path(self.name)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        with _reading(self.name):
            if self._content is not None:
                yield io.BytesIO(self._content)
                return
            if not self.name or "\0" in self.name:
                raise FormatError("it is not a valid path")
            with self._path.open("rb") as stream:
                yield stream


@contextmanager
def _reading(name: str) -> Iterator[None]:
    with located(name):
        try:
            yield
        except OSError as error:
            raise FormatError(f"cannot read it: {error.strerror or error}") from None


def find_hardware(
    choice: Hardware | str | Path | None, graph: Graph, launch: str | None = None, tf32: bool | None = None
) -> Hardware:
    """The hardware that `choice` names: a `Hardware`, a preset or a file. None means the graph's own."""
    hardware = (
        named_hardware(choice, graph.tensor_bytes)
        if isinstance(choice, str | Path)
        else graph.machine(choice)
    )
    return hardware.with_modes(launch, tf32)


def named_hardware(choice: str | Path, tensor_bytes: int | None = None) -> Hardware:
    """A preset or a hardware file. A teaching machine is scaled to tensors of `tensor_bytes`."""
    if str(choice).lower() in PRESET_NAMES:
        return preset(str(choice), tensor_bytes)
    if not Path(choice).suffix and not Path(choice).exists():
        raise HardwareError(unknown("hardware preset or file", str(choice), PRESET_NAMES))
    return Document(choice).hardware()


def with_pattern_file(options: Mapping[str, Any], hardware: Hardware) -> dict[str, Any]:
    """If the option `patterns` is a path, replace it by the contents of that file."""
    if not isinstance(path := options.get("patterns"), str | Path):
        return dict(options)
    others = {key: options[key] for key in options if key != "patterns"}
    return Document(path).pattern_options({}, hardware.name) | others


def _refuse_known_mistakes(head: bytes) -> None:
    if not head or (len(head) < 64 and not head.strip()):
        raise FormatError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    if head.startswith(_PICKLE_STARTS):
        raise FormatError(f"it looks like a PyTorch file, and opening one could run any code. {TORCH_ADVICE}")


def _could_be_json(head: bytes) -> bool:
    """Check the first bytes, so that a large binary file is not read whole."""
    return head.decode(json.detect_encoding(head), "replace").lstrip()[:1] in ("{", "[", "/", "")


def _json_kind(data: Any) -> FileKind:
    if isinstance(data, list):
        return "action list"
    if isinstance(data, dict):
        if "format" in data:
            if str(data["format"]) not in _FORMATS:
                raise FormatError(unknown("format", str(data["format"]), _FORMATS))
            return _FORMATS[data["format"]]
        for key, kind in _TELLING_KEYS.items():
            if key in data:
                return kind
        for key in data:
            if nearest := get_close_matches(key.lower(), _TELLING_KEYS, n=1, cutoff=0.75):
                raise FormatError(f"unknown key {key!r}; did you mean {nearest[0]!r}?")
    raise FormatError(
        "it is JSON, but not a graph, node list, project, schedule, action list, hardware, patterns, "
        "deployment or performance database, nor a contest problem or solution, nor a profile, "
        "nor a model's config with a model_type"
    )


def _archive_at(data: Any, name: str, sizes: Sizes, changed: Mapping[str, int]) -> Graph:
    return read_archive(data, name, replace(sizes, dims={**sizes.dims, **changed}))
