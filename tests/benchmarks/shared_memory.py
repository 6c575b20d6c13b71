"""The model's shared memory and its verdict on what fits, against Triton's compiler. It needs no GPU."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.compiled_kernels import ARCHITECTURES, MOST_SHARED, MOST_SPILLED, kernels

_ROUNDING = 1024
"""A kernel takes a few more bytes for its barriers and reductions."""


def compared(folder, cases, device):
    """For each case: its price, its compiled form, and whether they agree on shared memory and on fitting."""
    from tests.support.triton_compiler import compiled
    from tests.support.triton_files import Exported

    files = [Exported(folder, case.graph, case.schedule, device) for case in cases]
    for file, (real,) in zip(
        files, compiled([each.path for each in files], [ARCHITECTURES[device]]), strict=True
    ):
        priced = file.entry.cost.kernels[0]
        fits = real["shared"] <= MOST_SHARED[device] and real["spilled"] <= MOST_SPILLED
        yield priced, real, abs(priced.shared_bytes - real["shared"]) <= _ROUNDING, priced.fits == fits


def print_table():
    if not (find_spec("torch") and find_spec("triton")):
        print("The comparison with Triton's compiler needs PyTorch and Triton.")
        return 0
    cases, wrong = kernels(), 0
    print("\n| Kernel | Device | Model, KiB | Compiler, KiB | Registers | Spilled bytes | Fits | |")
    print("|---|---|--:|--:|--:|--:|---|---|")
    for device in ARCHITECTURES:
        with TemporaryDirectory() as folder:
            for case, (priced, real, same_size, same_fit) in zip(
                cases, compared(Path(folder), cases, device), strict=True
            ):
                sizes = f"{priced.shared_bytes / 1024:.0f} | {real['shared'] / 1024:.0f}"
                verdict = "" if same_size and same_fit else "another size" if same_fit else "another verdict"
                cells = (
                    f"{sizes} | {real['registers']} | {real['spilled']} | {'yes' if priced.fits else 'no'}"
                )
                print(f"| {case.name} | {device} | {cells} | {verdict} |")
                wrong += not same_fit
    return wrong
