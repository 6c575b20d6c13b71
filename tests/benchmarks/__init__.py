"""Speed and memory against their targets: `uv run python -m tests.benchmarks [NAME ...]`."""
