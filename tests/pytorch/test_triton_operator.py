"""The exported kernels as a `torch.library` operator, in the place of the module that they came from."""

from importlib import import_module

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Tensor
from tests.support.torch_modules import llama, mlp
from tests.support.triton_files import Exported, torch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:K\\d+:UserWarning")


def test_it_replaces_a_module_of_a_transformers_model_and_is_compiled_with_it(tmp_path, monkeypatch):
    torch.manual_seed(0)
    model, inputs = llama()
    graph, expected = fusionviz.from_torch(model.eval(), inputs), model(**inputs).logits
    schedule = fusionviz.fuse(graph, hardware="h100")
    fusionviz.export_triton(
        graph, schedule, tmp_path / "llama_mlp.py", only="model.layers.1.mlp", hardware="h100"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model.model.layers[1].mlp.forward = import_module("llama_mlp").bind(model)
    graphs = []

    def backend(traced, _):
        graphs.append(traced)
        return traced

    torch.testing.assert_close(model(**inputs).logits, expected, atol=1e-5, rtol=1e-4)
    with torch.no_grad():
        found = torch.compile(model, fullgraph=True, backend=backend)(**inputs).logits
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
        model.model.layers[1].mlp.down_proj.weight.zero_()
        assert not torch.allclose(model(**inputs).logits, expected, atol=1e-5)
    assert sum("fusionviz" in str(node.target) for node in graphs[0].graph.nodes) == 1


def test_a_module_takes_its_inputs_in_the_order_in_which_it_reads_them(tmp_path):
    """The residual is computed first and passed last, as in BERT."""

    class Output(torch.nn.Linear):
        def forward(self, hidden, residual):
            return super().forward(hidden) + residual

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.output = Output(8, 8)

        def forward(self, x):
            return self.output(x.relu(), x)

    model, x = Layer(), torch.randn(4, 8)
    graph, expected = fusionviz.from_torch(model, (x,)), model(x)
    file = Exported(tmp_path, graph, fusionviz.fuse(graph, "unfused", hardware="h100"), only="output")
    model.output.forward = file.module["bind"](model)
    torch.testing.assert_close(model(x), expected)


@pytest.fixture
def small(tmp_path):
    module, inputs = mlp()
    graph = fusionviz.from_torch(module, inputs)
    return (
        module,
        inputs["input"],
        Exported(tmp_path, graph, fusionviz.fuse(graph, "inductor", hardware="h100")),
    )


def test_a_gradient_is_an_error_wherever_it_is_asked_for(small):
    module, x, file = small
    bound, named = file.module["bind"](module), {"input": x, **dict(module.named_parameters())}
    for function in (
        bound,
        torch.compile(bound, fullgraph=True, backend="aot_eager"),
        lambda _: next(iter(file.module["run"](**named).values())),
    ):
        torch.testing.assert_close(result := function(x), module(x))
        with pytest.raises(RuntimeError, match="no backward pass"):
            result.sum().backward()


def test_bind_names_a_weight_that_the_model_lacks(small):
    with pytest.raises(ValueError, match=r"no tensor '0\.weight'"):
        small[2].module["bind"](torch.nn.Linear(1, 1))


def test_bind_takes_a_constant_that_is_no_attribute_of_the_model(tmp_path):
    table = torch.randn(40, 8)

    class Shifted(torch.nn.Module):
        def forward(self, x):
            return x + table

    model, x = Shifted(), torch.randn(40, 8)
    graph = fusionviz.from_torch(model, (x,))
    bind = Exported(tmp_path, graph, fusionviz.fuse(graph, hardware="h100")).module["bind"]
    with pytest.raises(ValueError, match="pass it to bind by name"):
        bind(model)
    torch.testing.assert_close(bind(model, **{graph.weights[0].name: table})(x), x + table)


@pytest.mark.parametrize("only", [None, "0"])
def test_the_file_holds_the_positions_that_the_import_worked_out(tmp_path, only):
    class Positions(torch.nn.Embedding):
        def forward(self, x):
            return x + super().forward(torch.arange(len(x))) * torch.linspace(0, 1, len(x))[:, None]

    model, x = torch.nn.Sequential(Positions(300, 4), torch.nn.Identity()), torch.randn(200, 4)
    graph = fusionviz.from_torch(model, (x,))
    module = Exported(tmp_path, graph, fusionviz.fuse(graph, hardware="h100"), only=only).module
    bound = torch.compile(module["bind"](model), fullgraph=True, backend="eager")
    assert module["FOLDED"]
    torch.testing.assert_close(bound(x), model(x))
    torch.testing.assert_close([*module["run"](input=x, **model.state_dict()).values()], [model(x)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_kernels_of_a_what_if_type_give_the_model_its_own_type(tmp_path, dtype):
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)), torch.randn(4, 8)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    graph = fusionviz.load(tmp_path / "model.pt2", dtype="float16")
    file = Exported(tmp_path, graph, fusionviz.fuse(graph, "unfused", hardware="h100"), only="0")
    expected = model.to(dtype)(x.to(dtype))
    model[0].forward = file.module["bind"](model)
    torch.testing.assert_close(model(x.to(dtype)), expected, atol=1e-2, rtol=1e-2)


def test_one_kernel_alone_passes_pytorchs_checks_of_an_operator(small, tmp_path):
    module, x, whole = small
    file = Exported(tmp_path, whole.graph, whole.entry.schedule, only="K1")
    operands = [x, module[0].weight.detach(), module[0].bias.detach()]
    assert len(file.module["KERNELS"]) == 1
    torch.testing.assert_close(file.module["op"](*operands), module[0](x))
    torch.library.opcheck(file.module["OPERATOR"], (operands,))


def test_one_kernel_neither_stores_what_it_recomputes_nor_brings_another_along(tmp_path):
    ops = [OpSpec("a", "exp", ["x"]), OpSpec("y", "neg", ["a"]), OpSpec("z", "sqrt", ["a"])]
    graph, x = build_graph("g", [Tensor("x", (4, 8))], [], ops), torch.randn(4, 8)
    file = Exported(tmp_path, graph, Schedule([Kernel(("a", "y")), Kernel(("a", "z"))]), only="K1")
    assert (file.warnings, len(file.module["KERNELS"])) == ([], 1)
    torch.testing.assert_close(file.module["run"](x=x), {"y": -x.exp()})


def test_the_operator_changes_and_aliases_no_operand(tmp_path):
    tensors = [Tensor("cache", (2, 8, 4)), Tensor("new", (2, 1, 4)), Tensor("at", (2, 1, 1), "int64")]
    ops = [
        OpSpec("y", "scatter", ["cache", "new", "at"], {"axes": [1]}),
        OpSpec("z", "reshape", ["new"], {"shape": [8]}),
    ]
    file = Exported(tmp_path, build_graph("g", tensors, [], ops), Schedule([Kernel(("y",)), Kernel(("z",))]))
    operands = [torch.zeros(2, 8, 4), torch.ones(2, 1, 4), torch.tensor([3, 5]).view(2, 1, 1)]
    torch.library.opcheck(file.module["OPERATOR"], (operands,), test_utils=["test_schema", "test_faketensor"])
    assert (file.module["op"](*operands)[0].sum(), operands[0].sum()) == (8, 0)


@pytest.mark.parametrize(
    ("only", "message"), [("K99", "the last is K"), ("decoder", "kernel or module 'decoder'")]
)
def test_an_unknown_part_is_refused(run, tmp_path, only, message):
    graph = tmp_path / "graph.json"
    assert run("generate", "transformer", "-o", graph).status == 0
    result = run("export", graph, "--format", "triton", "--only", only, "-o", tmp_path / "kernels.py")
    assert (result.status, message in result.err) == (2, True)
