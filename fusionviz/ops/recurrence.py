"""Recurrences, unrolled into ordinary ops: one copy of the step for each position."""

from collections.abc import Callable, Sequence

from fusionviz.ir.errors import GraphError
from fusionviz.ops.composite import Emitter, split

MOST_STEPS = 512
"""The limit for all the layers and directions of one recurrent module. An LSTM's step is 15 ops."""

RecurrentStep = Callable[[str, Sequence[str]], Sequence[str]]
"""From one position's input and the state, it gives the next state, whose first part is the result."""


def check_steps(count: int) -> None:
    if count > MOST_STEPS:
        raise GraphError(f"its {count:,} steps are more than the {MOST_STEPS} that are unrolled")


def unrolled(
    emit: Emitter,
    step: RecurrentStep,
    sequence: str,
    state: Sequence[str],
    axis: int,
    *,
    is_reversed: bool = False,
) -> tuple[str, Sequence[str]]:
    """The results along `axis`, and the last state. A position's input keeps that axis, with extent 1."""
    length, results = emit.tensor(sequence).shape[axis], []
    order = -1 if is_reversed else 1
    for at in range(length)[::order]:
        state = step(emit("slice", sequence, name="position", axes=[axis], starts=[at], ends=[at + 1]), state)
        results.append(state[0])
    return emit("concat", *results[::order], name="sequence", axis=axis), state


def _linear(emit: Emitter, x: str, weight: str, *biases: str | None) -> str:
    return emit("matmul", x, weight, *filter(None, biases), name="gates", transpose_b=True)


def _gates(emit: Emitter, packed: str, names: Sequence[str]) -> list[str]:
    return split(emit, packed, -1, [emit.tensor(packed).shape[-1] // len(names)] * len(names), names)


def rnn_step(
    emit: Emitter, activation: str, projected: str, state: Sequence[str], weight: str, bias: str | None
) -> list[str]:
    """In each step, `projected` is the input times its weights, and `weight` and `bias` are the state's."""
    return [emit(activation, _linear(emit, state[0], weight, bias, projected), name="hidden")]


def lstm_step(
    emit: Emitter, projected: str, state: Sequence[str], weight: str, bias: str | None
) -> list[str]:
    hidden, cell = state
    gates = _gates(emit, _linear(emit, hidden, weight, bias, projected), ["input", "forget", "new", "output"])
    let_in, keep, new, let_out = (
        emit(kind, gate, name=kind)
        for kind, gate in zip(("sigmoid", "sigmoid", "tanh", "sigmoid"), gates, strict=True)
    )
    cell = emit(
        "add", emit("mul", keep, cell, name="kept"), emit("mul", let_in, new, name="added"), name="cell"
    )
    return [emit("mul", let_out, emit("tanh", cell, name="tanh"), name="hidden"), cell]


def gru_step(emit: Emitter, projected: str, state: Sequence[str], weight: str, bias: str | None) -> list[str]:
    (hidden,), names = state, ["reset", "update", "new"]
    given, own = _gates(emit, projected, names), _gates(emit, _linear(emit, hidden, weight, bias), names)
    reset, keep = (
        emit("sigmoid", emit("add", given[at], own[at], name="sum"), name="sigmoid") for at in (0, 1)
    )
    new = emit(
        "tanh", emit("add", given[2], emit("mul", reset, own[2], name="recalled"), name="sum"), name="tanh"
    )
    kept = emit("mul", keep, emit("sub", hidden, new, name="change"), name="kept")
    return [emit("add", new, kept, name="hidden")]
