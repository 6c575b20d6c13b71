"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[float], object]
"""Takes the share that is done. It may wait, or raise to give the work up."""
