"""One exported file serves every length. PyTorch's own results for the same text or model are the truth."""

import numpy as np
import onnx
import onnxruntime
import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.execute.verification import error_between
from fusionviz.generate import generate
from fusionviz.importers.typed.importer import read_text
from tests.support.models import minilm
from tests.support.triton_files import Exported, torch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TEXTS = {
    "gated": """
batch, tokens, width = 2, 64, 32
x = torch.randn(batch, tokens, width)
w = torch.nn.Parameter(torch.randn(96, width))
gate, up = (F.rms_norm(x, (width,)) @ w.T).chunk(2, dim=-1)
y = F.silu(gate) * up
""",
    "attention": """
batch, tokens = 1, 64
x = torch.randn(batch, tokens, 32)
q = x.view(batch, tokens, 2, 16).transpose(1, 2)
o = F.scaled_dot_product_attention(q, q * 0.5, q + 1, is_causal=True)
y = o.transpose(1, 2).reshape(batch * tokens, 32)
""",
    "rows": """
batch, tokens = 4, 64
x = torch.randn(batch, tokens)
y = (x - x.mean(-1, keepdim=True)).softmax(-1).T @ x
""",
    "statistics": """
batch, tokens = 2, 4096
x = torch.randn(batch, tokens)
y = x.var(-1, correction=0) + x.logsumexp(-1) + x.sum()
""",
    "shifted": """
batch, tokens = 2, 32
x = torch.randn(batch, tokens, 8)
y = torch.cat([x[:, :1], x[:, 1:] - x[:, :-1]], 1).relu().flatten(0, 1).sum(-1)
""",
    "flattened": """
batch, tokens = 2, 32
x = torch.randn(batch, tokens)
y = x.flatten().exp().sum() + x
""",
    "convolution": """
batch, tokens = 2, 32
x = torch.randn(batch, 4, tokens)
w = torch.nn.Parameter(torch.randn(16, 4, 3))
y = F.conv1d(x.relu(), w, padding=1).amax(-1)
""",
}


def in_pytorch(text, batch, tokens):
    _, rest = text.strip().split("\n", 1)
    names = {"torch": torch, "F": torch.nn.functional, "batch": batch, "tokens": tokens, "width": 32}
    torch.manual_seed(0)
    exec(rest, names)
    return {name: names[name].detach() for name in "xw" if name in names}, names["y"].detach()


@pytest.mark.parametrize("fuser", ["unfused", "greedy"])
@pytest.mark.parametrize("name", TEXTS)
def test_a_text_runs_at_other_sizes(tmp_path, name, fuser):
    graph = read_text(TEXTS[name], name, {})
    file = Exported(tmp_path, graph, fusionviz.fuse(graph, fuser, hardware="h100"))
    assert list(file.module["SIZES"]) == ["batch", "tokens"]
    assert name == "shifted" or "pytorch" not in file.runs_in
    for batch, tokens in [(graph.dims["batch"], graph.dims["tokens"]), (1, 2), (3, 16), (2, 37)]:
        tokens += name == "shifted"
        tensors, expected = in_pytorch(TEXTS[name], batch, tokens)
        for function in ("run", "reference"):
            found = file.module[function](**tensors)["y"]
            torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("tile", "depth", "split"), [((2, 16), 2, None), ((3, 5), 7, 3), ((1, 64), None, None)]
)
def test_every_length_with_given_tiles(tmp_path, tile, depth, split):
    """The inner extent is a sum of two sizes, and so is even at all the odd sizes that the export tries."""
    text = (
        "a, b = 32, 32\nx = torch.randn(a, 8)\nz = torch.randn(b, 8)\nc = torch.cat([x, z]) * 2\ny = c.T @ c"
    )
    graph = read_text(text, "sum", {})
    first, *rest = graph.op
    file = Exported(
        tmp_path, graph, Schedule([Kernel((first,), (2, 8)), Kernel(rest, tile, depth, split=split)])
    )
    assert file.runs_in[1] == "triton"
    for a, b in [(1, 1), (1, 2), (5, 2), (32, 32), (33, 34), (64, 7)]:
        x, z = torch.randn(a, 8), torch.randn(b, 8)
        c = torch.cat([x, z]) * 2
        torch.testing.assert_close(file.module["run"](x=x, z=z)["y"], c.T @ c, atol=1e-3, rtol=1e-4)


