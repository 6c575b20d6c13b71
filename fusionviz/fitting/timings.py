"""Reads a CSV table of measured times. docs/verifying-and-measuring.md describes its columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.fitting.workloads import workload_graph
from fusionviz.formats.schema import Number, Record, check
from fusionviz.formats.text import decode, parse_json
from fusionviz.importers.document import Document
from fusionviz.ir.errors import FormatError, listing, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.quantities import plain_number
from fusionviz.ir.schedule import Kernel, Schedule, one_op_per_kernel
from fusionviz.ir.tensor import canonical_dtype

_NO_TIMES = "a line must name the columns, among them time_us and either workload or graph"
_HEADER = re.compile(r'(^|[,;\t])[ "]*time_us[ "]*([,;\t]|\s*$)', re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(\d+|[1-9]\d{0,2}([.\s]\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_LAUNCHES = {"graph": "graph", "events": "stream", "host": "eager", "do_bench": "stream"}
"""The launch mode that each method of timing implies."""
DO_BENCH_SECONDS = 4e-6
"""About what Triton's `do_bench` adds to each time, since it records an event on either side of every call.

Liger's short kernels, which it timed, take 3 to 4 µs longer than their prices on an H100, and 5 on an A100.
"""


class _Row(Record):
    model_config = ConfigDict(extra="ignore")

    time_us: Annotated[Number, Field(ge=1e-6, le=1e12)]
    workload: str | None = None
    params: str = "{}"
    dtype: str = "float32"
    graph: str | None = None
    kernels: Literal["fused", "unfused"] = "fused"
    timing: Literal["graph", "events", "host", "do_bench"] = "graph"
    source: str = ""


@dataclass(frozen=True)
class MeasuredTime:
    """One row of the table."""

    place: str
    """Where it stands, for messages."""
    graph: Graph
    schedule: Schedule
    seconds: float
    launch: str = "graph"
    tf32: bool = False
    source: str = ""
    """Who measured it. Each source's method may add a constant that is no part of the kernel."""
    graph_file: Path | None = None
    is_exact: bool = False
    """Whether its method is known to add nothing."""
    weight: float = 1
    """How many rows it counts as in a fit. With 0, its price is only compared with it."""
    added: float = 0
    """About the seconds that its method is known to add."""

    def used(self, hardware: Hardware) -> Hardware:
        """The hardware in this row's modes, as far as it has figures for them."""
        return hardware.with_modes(
            self.launch if self.launch in hardware.launch_modes else "graph", self.tf32
        )

    def price(self, hardware: Hardware) -> ScheduleCost:
        with located(self.place):
            return cost_model(self.graph, self.used(hardware)).price(self.schedule)


def read_timings(path: Path, device: str) -> list[MeasuredTime]:
    """The table's rows. If its `gpu` column names several devices, only those of `device` are read."""
    with located(str(path)):
        rows = _of_device(_cells(path), device)
    return [_measured(cells, f"{path}: line {line}", path.parent) for line, cells in rows.items()]


def _cells(path: Path) -> dict[int, dict[str, str]]:
    """By line number, each row's cells that are not empty."""
    try:
        lines = list(io.StringIO(decode(path.read_bytes()), newline=""))
        skipped = next((at for at, line in enumerate(lines) if _HEADER.search(line)), None)  # Past any title.
        if skipped is None or (header := lines[skipped].strip()).lower() == "time_us":
            raise FormatError(_NO_TIMES)
        delimiter = csv.Sniffer().sniff(header, ",;\t").delimiter
        reader = csv.DictReader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
        if "time_us" not in reader.fieldnames:
            raise FormatError(_NO_TIMES)
        for name, count in Counter(filter(None, reader.fieldnames)).items():
            if count > 1:
                raise FormatError(f"two columns are called {name!r}")
        rows = {}
        for row in reader:
            if None in row:
                raise FormatError(
                    f"line {skipped + reader.line_num} has too many cells; put params in double quotes"
                )
            if cells := {column: text.strip() for column, text in row.items() if text and text.strip()}:
                rows[skipped + reader.line_num] = cells
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror or error}") from None
    except csv.Error as error:
        raise FormatError(f"it is not valid CSV ({error})") from None
    if not rows:
        raise FormatError("it has no rows")
    # A spreadsheet writes semicolons between cells where the comma is the decimal mark.
    times = [(cells, cells["time_us"]) for cells in rows.values() if "time_us" in cells]
    has_decimal_commas = delimiter == ";" and any(
        "," in time and _DECIMAL_COMMA.fullmatch(time) for _, time in times
    )
    for cells, time in times:
        if has_decimal_commas and _DECIMAL_COMMA.fullmatch(time):
            cells["time_us"] = re.sub(r"[.\s]", "", time).replace(",", ".")
        elif "." in time:  # Beside a decimal point, a comma can only group the thousands.
            cells["time_us"] = plain_number(time)
    return rows


def _of_device(rows: dict[int, dict[str, str]], device: str) -> dict[int, dict[str, str]]:
    devices = {line: cells.get("gpu", "").lower() for line, cells in rows.items()}
    if len(named := set(devices.values()) - {""}) <= 1:
        return rows
    if device.lower() not in named:
        raise FormatError(f"it has times of {listing(sorted(named))}, but none of {device!r}")
    return {line: cells for line, cells in rows.items() if devices[line] == device.lower()}


def _measured(cells: Mapping[str, str], place: str, folder: Path) -> MeasuredTime:
    with located(place):
        row = check(_Row, dict(cells))
        parameters, tf32 = _parameters(row.params)
        graph = _graph(row, parameters, folder)
    schedule = Schedule((Kernel(tuple(graph.op)),)) if row.kernels == "fused" else one_op_per_kernel(graph)
    added = DO_BENCH_SECONDS if row.timing == "do_bench" else 0
    launch, file = _LAUNCHES[row.timing], folder / row.graph if row.graph else None
    return MeasuredTime(
        place, graph, schedule, row.time_us / 1e6, launch, tf32, row.source, file, added=added
    )


def _parameters(text: str) -> tuple[dict[str, Any], bool]:
    """A workload's parameters, and whether it ran in TF32."""
    with located("params"):
        if not isinstance(parameters := parse_json(text.encode()), dict):
            raise FormatError("it must be a JSON object")
        if not isinstance(tf32 := parameters.pop("tf32", False), bool):
            raise FormatError("tf32 must be true or false")
    return parameters, tf32


def _graph(row: _Row, parameters: Mapping[str, Any], folder: Path) -> Graph:
    if row.workload and not row.graph:
        return workload_graph(row.workload, parameters, canonical_dtype(row.dtype), row.kernels == "fused")
    if row.graph and not row.workload:
        graph = Document(folder / row.graph).project().graph
        rules_of(graph).require(Feature.DEVICES)
        return graph
    raise FormatError("it needs either a workload or a graph")
