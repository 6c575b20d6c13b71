"""Refits the GPU presets' constants, and rewrites fusionviz/ir/fitted.json:

python -m tests.support.refit
"""

import json
import sys
from dataclasses import replace

import numpy as np

from fusionviz.fitting.calibration import evenly_mixed, fit_constants
from fusionviz.fitting.constants import GPU_CONSTANTS
from fusionviz.formats.hardware_file import hardware_data
from fusionviz.ir.fit import Fit
from fusionviz.ir.presets import FITTED_FILE, data_sheet
from tests.support.measured import all_timings

MEASURED = ("a100", "h100", "h200", "l40s", "b200", "mi300x", "rtx-4090")
SAME_CORES = {"h200": "h100", "a100-40gb": "a100"}
"""Such a device keeps the cores' constants of the other, and its own fit starts from the rest."""
BORROWERS = {"a100-40gb": "a100", "jetson-agx-orin": "a100"}
_HELD_OUT = {"h100": "a100", "l40s": "a100", "b200": "h200", "mi300x": "h100", "rtx-4090": "l40s"}
"""Each is priced with the constants of the other, to learn what borrowing across architectures costs."""
_OF_AN_ARCHITECTURE = ("legacy_matrix_share", "stock_attention_share", "link_latency", "link_efficiency")


def borrowed(name, relative):
    """The data sheet of `name` with the constants of `relative`."""
    sheet = data_sheet(name)
    constants = {each.field: getattr(relative, each.field) for each in GPU_CONSTANTS}
    constants["scalar_access_rate"] = float(
        f"{relative.scalar_access_rate * sheet.cores / relative.cores:.3g}"
    )
    if name not in SAME_CORES:
        constants |= {field: getattr(sheet, field) for field in _OF_AN_ARCHITECTURE}
    return replace(sheet, **constants)


def fitted_presets(rows):
    """Every GPU preset, fitted to these timings; and by device, its sources' offsets."""
    devices, offsets = {}, {}
    for name in MEASURED:
        own, base, kept = _of(name, rows), data_sheet(name), []
        if name in SAME_CORES:
            base = borrowed(name, devices[SAME_CORES[name]])
            kept = [each.field for each in GPU_CONSTANTS if each.is_of_cores]
        devices[name], offsets[name], warnings = fit_constants(own, base, name, kept=kept)
        print(f"{name}: {devices[name].fit.overall}", *warnings, sep="\n", file=sys.stderr)
    return devices | {name: borrowed(name, devices[other]) for name, other in BORROWERS.items()}, offsets


def with_borrowers_errors(devices, offsets, rows):
    """A device that was never measured gets the errors of measured ones that borrowed in the same way."""

    def errors(name, other):
        device, own = borrowed(name, devices[other]), _of(name, rows)
        added = [0 if row.is_exact else offsets[name].get(row.source, 0) for row in own]
        predicted = np.array([row.predicted_seconds(row.price(device)) for row in own]) + added
        return predicted / [row.seconds for row in own] - 1

    same_cores = evenly_mixed([errors(*pair) for pair in SAME_CORES.items() if pair[0] in MEASURED])
    other_cores = evenly_mixed([errors(*pair) for pair in _HELD_OUT.items()])
    for name, other in BORROWERS.items():
        overall = devices[other].fit.overall
        unseen = max(overall, same_cores if name in SAME_CORES else other_cores, key=lambda each: each.high)
        devices[name] = replace(devices[name], fit=Fit(other, overall, unseen=unseen))
    return devices


def _of(name, rows):
    return [row for row in rows if row.gpu == name and row.can_be_fitted]


def main():
    rows, entries = all_timings(), []
    for name, device in with_borrowers_errors(*fitted_presets(rows), rows).items():
        constants = json.dumps({each.field: getattr(device, each.field) for each in GPU_CONSTANTS})[1:-1]
        fit = json.dumps(hardware_data(device)["fit"])
        entries.append(f'  "{name}": {{\n    {constants},\n    "fit": {fit}\n  }}')
    FITTED_FILE.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