def test_the_priced_sizes_run_the_priced_loops(tmp_path):
    """A row that the price holds whole is read once at the priced length, and streamed at any other."""
    graph = read_text("rows, columns = 4, 64\nx = torch.randn(rows, columns)\ny = x.softmax(-1)", "rows", {})
    file = Exported(tmp_path, graph, Schedule([Kernel(("y",), (1, 64))]))
    priced, other = (file.module["SCHEDULE"].kernels_at({"rows": 4, "columns": each}) for each in (64, 200))
    assert [each[0].function.__name__ for each in (priced, other)] == [
        "run_softmax",
        "run_softmax_of_any_size",
    ]
    assert file.text.partition("def softmax_kernel")[2].partition("def run_")[0].count("tl.load") == 1
    x = torch.randn(3, 200)
    torch.testing.assert_close(file.module["run"](x=x)["y"], x.softmax(-1))


def test_a_size_that_the_file_cannot_follow_is_fixed_and_refused(tmp_path):
    text = "rows, columns = 4, 64\nx = torch.randn(rows, columns)\ny = x * columns ** -0.5"
    graph = read_text(text, "scaled", {})
    file = Exported(tmp_path, graph, Schedule([Kernel(tuple(graph.op))]))
    assert any("'columns' is fixed at 64" in each for each in file.warnings)
    torch.testing.assert_close(file.module["run"](x=torch.ones(9, 64))["y"], torch.full((9, 64), 0.125))
    with pytest.raises(ValueError, match=r"shape \(4, 64\), not \(4, 65\)"):
        file.module["run"](x=torch.ones(4, 65))


def test_a_size_of_one_that_is_squeezed_away_stays_fixed(tmp_path):
    graph = read_text("rows = 1\nx = torch.randn(rows, 1, 8)\ny = x.relu().squeeze()", "squeezed", {})
    file = Exported(tmp_path, graph, Schedule([Kernel(tuple(graph.op))]))
    assert file.module["run"](x=torch.ones(1, 1, 8))["y"].shape == (8,)


@pytest.mark.parametrize("name", ["num_warps", "Supplied"])
def test_a_size_may_have_a_name_that_the_file_or_triton_uses(tmp_path, name):
    graph = read_text(f"{name} = 8\nx = torch.randn({name}, 4)\ny = x.amax(0)", "named", {})
    file, x = Exported(tmp_path, graph, Schedule([Kernel(("y",))])), torch.randn(5, 4)
    torch.testing.assert_close(file.module["run"](x=x)["y"], x.amax(0))


def test_a_size_of_one_is_refused_if_it_would_cut_a_slice_short(tmp_path):
    text = "rows = 8\nx = torch.randn(rows, 2)\ny = x.flatten()[:3].sum()"
    graph = read_text(text, "short", {})
    run = Exported(tmp_path, graph, Schedule([Kernel(tuple(graph.op))])).module["run"]
    assert run(x=torch.ones(2, 2))["y"] == 3
    with pytest.raises(ValueError, match="'rows' must be from 2"):
        run(x=torch.ones(1, 2))


def test_a_table_of_positions_limits_the_length(tmp_path):
    text = "tokens = 16\nx = torch.randn(tokens, 8)\nw = torch.nn.Parameter(torch.randn(130, 8))\n"
    text += "y = x + w[:tokens]"
    graph = read_text(text, "positions", {})
    run = Exported(tmp_path, graph, Schedule([Kernel(tuple(graph.op), (16, 8))])).module["run"]
    w = torch.randn(130, 8)
    for tokens in (1, 129, 130):
        x = torch.randn(tokens, 8)
        torch.testing.assert_close(run(x=x, w=w)["y"], x + w[:tokens])
    with pytest.raises(ValueError, match="'tokens' must be from 1 to 130"):
        run(x=torch.randn(131, 8), w=w)


def test_offsets_past_32_bits_are_refused(tmp_path):
    graph = read_text("rows = 4\nx = torch.randn(rows, 65536)\ny = x.relu()", "wide", {})
    (kernel,) = Exported(tmp_path, graph, Schedule([Kernel(("y",))])).module["KERNELS"]
    with pytest.raises(ValueError, match="32-bit offsets"):
        kernel.function("meta", torch.empty(32769, 65536, device="meta"), 32769)


def test_a_dynamic_dimension_of_a_pt2_file(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU())
    exported = torch.export.export(
        module, (torch.randn(4, 16),), dynamic_shapes=[{0: torch.export.Dim("b", max=300)}]
    )
    torch.export.save(exported, tmp_path / "model.pt2")
    graph = fusionviz.load(tmp_path / "model.pt2", dims={"batch": 64})
    file = Exported(tmp_path, graph, fusionviz.fuse(graph, hardware="h100"))
    assert file.module["SIZES"]["batch"][-2:] == (1, 300)
    x = torch.randn(7, 16)
    torch.testing.assert_close(file.module["bind"](module)(x), module(x))


