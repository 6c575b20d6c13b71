"""How a GPU's thread blocks fit and are timed. docs/gpu-cost-model.md states the rules."""
