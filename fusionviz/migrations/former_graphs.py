"""What is needed of the graphs that earlier releases made of a model."""

from collections.abc import Container, Iterator, Mapping

from fusionviz.ir.definition import canonical_kind
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.op import Op, OpSpec
from fusionviz.migrations.names import operator_of

_ONCE_ONE_OP = """input_norm output_norm norm lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell
rnn_relu_cell addbmm linalg_multi_dot chain_matmul weight_int8pack_mm scaled_mm tensordot inner
bilinear trilinear conv1d conv2d conv3d
max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d
adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d tile
pixel_shuffle pixel_unshuffle channel_shuffle diagonal diagonal_scatter unfold meshgrid pad reflection_pad2d
reflection_pad3d replication_pad2d replication_pad3d upsample_nearest_exact1d upsample_nearest_exact2d take
take_along_dim one_hot index_fill index_reduce scatter_reduce l1_loss smooth_l1_loss huber_loss kl_div
binary_cross_entropy binary_cross_entropy_with_logits soft_margin_loss margin_ranking_loss
hinge_embedding_loss cosine_embedding_loss triplet_margin_loss glu logit isclose signbit frac addcdiv ldexp
isfinite selu celu log_sigmoid threshold softshrink hardshrink heaviside fmax fmin xlogy special_xlog1py sinc
logaddexp2 aminmax count_nonzero nansum nanmean linalg_norm dist pairwise_distance cosine_similarity std
std_mean prelu"""
_FORMER_OPS = dict.fromkeys(_ONCE_ONE_OP.split(), 1)
"""The nodes whose import has changed since the second release, and how many ops in a row each was then."""


def former_outlines(graph: Graph) -> Iterator[Graph]:
    """The ops and edges that each earlier release had for the model, from the latest back.

    An action list has no names, and counts these ops. Each has the name of an op of today's graph.
    """
    counts = {node: _FORMER_OPS.get(operator_of(node)) for node in graph.node_ops} if graph.origins else {}
    yield _collapsed(graph, {node: count for node, count in counts.items() if count})
    # The first release had an opaque op for each result of a composite ONNX node.
    yield _collapsed(graph, {node: 1 for node, ops in graph.node_ops.items() if ops[1:]})


def _collapsed(graph: Graph, counts: Mapping[str, int]) -> Graph:
    """Each of these nodes becomes a row of ops for each of its results. Kinds and shapes are left out."""
    specs, dropped = list[OpSpec](), dict[str, str]()

    def add(name: str, inputs: list[str]) -> None:
        specs.append(OpSpec(name, "opaque", [dropped.get(each, each) for each in inputs], {"shape": ()}))

    for op in graph.listed_ops:
        ops = graph.node_ops[node := graph.node_of[op.name]]
        if "writes" in op.attrs:  # A write without a result was left out.
            dropped[op.name] = dropped.get(written := op.inputs[op.attrs["writes"]], written)
        elif node not in counts:
            inputs = list(op.inputs)
            for step in range(1, _former_length(op)):
                add(f"{op.name} step {step}", inputs)
                inputs = [specs[-1].name]
            add(op.name, inputs)
        elif op.name == ops[0]:
            inside = set(ops)
            inputs = [each for name in ops for each in graph.op[name].inputs if each not in inside]
            results = [
                name for name in ops if name in graph.output_set or not inside.issuperset(graph.readers[name])
            ]
            for step in range(1, counts[node]):
                add(f"{node} step {step}", inputs)
                inputs = [specs[-1].name]
            for name in results:
                add(name, inputs)
    return build_graph(graph.name, graph.inputs, graph.weights, specs)


def _former_length(op: Op) -> int:
    """How many ops in a row did the work of this one, up to the second release."""
    if op.attrs.get("mode") == "var":
        return 4 if op.attrs["keepdims"] else 5
    return 3 if op.attrs.get("safe") else 2 if op.kind in ("log1p", "expm1", "log2", "floordiv") else 1


def is_earlier_import(stored: Graph, graph: Graph) -> bool:
    """Whether `stored` is what an earlier release made of the ONNX model that gives `graph` today.

    An op may have been opaque or a free reshape then, or may be opaque now, and a composite node may have had
    other ops. All else must agree.
    """

    def agrees(name: str) -> bool:
        old, new = stored.op[name], graph.op.get(name)
        if new is None or name in stored.decomposed_ops:
            return stored.node_of[name] in graph.node_ops
        return "opaque" in (old.kind, new.kind) or (
            old.kind in (new.kind, "reshape") and old.inputs[0] in new.inputs
        )

    is_older = stored.import_revision < graph.import_revision
    return is_older and stored.inputs == graph.inputs and all(map(agrees, stored.op))


def is_opaque_scatter(kind: str, attrs: Container[str]) -> bool:
    """The first release had no scatter, so a graph file from then may use the name for an op of any form."""
    return canonical_kind(kind) == "scatter" and ("axes" not in attrs or "shape" in attrs)
