"""Prices against public timings of real kernels, by two-fold cross-validation.

The constants are fitted to half the rows and price the other half, and then the halves change places. The
rows that are scored come from the measurements' own ONNX models, and not from the graphs that were fitted.
`python -m tests.benchmarks.accuracy docs/pictures/accuracy.png` also draws the plot.
"""

import csv
import runpy
import sys
import tempfile
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from scipy.optimize import least_squares
from scipy.stats import spearmanr

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.fitting.timings import read_timings
from fusionviz.ir.op import operand_dtype
from fusionviz.ir.presets import data_sheet
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.render.units import markdown_table
from tests.support.refit import MEASURED, MEASUREMENTS, fitted_presets

TABLE = MEASUREMENTS / "measurements.csv"
REFERENCE = "aiconfigurator"
"""The source that may have no offset."""


class Table:
    """The measurements' columns as arrays, with each row's graph for fitting and for scoring."""

    def __init__(self):
        with TABLE.open(encoding="utf-8", newline="") as stream:
            cells = sorted(csv.DictReader(stream), key=lambda row: MEASURED.index(row["gpu"]))
        self.gpu, self.family, self.source, self.pair, self.kernels = (
            np.array([row[name] for row in cells]) for name in ("gpu", "family", "source", "pair", "kernels")
        )
        self.fitted = [row for name in MEASURED for row in read_timings(TABLE, name)]
        self.seconds = np.array([row.seconds for row in self.fitted])
        build = runpy.run_path(str(MEASUREMENTS / "workloads.py"))["build"]
        self.scored = [_imported(build(own), own, row) for own, row in zip(cells, self.fitted, strict=True)]
        # The two rows of a pair stay together.
        self.fold = np.array([zlib.crc32((row["pair"] or row["id"]).encode()) % 2 for row in cells])
        self.has_offset = self.source[:, None] == np.array(sorted(set(self.source) - {REFERENCE}))

    def errors(self, predicted):
        return np.abs(predicted / self.seconds - 1)


def _imported(model, cells, row):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        graph = fusionviz.load(path)
    is_fused = cells["kernels"] == "fused"
    schedule = Schedule([Kernel(tuple(graph.op))]) if is_fused else one_op_per_kernel(graph)
    return replace(row, graph=graph, schedule=schedule)


def cross_validated(table):
    """Each row's seconds by the model, and by a roofline, with constants that were fitted without it."""
    model, roofline = np.zeros((2, len(table.seconds)))
    for fold in (0, 1):
        known = table.fold != fold
        rows = {gpu: np.flatnonzero(known & (table.gpu == gpu)) for gpu in MEASURED}
        devices, offsets = fitted_presets({gpu: [table.fitted[at] for at in rows[gpu]] for gpu in MEASURED})
        for at in np.flatnonzero(~known):
            cost, source = table.scored[at].price(devices[table.gpu[at]]), table.source[at]
            # A source has one offset: the mean of those that the fits of its rows' devices gave.
            own = [offsets[gpu].get(source, 0) for gpu in table.gpu[known & (table.source == source)]]
            model[at] = cost.seconds + np.mean(own) if cost.feasible else 0
        roofline[~known] = _fitted_roofline(table, known)[~known]
    return model, roofline


def _fitted_roofline(table, known):
    """Each kernel takes a launch and the longer of its flops and its bytes, each at a share of the peak."""
    owners, peaks = [], []
    for at, row in enumerate(table.fitted):
        for kernel in row.schedule.kernels:
            owners.append(at)
            peaks.append(_seconds_at_peak(row.graph, kernel.ops, data_sheet(table.gpu[at])))
    compute, memory = np.transpose(peaks)
    device = np.array([MEASURED.index(gpu) for gpu in table.gpu[owners]])

    def predicted(unknowns):
        constants, offsets = np.split(unknowns, [3 * len(MEASURED)])
        launch, slower_compute, slower_memory = np.exp(constants).reshape(3, -1)[:, device]
        kernels = 1e-6 * launch + np.maximum(compute * slower_compute, memory * slower_memory)
        return np.bincount(owners, kernels) + 1e-6 * table.has_offset @ offsets

    start = np.zeros(3 * len(MEASURED) + table.has_offset.shape[1])
    fit = least_squares(
        lambda x: (predicted(x) / table.seconds - 1)[known], start, loss="soft_l1", f_scale=0.15
    )
    return predicted(fit.x)


