"""The limits on a typed text, which any visitor of a shared server can send, and its error."""

from fusionviz.ir.errors import FormatError

MAX_CHARACTERS = 20_000
MAX_TEXT_OPS = 2_000
MAX_STEPS = 100_000
"""A step is one statement, one expression, or one item of a list that an expression gives."""
MAX_CALL_DEPTH = 16
MAX_INTEGER_BITS = 63
MAX_TABLE = 2**23
"""The positions that `arange`, triangles, attention and gathers may list along their axes, in all."""
MAX_FOLDED = 2**26
"""The elements of constants that are computed in advance, in all. Further arithmetic on them becomes ops."""


class TextError(FormatError):
    """A text that gives no graph."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line
