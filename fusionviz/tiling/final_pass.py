"""How the final pass of a split is spread over the cores, and how it reads the partial results."""

from collections.abc import Sequence

from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum, power_of_two

_BLOCK = 4096
"""A GPU's tile loads about this many partial results at once."""
_SMALLEST_PIECE = 32


def pieces_of_a_tile(elements: Num, tiles: Num, cores: int) -> Num:
    """Into how many pieces a GPU cuts each tile of the final pass, so that few results fill its cores."""
    return maximum(
        minimum(power_of_two(ceil_div(cores, tiles)), power_of_two(elements) // _SMALLEST_PIECE), 1
    )


def piece(tile: Sequence[int], pieces: int) -> tuple[int, ...]:
    """The shape of one piece. The leading axes are cut first, so that its rows stay long."""
    sides = []
    for side in map(power_of_two, tile):
        sides.append(side // (cut := min(side, pieces)))
        pieces //= cut
    return tuple(sides)


def parts_per_step(elements: Num, split: Num, hardware: Hardware) -> Num:
    """How many parts a tile of so many elements combines in one step."""
    return minimum(maximum(_BLOCK // power_of_two(elements), 1), split) if hardware.runs_thread_blocks else 1
