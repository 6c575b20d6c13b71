import pytest

import fusionviz
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.ops import OPS
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.ops.evaluation import evaluate
from tests.support.op_cases import one_op, plain_case
from tests.support.optional import optional

torch = optional("torch")
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")

    def forward(self, image, shift):
        tokens = self.stem(image).flatten(2).transpose(1, 2)
        return self.encoder(tokens + shift), {"mean": tokens.mean(1)}


@pytest.mark.parametrize("native", [True, False])
def test_a_module_becomes_a_graph_with_scopes_and_verifies_against_its_own_output(native):
    torch.manual_seed(0)
    module = Block()
    nn.init.uniform_(module.stem[1].running_var, 0.5, 2)
    graph = fusionviz.from_torch(module, (torch.randn(2, 3, 6, 6), torch.randn(8)), native=native)
    assert module.training
    scopes = {op.kind: op.scope for op in graph.ops}
    assert (scopes["conv2d"], scopes["batchnorm"], scopes["layernorm"]) == (
        "stem/0",
        "stem/1",
        "encoder/norm2",
    )
    assert graph.opaque_ops == ()
    for fuser in ("unfused", "greedy", "xla", *([] if native else ["onnxruntime"])):
        result = fusionviz.verify(graph, fusionviz.fuse(graph, fuser))
        assert result.problems == []
        assert "PyTorch" in [check.against for check in result.checks]


def test_one_tensor_or_keywords_will_do_and_a_failure_names_the_module():
    for inputs in (torch.ones(5, 4), {"input": torch.ones(5, 4)}):
        assert fusionviz.from_torch(nn.Linear(4, 3), inputs).macs == 5 * 4 * 3
    with pytest.raises(fusionviz.FusionvizError, match="cannot export Linear"):
        fusionviz.from_torch(nn.Linear(4, 3), torch.ones(5, 7))


def test_a_function_a_method_and_a_built_in_will_do():
    x, layer = torch.randn(5, 4), nn.Linear(4, 3)

    def gated(value, gate):
        return layer(value * gate.sigmoid())

    graph = fusionviz.from_torch(gated, (x, x + 1))
    assert (graph.name, [each.name for each in graph.inputs], graph.macs) == ("gated", ["value", "gate"], 60)
    assert fusionviz.verify(graph).ok
    assert fusionviz.from_torch(layer.forward, x).weight_names == {"module.weight", "module.bias"}
    assert [op.kind for op in fusionviz.from_torch(torch.relu, x).ops] == ["relu"]
    with pytest.raises(fusionviz.FusionvizError, match="only its forward pass"):
        fusionviz.from_torch(layer, x, backward=True, native=False)


def test_a_saved_module_gets_the_recipe(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "model.pt")
    with pytest.raises(fusionviz.FusionvizError, match=r"torch\.onnx\.export"):
        fusionviz.load(tmp_path / "model.pt")


@pytest.mark.parametrize("kind", [kind for kind, each in OPS.items() if each.aten])
def test_each_aten_name_exists_and_an_elementwise_one_means_the_same(kind):
    function = getattr(torch.ops.aten, OPS[kind].aten)
    if OPS[kind].access is POINTWISE and kind not in ("cast", "clip", "where"):
        graph = one_op(*plain_case(kind))
        values = list(starting_values(graph, None, 0, []).values())
        dtype = torch.int8 if OPS[kind].takes_integers else torch.float64
        expected = function(*(torch.tensor(each, dtype=dtype) for each in values)).double().numpy()
        assert error_between(evaluate(graph.ops[0], values), expected) < 1e-9
