"""PyTorch text as a graph. `tests/pytorch/test_typed_text.py` compares its values with PyTorch's."""

import random
import re
import time

import pytest

import fusionviz
from fusionviz.cost.rules import cost_model
from fusionviz.edits import at_other_sizes
from fusionviz.formats.graph_file import graph_data, read_graph
from fusionviz.importers.typed.functions import FUNCTIONS
from fusionviz.importers.typed.importer import read_text
from fusionviz.importers.typed.limits import TextError
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.project.project import Project
from fusionviz.workspace.links import link_text, read_link
from tests.support.graphs import ROOT
from tests.support.typed_texts import EXPRESSIONS, INPUTS, PROGRAMS

SWIGLU = ROOT / "examples/typed/swiglu.py"
X = "x = torch.randn(8, 8)\n"


def test_variables_name_the_ops_and_each_knows_its_lines():
    graph = fusionviz.load(SWIGLU)
    assert list(graph.op) == ["gate_up.rms_norm", "gate_up.matmul", "gate", "up", "y.silu", "y"]
    assert ([x.name for x in graph.inputs], graph.weight_names, graph.outputs) == (["x"], {"w"}, ("y",))
    assert graph.macs == 8192 * 4096 * 28672
    graph = read_text(f"{X}def f(a):\n  h = a.exp()\n  return -h\nx = f(x)\nx = f(x)\nx.sum()", "calls")
    lines = {"x": (1,), "x.h": (5, 3), "x.1": (5, 4), "x.h.1": (6, 3), "x.2": (6, 4), "out": (7,)}
    assert graph.text.lines == lines


def test_commands_take_a_file_with_other_sizes(run, tmp_path):
    whole, half = (run("evaluate", SWIGLU, *flags, "--json").json for flags in ([], ["--dim", "tokens=4096"]))
    assert half["latency"] < whole["latency"]
    assert "did you mean 'tokens'" in run("evaluate", SWIGLU, "--dim", "token=4").err
    small = "--dim", "tokens=8", "--dim", "width=16"
    assert run("verify", SWIGLU.with_name("mlp.py"), *small).status == 0
    swept = run("sweep", SWIGLU.with_name("mlp.py"), *small, "--over", "tokens", "--to", "16")
    assert (swept.status, swept.err) == (0, "")
    assert "has other ops" in run("sweep", SWIGLU.with_name("mlp.py"), *small, "--over", "layers").err
    (path := tmp_path / "bad.py").write_text(f"{X}y = x @ z")
    assert "bad.py: line 2: unknown name 'z'" in run("evaluate", path).err


def test_other_sizes_are_written_into_the_text_which_a_link_carries():
    graph = read_text(
        "é, m = 4, 0x10  # 4\nn = 1\nn = 2\ny = torch.randn(é, m, n).exp()", "g", {"é": 100, "m": 3}
    )
    assert graph.text.code.startswith("é, m = 100, 3  # 4\n")
    assert graph.tensor["y"].shape == (100, 3, 2)
    shared = read_link(link_text(Project(graph, graph.machine()))).graph
    assert (shared.text.code, shared.dims, shared.text.lines["y"]) == (
        graph.text.code,
        {"é": 100, "m": 3},
        [4],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = (x", "never closed"),
        ("y = x @ torch.randn(3, 4)", "matmul: "),
        ("y = x @ x.half()", "convert one with"),
        ("y = x.view(3, -1)", "does not hold the 64 elements"),
        ("y = x.sum(2)", "dim 2 is out of range"),
        ("y = x[8]", "8 cannot index an axis of 8"),
        ("y = x[x > 0]", "torch.where"),
        ("y = x[4:2]", "has no elements"),
        ("y = x.softmax()", "write softmax(input, dim, *, dtype=None)"),
        ("y = F.sofmax(x, 1)", "did you mean 'softmax'"),
        ("y = x.relu_()", "assign the result of relu"),
        ("y = nn.Linear(8, 8)", "F.linear"),
        ("class Net(nn.Module): pass", "write its forward as a function"),
        ("x[0] = 1", "torch.cat or torch.where"),
        ("y = x[0]; x += 1", "write x = x + y"),
        ("if x.sum() > 0: y = x", "use torch.where"),
        ("while True: pass", "a loop over a range"),
        ("a, b = x.chunk(4)", "4 values cannot be assigned to 2"),
        ("import os; os.getcwd()", "os.getcwd is not known"),
        ("open('file')", "unknown name 'open'"),
        ("y = ().__class__", "has no attribute"),
        ("for i in range(10**9): pass", "100,000 steps"),
        ("for i in range(5000): x = x + 1", "2,000 ops"),
        ("for i in range(99): x = (x, x)", "100,000 steps"),
        ("def f(): return f()\nf()", "nested more than 16"),
        ("n = 9**9**9", "below 2**63"),
        ("n = 1 << 10**12", "below 2**63"),
        ("n = [0] * 10**12", "takes tensors and numbers"),
        ("n = 1 / 0", "division by zero"),
        ("y = torch.arange(10**12)", "which is the limit"),
        ("for i in range(900): y = torch.arange(2**20)", "8,388,608 positions"),
        ("y = torch.randn(10**12).unbind()", "2,000 results"),
        ("y = torch.randn(10**9, 10**9)", "2^50"),
        ("y = x" + " + 1" * 900, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_the_line_and_the_cause(text, message):
    with pytest.raises(TextError, match=f"^line 2: .*{re.escape(message)}"):
        read_text(X + text, "bad")


@pytest.mark.parametrize("text", ["", X, "#" * 20_001, "\0", "-" * 19_000 + "1"], ids=len)
def test_a_text_without_a_graph_is_refused(text):
    with pytest.raises(TextError):
        read_text(text, "bad")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "line 2: act is never called; add y = act(x, by) at the end"),
        ("    y = act(x, 2)", "line 2: act is never called"),
        ("def outer(x):\n    return act(x, 2)", "line 4: outer is never called"),
        ("y = act(1, 2)", "the text computes nothing from an input"),
    ],
)
def test_a_function_that_is_never_called_is_named(rest, message):
    with pytest.raises(TextError, match=f"^{re.escape(message)}"):
        read_text(f"{X}def act(x, by):\n    return x * by\n{rest}", "bad")


