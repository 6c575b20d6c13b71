"""How soon a large profile opens and, with PyTorch, how many inferred edges are those of torch.export."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import fusionviz
from tests.support.models import trace

_RECORDINGS = {
    "with modules": {},
    "and memory": {"profile_memory": True},
    "shapes only": {"with_stack": False},
    "execution trace": {"with_execution_trace": True},
}


def _seconds_to_evaluate(path):
    start = perf_counter()
    subprocess.run(
        [sys.executable, "-m", "fusionviz", "evaluate", path, "--json"], capture_output=True, check=True
    )
    return perf_counter() - start


def _agreements(build):
    from tests.support.torch_profiles import agreement, exported_calls, record

    module, inputs = build()
    exported = exported_calls(module, inputs)
    for options in _RECORDINGS.values():
        with TemporaryDirectory() as folder:
            yield agreement(exported, fusionviz.load(record(module, inputs, Path(folder), **options)))


def _row(name, agreements):
    shares = (f"{each.right / each.compared:.1%}" for each in agreements)
    first = agreements[0]
    return f"| {name} | {first.edges:,} | {first.compared:,} | {' | '.join(shares)} | {first.wrong} |"


def print_table():
    seconds = median(_seconds_to_evaluate(trace("h100-owlv2")) for _ in range(3))
    print(f"`evaluate --json` of a trace of 31 MB takes {seconds:.1f} s; the target is 5 s.\n")
    missed = seconds >= 5
    if not (find_spec("torch") and find_spec("transformers")):
        print("The comparison of edges needs PyTorch and transformers.")
        return missed
    from tests.support.profiled_modules import SEEN, UNSEEN
    from tests.support.torch_profiles import Agreement

    print(f"| Model | Edges | Compared | {' | '.join(_RECORDINGS)} | Wrong edges |\n|---|{'--:|' * 7}")
    for title, builders in (("seen", SEEN), ("unseen", UNSEEN)):
        rows = {name: list(_agreements(build)) for name, build in builders.items()}
        totals = [
            Agreement(*map(sum, zip(*column, strict=True))) for column in zip(*rows.values(), strict=True)
        ]
        for name, agreements in (rows | {f"All {len(rows)} {title}": totals}).items():
            print(_row(name, agreements), flush=True)
        missed |= totals[0].right < 0.9 * totals[0].compared
    return missed
