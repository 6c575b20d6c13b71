"""How the final pass of a split reads the partial results."""

from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, maximum, minimum, power_of_two

_BLOCK = 4096
"""A GPU's tile loads about this many partial results at once."""


def parts_per_step(elements: Num, split: Num, hardware: Hardware) -> Num:
    """How many parts a tile of so many elements combines in one step."""
    return minimum(maximum(_BLOCK // power_of_two(elements), 1), split) if hardware.runs_thread_blocks else 1
