"""The wording of expected errors and of ties."""

from collections.abc import Iterable, Sequence

from fusionviz.analysis.accuracy import ExpectedError, unknown_work, was_measured
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.errors import listing
from fusionviz.ir.fit import Fit
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.render.units import count_text, time_text


def margin_text(error: ExpectedError | None) -> str:
    """To stand beside a price, as in "±8%"."""
    return f"±{error.median:.0%}" if error else ""


def error_sentence(error: ExpectedError | None, hardware: Hardware) -> str:
    """How far to trust a price. A machine with no clock is not a real one, and gets no sentence."""
    if hardware.fit is None:
        return (
            f"{hardware.name} was never measured against kernel timings, so its error is unknown."
            if hardware.clock_hz
            else ""
        )
    if error is None:
        return ""
    figures = f"{margin_text(error)}, and ±{error.high:.0%} for nine kernels in ten"
    if not was_measured(hardware):
        return (
            f"{hardware.name} was never measured, and takes the constants of {hardware.fit.device}. "
            f"Where a device is priced with another's constants, the error is {figures}."
        )
    if not error.is_measured:
        return (
            f"This kind of kernel was not measured on {hardware.name}. "
            f"Where a kind is held out of the fit, the error is {figures}."
        )
    return f"Expected error: {figures}, from measurements of like kernels on {hardware.name}."


def total_text(graph: Graph, cost: ScheduleCost) -> str:
    """A schedule's latency, marked if it is only a lower bound."""
    return f"{'≥ ' if unknown_work(graph) else ''}{time_text(cost.latency, cost.hardware)}"


def lower_bound_sentence(graph: Graph, ops: Iterable[str] | None = None) -> str:
    """Empty unless the price of the graph, or of these ops, leaves out the work of opaque ops."""
    if not (unknown := unknown_work(graph, ops)):
        return ""
    kinds = listing(dict.fromkeys(graph.op[name].label for name in unknown), 3)
    count = count_text(len(unknown), "opaque op")
    return f"This is a lower bound, since the work of {count} is unknown ({kinds})."


def tie_sentence(names: Sequence[str]) -> str:
    """`names` are the fastest schedule and those that tie with it."""
    if len(names) < 2:
        return ""
    return f"{', '.join(names[:-1])} and {names[-1]} are a tie: they are closer than the model can tell."


def residual_rows(fit: Fit) -> list[dict[str, str]]:
    return [
        {
            "kernels": kind,
            "rows": f"{each.count:,}",
            "median error": f"{each.median:.1%}",
            "90th percentile": f"{each.high:.1%}",
        }
        for kind, each in {**fit.kinds, "all": fit.overall}.items()
    ]
