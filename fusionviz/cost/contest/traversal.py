"""The order in which a kernel visits its tiles, which are numbered row by row."""

from collections.abc import Sequence

from fusionviz.ir.schedule import ORDERS, Order

TilePosition = tuple[int, int]


def visits(order: Order, rows: int, columns: int) -> tuple[int, ...]:
    if isinstance(order, tuple):
        return order
    grid = [range(row * columns, (row + 1) * columns) for row in range(rows)]
    lines: Sequence[Sequence[int]] = list(zip(*grid, strict=True)) if _by_column(order) else grid
    return tuple(
        tile for place, line in enumerate(lines) for tile in (line[::-1] if _turns(order, place) else line)
    )


def named(order: Order, rows: int, columns: int) -> Order:
    """The named order that equals a list of tiles, if any. Named orders are priced in closed form."""
    if not isinstance(order, tuple) or len(order) != rows * columns:
        return order
    return next((name for name in ORDERS if visits(name, rows, columns) == order), order)


def previous(order: str, row: int, column: int, rows: int, columns: int) -> TilePosition | None:
    """The tile that a named order visits just before this one."""
    by_column = _by_column(order)
    line, place, length = (column, row, rows) if by_column else (row, column, columns)
    before = place + 1 if _turns(order, line) else place - 1
    if not 0 <= before < length:
        line, before = line - 1, place if order.endswith("snake") else length - 1
    if line < 0:
        return None
    return (before, line) if by_column else (line, before)


def _by_column(order: str | None) -> bool:
    return order in ("columns", "column-snake")


def _turns(order: str | None, line: int) -> bool:
    return order in ("snake", "column-snake") and line % 2 == 1