def _seconds_at_peak(graph, names, device):
    ops = [graph.op[name] for name in names]
    read = {name for op in ops for name in op.inputs}
    masks = {name for name in read if graph.tensor[name].band}
    moved = (read ^ set(names) | set(names) & graph.output_set) - masks
    compute = sum(
        op.work / device.peak_rate(op.runs_at_matrix_rate, operand_dtype(op.kind, operands))
        for op in ops
        for operands in [[graph.tensor[name] for name in op.inputs]]
    )
    memory = sum(graph.tensor[name].nbytes for name in moved) / device.slow_mem_bandwidth
    return device.seconds(compute / 2 if masks else compute), device.seconds(memory)  # Masks are causal.


def speed_ups(table, seconds):
    pairs = defaultdict(dict)
    for at in np.flatnonzero(table.pair != ""):
        pairs[table.pair[at]][table.kernels[at]] = seconds[at]
    return np.array([pair["unfused"] / pair["fused"] for pair in pairs.values()])


def targets(table, model, roofline):
    """Each measure with its result, its target, and whether that is met."""
    errors = table.errors(model)
    for name, share, most in (("median", 0.5, 0.1), ("90th percentile", 0.9, 0.3)):
        ours, theirs = np.quantile(errors, share), np.quantile(table.errors(roofline), share)
        yield f"Error of all rows, {name}", f"{ours:.1%}", f"{most:.0%}", ours <= most
        yield "The same for a fitted roofline", f"{theirs:.1%}", "worse", ours < theirs
    worst, family = max((np.median(errors[table.family == each]), each) for each in set(table.family))
    yield f"Median error of the worst family, `{family}`", f"{worst:.1%}", "20%", worst <= 0.2
    predicted, measured = speed_ups(table, model), speed_ups(table, table.seconds)
    error, correlation = np.median(np.abs(predicted / measured - 1)), spearmanr(predicted, measured).statistic
    yield f"Median error of {len(measured)} speed-ups", f"{error:.1%}", "15%", error <= 0.15
    yield "Their rank correlation", f"{correlation:.2f}", "0.9", correlation >= 0.9


def breakdown(table, model):
    """By family and device: the median error, the 90th percentile, and the number of rows."""

    def cell(family, gpu):
        chosen = ((table.family == family) | (family == "all")) & ((table.gpu == gpu) | (gpu == "all"))
        if not chosen.any():
            return ""
        return "{:.0%}, {:.0%} ({})".format(
            *np.quantile(table.errors(model)[chosen], [0.5, 0.9]), chosen.sum()
        )

    return [
        {"Family": family} | {gpu: cell(family, gpu) for gpu in (*MEASURED, "all")}
        for family in (*sorted(set(table.family)), "all")
    ]


def draw(table, model, path):
    import plotly.express as px

    from tests.support.browser import open_browser

    data = {"measured, µs": 1e6 * table.seconds, "predicted, µs": 1e6 * model, "family": table.family}
    figure = px.scatter(
        data | {"gpu": table.gpu},
        *list(data),
        facet_col="gpu",
        facet_col_wrap=2,
        log_x=True,
        log_y=True,
        opacity=0.75,
        template="plotly_white",
    )
    ends = np.array([1.5, 1.5e5])
    for factor, dash in ((1, "solid"), (0.7, "dot"), (1.3, "dot")):
        line = {"color": "grey", "width": 1, "dash": dash}
        figure.add_scatter(
            x=ends, y=factor * ends, mode="lines", line=line, showlegend=False, row="all", col="all"
        )
    figure.update_traces(marker_size=5).update_xaxes(dtick=1).update_yaxes(dtick=1)
    figure.for_each_annotation(lambda title: title.update(text=title.text.removeprefix("gpu=")))
    with open_browser() as browser:
        page = browser.new_page()
        page.set_viewport_size({"width": 1000, "height": 820})
        page.set_content(figure.to_html(default_height="800px", config={"staticPlot": True}))
        page.wait_for_selector(".point")
        page.screenshot(path=path)


def print_table(plot=None):
    if not TABLE.exists():
        print(f"The accuracy benchmark is skipped, since {TABLE} is missing.")
        return 0
    table = Table()
    model, roofline = cross_validated(table)
    rows = [
        {"Measure": what, "Result": result, "Target": target, "": "" if is_met else "missed"}
        for what, result, target, is_met in targets(table, model, roofline)
    ]
    print("", markdown_table(rows), "", markdown_table(breakdown(table, model)), sep="\n")
    if plot:
        draw(table, model, plot)
    return sum(bool(row[""]) for row in rows)


if __name__ == "__main__":
    sys.exit(bool(print_table(*sys.argv[1:])))
