"""The callback through which long-running work reports its progress."""

from collections.abc import Callable

Progress = Callable[[float], object]
"""Takes the share that is done. It may wait, or raise to cancel the work."""
