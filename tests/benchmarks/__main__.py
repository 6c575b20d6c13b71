import sys

from tests.benchmarks import fusers, loading, page, pricing

BENCHMARKS = {"loading": loading, "pricing": pricing, "page": page, "fusers": fusers}

missed = 0
print("| Measure | Result | Target | |\n|---|--:|--:|---|")
for name in sys.argv[1:] or BENCHMARKS:
    for what, value, target, unit in BENCHMARKS[name].measure():
        miss = target is not None and value >= target
        missed += miss
        limit = "" if target is None else f"{target:,} {unit}"
        print(f"| {what} | {value:,.{int(value < 20)}f} {unit} | {limit} | {'missed' * miss} |", flush=True)
sys.exit(bool(missed))
