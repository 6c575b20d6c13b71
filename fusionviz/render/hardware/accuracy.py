"""The wording of expected errors and of ties."""

from collections.abc import Sequence

from fusionviz.analysis.accuracy import ExpectedError, was_measured
from fusionviz.ir.hardware import Fit, Hardware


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
            f"The expected error there is {figures}; here it may be larger."
        )
    if not error.is_measured:
        return (
            f"This kind of kernel was not measured on {hardware.name}. "
            f"For the least accurate kind that was, the expected error is {figures}."
        )
    return f"Expected error: {figures}, from measurements of like kernels on {hardware.name}."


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
