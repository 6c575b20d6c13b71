"""The rules of the MLSys 2026 graph-scheduling contest. docs/cost-model.md states them."""
