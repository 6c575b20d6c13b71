"""LSTMs, GRUs and plain RNNs, as whole modules and as cells."""

from collections.abc import Sequence
from functools import partial

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.products import linear
from fusionviz.importers.aten.operators.table import OPERATORS, translates
from fusionviz.importers.aten.operators.views import concatenated, sliced
from fusionviz.ops import recurrence


def _step(
    emit: AtenEmitter,
    weight: str,
    bias: str | None,
    projection: Sequence[str],
    given: str,
    state: Sequence[str],
) -> list[str]:
    """An LSTM may have a `projection`, which narrows its hidden state."""
    kind = emit.target.removesuffix("_cell").removeprefix("rnn_")
    if kind in ("tanh", "relu"):
        return recurrence.rnn_step(emit, kind, given, state, weight, bias)
    hidden, *rest = (recurrence.lstm_step if kind == "lstm" else recurrence.gru_step)(
        emit, given, state, weight, bias
    )
    return [linear(emit, hidden, *projection) if projection else hidden, *rest]


@translates("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", is_composite=True)
def _cell(
    emit: AtenEmitter,
    x: str,
    state: str | Sequence[str],
    weight: str,
    state_weight: str,
    bias: str | None = None,
    state_bias: str | None = None,
) -> list[str]:
    states = [state] if isinstance(state, str) else state
    return _step(emit, state_weight, state_bias, (), linear(emit, x, weight, bias), states)


@translates("lstm gru rnn_tanh rnn_relu", is_composite=True)
def _layers(
    emit: AtenEmitter,
    x: str,
    state: str | Sequence[str],
    weights: Sequence[str],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[str]:
    """The inputs of all positions are projected in one matmul, as libraries do it."""
    if isinstance(has_biases, list):
        raise TypeError  # The sequences are packed.
    states, directions, axis = (
        [state] if isinstance(state, str) else state,
        1 + bidirectional,
        int(batch_first),
    )
    recurrence.check_steps(layers * directions * emit.shape(x)[axis])
    count, finals = len(weights) // (layers * directions), []
    position = [*emit.shape(x)[:2], -1]
    position[axis] = 1
    for layer in range(layers):
        x, results = str(OPERATORS["dropout"](emit, x, dropout, train)) if layer else x, []
        for at in range(layer * directions, (layer + 1) * directions):
            weight, state_weight, *rest = weights[at * count : (at + 1) * count]
            bias, state_bias = rest[:2] if has_biases else (None, None)
            first = [
                emit.reshape(sliced(emit, each, 0, at, at + 1), [*position[:2], emit.shape(each)[-1]])
                for each in states
            ]
            step = partial(_step, emit, state_weight, state_bias, rest[2 * has_biases :])
            result, last = recurrence.unrolled(
                emit, step, linear(emit, x, weight, bias), first, axis, is_reversed=at % directions == 1
            )
            results.append(result)
            finals.append(
                [emit.reshape(new, (1, *emit.shape(old)[1:])) for new, old in zip(last, states, strict=True)]
            )
        x = concatenated(emit, results, -1)
    return [x, *[concatenated(emit, each) for each in zip(*finals, strict=True)]]
