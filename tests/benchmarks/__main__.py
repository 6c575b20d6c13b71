import sys

from tests.benchmarks import (
    accuracy,
    advice,
    compiled_models,
    compilers,
    contest,
    devices,
    fusers,
    gpu_search,
    html_file,
    language_models,
    loading,
    measuring,
    onnx_nodes,
    op_db,
    page,
    pricing,
    profiles,
    search,
    shared_memory,
    strangers,
    suggestions,
    typed_text,
)

BENCHMARKS = {
    "loading": loading,
    "onnx-nodes": onnx_nodes,
    "op-db": op_db,
    "profiles": profiles,
    "pricing": pricing,
    "page": page,
    "typing": typed_text,
    "html": html_file,
    "fusers": fusers,
    "compilers": compilers,
    "language-models": language_models,
    "search": search,
    "gpu-search": gpu_search,
    "suggestions": suggestions,
    "advice": advice,
    "contest": contest,
    "devices": devices,
    "accuracy": accuracy,
    "shared-memory": shared_memory,
    "compiled-models": compiled_models,
    "measuring": measuring,
    "strangers": strangers,
}

missed = 0
for name in sys.argv[1:] or BENCHMARKS:
    if hasattr(BENCHMARKS[name], "print_table"):
        missed += BENCHMARKS[name].print_table()
        continue
    print("\n| Measure | Result | Target | |\n|---|--:|--:|---|")
    for what, value, target, unit in BENCHMARKS[name].measure():
        miss = target is not None and value >= target
        missed += miss
        limit = "" if target is None else f"{target:,} {unit}" if unit else "none"
        digits = int(value < 20 and isinstance(value, float))
        print(f"| {what} | {value:,.{digits}f} {unit} | {limit} | {'missed' * miss} |", flush=True)
sys.exit(bool(missed))
