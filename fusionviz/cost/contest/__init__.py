"""The rules of the MLSys 2026 graph-scheduling contest. docs/contest.md states them."""
