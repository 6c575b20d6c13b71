"""The search on the contest's problems, each in its own time limit, through the command line."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

from tests.cost import test_contest
from tests.support.models import contest


def _command(*arguments):
    line = [sys.executable, "-m", "fusionviz", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)


def print_table():
    """Returns the number of misses."""
    test_contest.test_the_statements_twelve_examples()
    test_contest.test_the_top_solvers_solutions_give_their_records()
    print("\nThe 12 examples and the top solvers' solutions are priced exactly.\n")
    print(
        "| Problem | Limit | Took | First place | Best of top two | Ours | Best ÷ ours | Above the bound | |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|--:|---|")
    ratios, missed = [], 0
    for name, record in json.loads((contest() / "best-known.json").read_text()).items():
        problem, limit = contest() / "benchmarks" / f"{name}.json", record["time_limit_s"]
        with tempfile.TemporaryDirectory() as folder:
            solution, start = Path(folder, "solution.json"), perf_counter()
            # The contest's clock runs during start-up and exit too.
            found = _command(
                "fuse", problem, "--fuser", "search", "--time-limit", 0.9 * limit - 0.8, "-o", solution
            )
            took, ours = perf_counter() - start, _command("evaluate", problem, solution)["latency"]
        records = record["first_place"], record["best_of_top_two"]
        miss = took > limit or any(each and round(ours, 1) > each for each in records)
        missed += miss
        ratios += [records[1] / ours] if records[1] else []
        cells = [
            name.rpartition("-")[2],
            f"{limit} s",
            f"{took:.1f} s",
            *("none" if each is None else f"{each:,.0f}" for each in (*records, ours)),
            f"{ratios[-1]:.4f}" if records[1] else "",
            "optimal" if found["optimal"] else f"{found['gap']:.1%}",
            "missed" * miss,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean of best ÷ ours: {geometric_mean(ratios):.3f}")
    return missed + (geometric_mean(ratios) < 1)
