"""PyTorch's own operator samples, through a `.pt2` file, Triton and C, against eager PyTorch."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

SAMPLES = 3
"""Of each operator in each type."""


def _outcomes(number):
    from tests.support.op_db import DTYPES, cases, operators, outcome, torch

    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        return [
            (dtype, case.name, *outcome(case, Path(folder)))
            for dtype in DTYPES
            for case in cases(operators()[number], dtype, SAMPLES)
        ]


def print_table():
    from tests.support.op_db import DTYPES, FAULTS, ONLY_FUSED, OPAQUE, REFUSED, RIGHT, operators

    with ProcessPoolExecutor(2) as pool:
        rows = [row for each in pool.map(_outcomes, range(len(operators()))) for row in each]
    counts, verdicts = (
        Counter((dtype, verdict) for dtype, _, verdict, _ in rows),
        (RIGHT, ONLY_FUSED, *FAULTS, OPAQUE, REFUSED),
    )
    print(f"\n| Type | {' | '.join(each.capitalize() for each in verdicts)} |\n|---|{'--:|' * len(verdicts)}")
    for dtype in DTYPES:
        cells = " | ".join(f"{counts[dtype, verdict]:,}" for verdict in verdicts)
        print(f"| {str(dtype).removeprefix('torch.')} | {cells} |")
    for _, name, verdict, detail in rows:
        if verdict in (ONLY_FUSED, *FAULTS):
            print(f"\n{name}: {verdict}. {detail}")
    print("\nTarget: none wrong, and none that cannot run.")
    return any(verdict in FAULTS for _, _, verdict, _ in rows)
