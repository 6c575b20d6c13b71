"""Runtimes in words: a table's rows, the reasons for the choice, and the decision memo."""

from collections.abc import Iterable, Sequence

from fusionviz.cost.rules import rules_of
from fusionviz.formats.priced_for import PricedFor
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.project.deployment import Runtime
from fusionviz.render.units import (
    count_text,
    exact_text,
    markdown_table,
    markdown_text,
    percent_text,
    seconds_text,
    sentence,
)
from fusionviz.runtimes.assessment import NO_CLOCK_WARNING, Assessment, RuntimeComparison

_EXAMPLES_NOTE = (
    "The runtimes that ship are illustrative examples, and were not measured. Put in your own figures."
)


def ms_text(milliseconds: float) -> str:
    return seconds_text(milliseconds / 1000)


def part_text(part: str | None) -> str:
    return (part or "none").replace("_", " ")


def schedule_text(runtime: Runtime) -> str:
    return runtime.schedule or runtime.fuser or f"{runtime.fusion_factor:g} ops a launch"


def break_even_text(name: str, verdicts: RuntimeComparison) -> str:
    each = verdicts.runtimes[name]
    if name == verdicts.deployment.baseline:
        return "baseline"
    if each.break_even is None:
        return "never"
    return f"{each.break_even:,}: {'pays back' if each.pays_back else 'too late'}"


def runtime_rows(verdicts: RuntimeComparison) -> list[dict[str, str]]:
    return [
        {
            "runtime": name,
            "schedule": schedule_text(each.runtime),
            "launches": f"{each.launches:,}",
            "latency": ms_text(each.total_ms),
            "overhead": percent_text(each.stack.overhead_share),
            "mostly": part_text(each.stack.dominant_overhead),
            "memory": f"{each.memory_mb:,.1f} MB",
            "support": percent_text(each.support, 1),
            "break-even": break_even_text(name, verdicts),
            "budgets": "kept" if each.feasible else "broken",
        }
        for name, each in verdicts.runtimes.items()
    ]


def stack_rows(verdicts: RuntimeComparison) -> list[dict[str, str]]:
    return [
        {"runtime": name}
        | {part_text(part): ms_text(time) for part, time in each.stack.parts.items()}
        | {"total": ms_text(each.total_ms)}
        for name, each in verdicts.runtimes.items()
    ]


def choice_text(verdicts: RuntimeComparison) -> str:
    """Says which runtime to deploy and why, and whether that rests on the example runtimes."""
    has_examples = any(runtime.illustrative for runtime in verdicts.deployment.runtimes.values())
    return f"{_choice(verdicts)} {_EXAMPLES_NOTE}" if has_examples else _choice(verdicts)


def _choice(verdicts: RuntimeComparison) -> str:
    deployment, name = verdicts.deployment, verdicts.choice
    if name is None:
        return f"No runtime keeps the budgets of the {deployment.profile.name} profile."
    each, count = verdicts.runtimes[name], count_text(deployment.profile.inferences, "inference")
    alone = sum(other.feasible for other in verdicts.runtimes.values()) == 1
    why = (
        "It alone keeps every budget, and takes"
        if alone
        else "Of those that keep every budget, it takes least:"
    )
    text = f"Deploy {name}. {why} {ms_text(each.lifetime_ms)} for {count}, compiling included."
    if each.break_even is not None:
        text += f" Against {deployment.baseline} it saves {ms_text(each.saving_ms)} on each"
        when = count_text(each.break_even, "inference")
        text += (
            f", and pays back after {when}." if each.pays_back else f", but would pay back only after {when}."
        )
    return text


def rejections(verdicts: RuntimeComparison) -> dict[str, str]:
    choice = verdicts.choice

    def reason(each: Assessment) -> str:
        if choice is None or not each.feasible:
            return "; ".join(each.violations)
        best = verdicts.runtimes[choice]
        cause = (
            "it is faster, but not by enough to repay its compile time"
            if each.total_ms < best.total_ms
            else "it is slower"
            if each.total_ms > best.total_ms
            else "it is no faster"
        )
        return f"{cause}: {ms_text(each.lifetime_ms)} in all, against {ms_text(best.lifetime_ms)}"

    return {name: sentence(reason(each)) for name, each in verdicts.runtimes.items() if name != choice}


def unsupported_text(each: Assessment) -> str:
    if not each.unsupported:
        return "It supports every op of this graph."
    lacking = ", ".join(f"{count} {kind}" for kind, count in each.unsupported.items())
    return f"It does not support {lacking}. The figures here do not include what that costs."


def caveats(verdicts: RuntimeComparison, graph: Graph, hardware: Hardware) -> list[str]:
    notes = []
    if hardware.clock_hz is None:
        notes.append(sentence(NO_CLOCK_WARNING))
    if names := [name for name, each in verdicts.deployment.runtimes.items() if each.launches_as(hardware)]:
        notes.append(f"The launch figures of {hardware.name} give the dispatch time of {', '.join(names)}.")
    return [*notes, rules_of(graph).note]


def memo(verdicts: RuntimeComparison, graph: Graph, hardware: Hardware) -> str:
    """The decision memo, as Markdown."""
    profile, choice = verdicts.deployment.profile, verdicts.choice
    setting = (
        f"On {hardware.name}, for the {profile.name} profile: {count_text(profile.inferences, 'inference')}, "
        f"each within {exact_text(profile.latency_budget_ms)} ms "
        f"and {exact_text(profile.memory_budget_mb)} MB, "
        f"with {exact_text(100 * profile.min_support)}% of the ops supported. "
        f"{PricedFor.of(graph, hardware).sentence}"
    )
    sections = {"Choice": _paragraphs([choice_text(verdicts), setting])}
    if choice is not None:
        each, unstated = verdicts.runtimes[choice], "Not stated."
        runtime = each.runtime
        how = f"Mode: {runtime.mode}. Schedule: {schedule_text(runtime)}."
        sections = {
            "Choice": _paragraphs([choice_text(verdicts), how, setting]),
            "Unsupported ops": _paragraphs(
                [unsupported_text(each), f"With an unsupported op: {runtime.unsupported_op or unstated}"]
            ),
            "What to validate": _paragraphs([runtime.to_validate or unstated]),
            "Remaining risk": _paragraphs(
                [
                    runtime.remaining_risk or unstated,
                    f"Portability risk: {runtime.portability_risk or unstated}",
                ]
            ),
        }
    if rejected := rejections(verdicts):
        sections["Rejected"] = "\n".join(
            f"- **{markdown_text(name)}**: {markdown_text(why)}" for name, why in rejected.items()
        )
    tables = [_table(runtime_rows(verdicts)), _table(stack_rows(verdicts))]
    sections["Figures"] = "\n\n".join([*tables, _paragraphs(caveats(verdicts, graph, hardware))])
    return f"# Runtime for {markdown_text(graph.name)}\n" + "".join(
        f"\n## {title}\n\n{text}\n" for title, text in sections.items()
    )


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(map(markdown_text, texts))


def _table(rows: Sequence[dict[str, str]]) -> str:
    return markdown_table(
        [{title.capitalize(): markdown_text(cell) for title, cell in row.items()} for row in rows]
    )
