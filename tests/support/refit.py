"""Refits the GPU presets' constants, and rewrites fusionviz/ir/fitted.json:

python -m tests.support.refit [measurements.csv]
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from fusionviz.fitting.calibration import fit_constants
from fusionviz.fitting.constants import FITTED_FIELDS
from fusionviz.fitting.timings import read_timings
from fusionviz.formats.hardware_file import hardware_data
from fusionviz.ir.presets import FITTED_FILE, data_sheet
from tests.support.graphs import ROOT

MEASUREMENTS = ROOT.parent / "shared" / "measurements"
MEASURED = ("a100", "h100", "h200", "l40s")
RELATIVES = {
    "h200": "h100",
    "l40s": "h100",
    "a100-40gb": "a100",
    "jetson-agx-orin": "a100",
    "b200": "h200",
    "mi300x": "h100",
    "rtx-4090": "l40s",
}
"""A device takes its relative's constants. If it was measured itself, they are where its own fit starts."""


def borrowed(name, relative):
    """The data sheet of `name` with the constants of `relative`. The cache's bandwidth is scaled."""
    sheet, constants = data_sheet(name), {field: getattr(relative, field) for field in FITTED_FIELDS}
    gain = relative.cache_bandwidth / data_sheet(relative.name).cache_bandwidth
    constants["cache_bandwidth"] = float(f"{sheet.cache_bandwidth * gain:.3g}")
    return replace(sheet, **constants, fit=relative.fit)


def fitted_presets(rows):
    """Every GPU preset, from the rows of each measured device; and by device, its sources' offsets."""
    devices, offsets = {}, {}
    for name in dict.fromkeys((*MEASURED, *RELATIVES)):
        devices[name] = borrowed(name, devices[RELATIVES[name]]) if name in RELATIVES else data_sheet(name)
        if name in rows:
            devices[name], offsets[name], warnings = fit_constants(rows[name], devices[name], name)
            print(f"{name}: {devices[name].fit.overall}", *warnings, sep="\n", file=sys.stderr)
    return devices, offsets


def main(path=MEASUREMENTS / "measurements.csv"):
    devices, _ = fitted_presets({name: read_timings(Path(path), name) for name in MEASURED})
    entries = []
    for name, device in devices.items():
        data = hardware_data(device)
        constants = json.dumps({field: getattr(device, field) for field in FITTED_FIELDS})[1:-1]
        entries.append(f'  "{name}": {{\n    {constants},\n    "fit": {json.dumps(data["fit"])}\n  }}')
    FITTED_FILE.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
