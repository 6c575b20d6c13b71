"""The results of verifying and measuring, as sentences and table rows."""

from collections.abc import Mapping, Sequence

from fusionviz.execute.measurement import Measured, Timing, agreement
from fusionviz.execute.verification import Verification
from fusionviz.ir.schedule import kernel_label
from fusionviz.project.performance import SpeedUp
from fusionviz.render.units import count_text, percent_text, seconds_text, sentence, short_name

_COUNTS = {"loaded": "bytes_loaded", "stored": "bytes_stored", "peak fast": "peak_fast_bytes"}


def verification_lines(result: Verification) -> list[str]:
    """Sentences that describe a verification, starting with the verdict."""
    agreed = [
        f"The results match {check.against} to {check.error:.1e} of their largest value "
        f"(tolerance {check.tolerance:g})."
        for check in result.checks
        if check.ok
    ]
    if passed := [check.against for check in result.trials if check.ok]:
        agreed.append(f"In the graph's real types, each op matches {', and '.join(passed)}.")
    verdict = "Verified: every byte counted equals the price." if result.ok else "It does not verify."
    if result.ok and not result.has_outside_reference:
        verdict += " There was no outside reference, so the values were checked only against fusionviz's own."
    unfit = [] if result.cost.feasible else ["The schedule does not fit in fast memory."]
    return [verdict, *unfit, *map(sentence, result.problems[:10]), *agreed, *map(sentence, result.notes)]


def count_rows(result: Verification) -> list[dict[str, str]]:
    def cell(counted: int, priced: int) -> str:
        return f"{counted:,}" if counted == priced else f"{counted:,}, priced {priced:,}"

    return [
        {"kernel": kernel_label(index), "ops": _ops_text(priced.ops)}
        | {title: cell(getattr(counted, key), getattr(priced, key)) for title, key in _COUNTS.items()}
        for index, (counted, priced) in enumerate(zip(result.kernels, result.cost.kernels, strict=True))
    ]


def _ops_text(ops: Sequence[str]) -> str:
    rest = f" and {len(ops) - 3} more" if len(ops) > 3 else ""
    return " ".join(short_name(name, 16) for name in ops[:3]) + rest


def timing_rows(results: Mapping[str, Measured]) -> list[dict[str, str]]:
    return [{"schedule": name} | timing_cells(result.total) for name, result in results.items()]


def timing_cells(timing: Timing) -> dict[str, str]:
    return {
        "predicted": seconds_text(timing.predicted),
        "measured": seconds_text(timing.measured),
        "spread": f"{seconds_text(timing.least)} to {seconds_text(timing.most)}",
        "error": f"{timing.error:+.0%}",
    }


def agreement_text(results: Mapping[str, Measured]) -> str:
    def worded(timings: Sequence[Timing], noun: str) -> str:
        correlation, error = agreement(timings)
        ranks = "" if correlation is None else f", rank correlation {correlation:.2f}"
        return f"{count_text(len(timings), noun)}: median error {percent_text(error)}{ranks}."

    kernels = [each for result in results.values() for each in result.kernels if each.predicted]
    schedules = worded([result.total for result in results.values()], "schedule")
    return f"{schedules} {worded(kernels, 'kernel')}" if kernels else schedules


def speed_up_rows(database: Sequence[SpeedUp]) -> list[dict[str, str]]:
    return [
        {
            "pattern": record.pattern,
            "device": record.device,
            "graph": record.graph,
            "speed-up": f"{record.speedup:.2f}×",
            "matches": f"{record.matches:,}",
        }
        for record in database
    ]
