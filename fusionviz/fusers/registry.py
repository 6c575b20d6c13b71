"""The registry of fusers: built-in ones, those of installed packages, and those that a script registers."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers import (
    eager,
    greedy,
    inductor,
    onnxruntime,
    patterns,
    search,
    serving,
    stream,
    torch_compile,
    tvm,
    unfused,
    xla,
)
from fusionviz.fusers.fuser import Fuser, Fusion
from fusionviz.ir.errors import FusionvizError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule
from fusionviz.ir.settings import Setting

ENTRY_POINT_GROUP = "fusionviz.fusers"

BUILT_IN: dict[str, Fuser] = {
    "eager": eager.FUSER,
    "inductor": inductor.FUSER,
    "serving": serving.FUSER,
    "unfused": unfused.FUSER,
    "greedy": greedy.FUSER,
    "patterns": patterns.FUSER,
    "stream": stream.FUSER,
    "tvm": tvm.FUSER,
    "xla": xla.FUSER,
    "onnxruntime": onnxruntime.FUSER,
    "torch-compile": torch_compile.FUSER,
    "search": search.search_fuser(lambda graph: all_fusers(graph)),
}
registered: dict[str, Fuser] = {}

UserFuser = Callable[..., Schedule | Fusion]


def register_fuser(
    name: str, function: UserFuser, *, options: Mapping[str, bool | int | float | str] | None = None
) -> None:
    """Add a fuser, or replace one that was added before.

    `function(graph, hardware, **options)` returns a `Schedule`, or a `Fusion` with its decisions too.
    `options` gives their defaults. The first line of the function's docstring describes it in the page.
    """
    if not name or name.lower() in BUILT_IN:
        raise FusionvizError(f"a fuser cannot be called {name!r}")
    for taken in {"launch", "tf32"}.intersection(options or ()):
        raise FusionvizError(f"a fuser's option cannot be called {taken!r}, which sets the device's mode")
    summary = (function.__doc__ or "Your own fuser.").strip().partition("\n")[0]
    settings = tuple(
        Setting(key, value, key, -(2**53) + 1, 2**53 - 1) for key, value in (options or {}).items()
    )
    registered[name] = Fuser(partial(_run_users, lambda: function), summary, settings, is_foreign=True)


def all_fusers(graph: Graph | None = None) -> dict[str, Fuser]:
    """All fusers by name. If a graph is given, only those that apply to it."""
    return {
        name: fuser
        for name, fuser in (BUILT_IN | _installed() | registered).items()
        if graph is None or fuser.applies_to is None or fuser.applies_to(graph)
    }


def running_order(graph: Graph) -> list[str]:
    """The search comes last, since it starts from the best of the others."""
    fusers = all_fusers(graph)
    return sorted(fusers, key=lambda name: fusers[name].searches)


def fuser_name(spelling: str) -> str:
    """The registered name for a spelling. Built-in fusers may be written in any letter case."""
    if spelling.lower() in BUILT_IN:
        return spelling.lower()
    if spelling not in all_fusers():
        raise FusionvizError(unknown("fuser", spelling, all_fusers()))
    return spelling


def find_fuser(spelling: str) -> Fuser:
    name = fuser_name(spelling)
    return BUILT_IN.get(name) or all_fusers()[name]


@cache
def _installed() -> dict[str, Fuser]:
    """The fusers of installed packages.

    Each is imported only when it runs, so a broken one harms no other.
    """
    from importlib.metadata import entry_points

    points = [point for point in entry_points(group=ENTRY_POINT_GROUP) if point.name.lower() not in BUILT_IN]
    return {
        point.name: Fuser(partial(_run_users, point.load), f"From {point.value}.", is_foreign=True)
        for point in points
    }


def _run_users(load: Callable[[], UserFuser], model: CostModel, /, **options: Any) -> Fusion:
    try:
        result = load()(model.graph, model.hardware, **options)
    except Exception as error:
        raise FusionvizError(f"it raised {type(error).__name__}: {error}") from error
    if not isinstance(result, Schedule | Fusion):
        raise FusionvizError(f"it returned {type(result).__name__}, not a Schedule or a Fusion")
    return Fusion(result) if isinstance(result, Schedule) else result
