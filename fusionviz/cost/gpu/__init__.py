"""How a GPU's thread blocks fit and are timed. docs/gpu-timing.md states the rules."""
