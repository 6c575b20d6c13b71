"""How much of an operand an opaque op reads. A grouped product, for one, reads only some of its experts."""

from math import ceil

from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Tensor


def opaque_read_bytes(op: Op, position: int, operand: Tensor) -> int:
    """All of it, unless the op's `read_shares` gives a number from 0 to 1 for that operand."""
    shares = op.attrs.get("read_shares")
    share = shares[position] if isinstance(shares, tuple) and position < len(shares) else 1
    is_partial = isinstance(share, int | float) and 0 <= share < 1
    return ceil(round(operand.nbytes * share, 3)) if is_partial else operand.nbytes