def test_huge_constants_are_not_computed():
    text = """n = 500_000
a = torch.ones(n, n)
at = torch.arange(n)
scores = torch.randn(n, n).masked_fill(at[:, None] < at, -math.inf)
scores = scores + a.tril().T + a @ a + a.sum() + a.T.flatten()[0]
y = (scores + at[:9].view(9, 1, 1).expand(9, n, n)).softmax(-1)[0]"""
    start = time.process_time()
    assert read_text(text, "huge").tensor["y"].shape == (500_000, 500_000)
    assert time.process_time() - start < 5


def test_the_manual_lists_every_function():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/typing.md").read_text(encoding="utf-8")))
    assert {name.removesuffix("_like") for name in FUNCTIONS} - listed == set()


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_damaged_text_gives_a_graph_that_can_be_stored_and_priced_or_an_error():
    texts = [*(f"y = {each}" for each in EXPRESSIONS), *PROGRAMS.values()]
    tokens = [re.findall(r'"[^"]*"|[\w.]*\d|\w+|\s+|.', text) for text in texts]
    pool = [
        *FUNCTIONS,
        *[
            "x",
            "z",
            "half",
            "index",
            "image",
            "w",
            "b",
            "None",
            "True",
            "...",
            "()",
            "[]",
            "0",
            "1",
            "-1",
            "2",
            "3",
            "7",
            "0.5",
            "1e999",
            "2**40",
            "'x'",
            "F",
        ]
        * 9,
    ]
    rng, outcomes = random.Random(0), []
    for _ in range(1500):
        words = list(rng.choice(tokens))
        at = rng.choice([at for at, word in enumerate(words) if word[-1].isalnum() or rng.random() < 0.1])
        words[at] = rng.choice(pool)
        try:
            graph = read_text(INPUTS + "".join(words), "fuzzed")
        except TextError:
            outcomes.append(False)
            continue
        outcomes.append(True)
        assert read_graph(graph_data(graph), "fuzzed").fingerprint == graph.fingerprint, "".join(words)
        if len(outcomes) % 10 == 0:
            assert fusionviz.evaluate(graph).latency >= 0
    assert 100 < sum(outcomes) < 1400


@pytest.mark.parametrize(
    ("edited", "kernels"),
    [
        ("a = x.exp()\nb = a + 1\nc = b @ x\nd = c.relu()", [("a", "b"), ("c",), ("d",)]),
        ("a = x.exp()\nb = a.sin().cos() + 1\nc = b @ x", [("a", "b.sin", "b.cos", "b"), ("c",)]),
        ("a = x.exp()\nc = a @ x", [("a",), ("c",)]),
        ("a = x.exp()\nc = a @ x\nb = c + 1", [("a",), ("c",), ("b",)]),
    ],
)
def test_an_edit_keeps_the_kernels_whose_ops_remain(edited, kernels):
    schedule = Schedule((Kernel(("a", "b"), tile=4), Kernel(("c",), tile=2)))
    graph = read_text(X + edited, "edited")
    carried = at_other_sizes(cost_model(graph, graph.machine()), schedule)
    assert [kernel.ops for kernel in carried.kernels] == kernels
    assert next(kernel.tile for kernel in carried.kernels if kernel.ops == ("c",)) == 2