def test_a_layer_of_minilm_at_another_batch_and_length(tmp_path):
    layer, names = (
        "/encoder/layer.0/output/LayerNorm/Add_1_output_0",
        ["input_ids", "attention_mask", "token_type_ids"],
    )
    onnx.utils.extract_model(
        str(minilm()), str(model := tmp_path / "layer.onnx"), names, [layer], check_model=False
    )
    graph = fusionviz.load(model, dims={"batch_size": 8, "sequence_length": 128})
    file = Exported(tmp_path, graph, fusionviz.fuse(graph, hardware="h100"))
    assert ("pytorch" in file.runs_in, file.module["SIZES"]["sequence_length"].most) == (False, 512)
    ids = np.random.default_rng(0).integers(30_000, size=(1, 19))
    inputs = dict(zip(names, [ids, (np.arange(19) < 15)[None].astype(np.int64), ids % 2], strict=True))
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    weights = fusionviz.load(model, dims={"batch_size": 1, "sequence_length": 19}).open_source().weights()
    given = {
        name: torch.tensor(each)
        for name, each in (inputs | weights).items()
        if name in file.module["TENSORS"]
    }
    (found,) = file.module["run"](**given).values()
    assert error_between(found.numpy(), expected) < 1e-4


class TestCache:
    @pytest.fixture
    def file(self, tmp_path):
        sizes = {"layers": 1, "hidden": 32, "heads": 2, "key_heads": 1, "head_size": 16, "ffn": 32}
        graph = generate("language-model", sizes | {"vocabulary": 32, "context": 40})
        return Exported(tmp_path, graph, fusionviz.fuse(graph, "serving", hardware="h100"))

    def step(self, file, tensors):
        """The next step's tensors."""
        expected, found = file.module["reference"](**tensors), file.module["run"](**tensors)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        scope = "layers.0/self_attn/"
        tensors = {name: each for name, each in tensors.items() if name in file.module["SCHEDULE"].supplied}
        return tensors | {f"{scope}{each}_cache": found[f"{scope}{each}s"] for each in ("key", "value")}

    def test_each_step_appends_in_place(self, file):
        assert "pytorch" not in file.runs_in
        tensors, places, name = file.tensors(), set(), "layers.0/self_attn/key_cache"
        for length in (41, 42, 43):
            tensors = self.step(file, tensors)
            assert tensors[name].shape == (1, 1, length, 16)
            places.add(tensors[name].data_ptr())
        assert len(places) == 1

    def test_keys_that_pass_through_the_concat_stay_in_triton(self, tmp_path):
        text = "n = 64\nq, new = torch.randn(4, 16), torch.randn(1, 16)\ncache = torch.randn(n, 16)\n"
        graph = read_text(
            text + "keys = torch.cat([cache, new])\ny = (q @ keys.T).softmax(-1) @ keys", "decode", {}
        )
        file = Exported(tmp_path, graph, Schedule([Kernel(tuple(graph.op), (4, 16), 16, split=2)]))
        assert file.runs_in == ["triton"]
        for context in (1, 15, 16, 64, 70):
            q, new, cache = torch.randn(4, 16), torch.randn(1, 16), torch.randn(context, 16)
            keys, found = torch.cat([cache, new]), file.module["run"](q=q, new=new, cache=cache)["y"]
            torch.testing.assert_close(found, (q @ keys.T).softmax(-1) @ keys, atol=1e-4, rtol=1e-4)

    def test_an_earlier_state_or_a_slice_is_copied_and_overwrites_nothing(self, file):
        name, first = "layers.0/self_attn/key_cache", self.step(file, file.tensors())
        later = self.step(file, first)[name]
        kept, whole = later.clone(), torch.ones(1, 1, 60, 16)
        self.step(file, first | {"input_ids": (first["input_ids"] + 1) % 32})
        self.step(file, first | {name: whole[:, :, :41]})
        assert torch.equal(later, kept) and whole.eq(1).all()

    def test_a_full_cache_moves_to_a_larger_one(self, file):
        tensors, name = file.tensors(), "layers.0/self_attn/key_cache"
        tensors[name] = file.module["with_room"](tensors[name], axis=2, length=41)
        second = self.step(file, first := self.step(file, tensors))
        assert tensors[name].data_ptr() == first[name].data_ptr() != second[name].data_ptr()
