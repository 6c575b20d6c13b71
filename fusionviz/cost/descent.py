"""Coordinate descent over a sparse grid whose points are costly to price."""

from collections.abc import Callable, Collection, Iterable

GridPoint = tuple[int, ...]


def descend(
    points: Collection[GridPoint], starts: Iterable[GridPoint], rank: Callable[[GridPoint], tuple[float, ...]]
) -> GridPoint:
    """A point that no change of one coordinate improves. The lowest rank is best, and `rank` should memoise.

    Each start stands for the point that is nearest to it.
    """
    nearest = [min(points, key=lambda point: len(_differing(point, start))) for start in starts]
    best, before = min(nearest, key=rank), None
    while best != before:
        before = best
        for axis in range(len(best)):
            best = min([best, *(point for point in points if _differing(point, best) == [axis])], key=rank)
    return best


def _differing(first: GridPoint, second: GridPoint) -> list[int]:
    return [axis for axis, (one, other) in enumerate(zip(first, second, strict=True)) if one != other]
