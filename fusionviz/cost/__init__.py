"""Prices a schedule in closed form. docs/cost-model.md states the rules."""
