"""The wording of a language model's speed and memory."""

from typing import NamedTuple

from fusionviz.analysis.serving import ModelMemory, Phase, PricedPhase
from fusionviz.render.units import bytes_text, count_text, time_text


class ServingFigure(NamedTuple):
    label: str
    value: str
    detail: str
    is_bad: bool = False


def speed_figure(priced: PricedPhase) -> ServingFigure:
    (batch, tokens, context), cost = priced
    time, rate = time_text(cost.latency, cost.hardware), priced.tokens_per_second
    sequences = f", for {batch:,} sequences" if batch > 1 else ""
    if priced.step.phase is Phase.PREFILL:
        label, value = "Time to the first token", time
        detail = f"a prefill of {tokens:,} tokens{f' after {context:,}' if context else ''}{sequences}"
    else:
        label, value = (
            ("Tokens a second", f"{rate:,.{0 if rate >= 100 else 1}f}") if rate else ("Time a token", time)
        )
        detail = f"decoding with {count_text(context, 'token')} cached{sequences}"
    if not cost.feasible:
        return ServingFigure(label, value, f"{detail}, but a kernel does not fit", is_bad=True)
    return ServingFigure(label, value, detail)


def memory_figure(memory: ModelMemory) -> ServingFigure:
    parts = f"{bytes_text(memory.weight_bytes)} of weights and {bytes_text(memory.cache_bytes)} of KV cache"
    parts += f" on each of {memory.gpus} GPUs" if memory.gpus > 1 else ""
    total = bytes_text(memory.weight_bytes + memory.cache_bytes)
    if memory.capacity is None:
        return ServingFigure("Memory", total, f"{parts}; the device's memory has no stated size")
    label = "Fits in memory" if memory.fits else "Does not fit in memory"
    return ServingFigure(label, f"{total} of {bytes_text(memory.capacity)}", parts, is_bad=not memory.fits)
