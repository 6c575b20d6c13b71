"""Files that `torch.export.save` wrote. They are read without PyTorch."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.ops.evaluation import evaluate

FILES = Path(__file__).with_name("pt2")


def loaded(name, **sizes):
    return fusionviz.load(FILES / f"{name}.pt2", **sizes)


def results(graph, **inputs):
    values = {each.name: np.reshape(each.values, each.shape) for each in graph.weights} | inputs
    for op in graph.ops:
        values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    return [values[name] for name in graph.outputs]


def seeded(graph):
    return {
        each.name: np.random.default_rng(at).normal(size=each.shape) for at, each in enumerate(graph.inputs)
    }


def test_a_tied_weight_counts_once():
    assert loaded("tied").weight_bytes == 100 * 16 * 4


def test_an_lstm_is_ordinary_ops():
    graph = loaded("recurrent")
    assert (graph.macs, graph.opaque_ops) == (10 * 4 * 32 * (16 + 32), ())
    assert fusionviz.verify(graph, fusionviz.fuse(graph, "greedy")).ok


def test_a_grouped_product_multiplies_each_row_once():
    assert loaded("products").macs == 32 * 16 * 16


def test_the_readers_of_what_a_custom_operator_changes_depend_on_it():
    graph = loaded("mutating-op")
    assert [(op.label, op.inputs[0]) for op in graph.ops] == [
        ("add", "a"),
        ("scale_", "add"),
        ("relu", "scale"),
    ]
    assert graph.outputs == ("relu",) and "taken to write into its operands" in graph.warnings[0]


def test_a_custom_operator_is_kept_even_if_nothing_reads_what_it_changes(tmp_path):
    def unread(data):
        data["graph_module"]["graph"]["nodes"][2]["inputs"][0]["arg"]["as_tensor"]["name"] = "a"

    assert fusionviz.load(edited("mutating-op", unread, tmp_path)).outputs == ("relu", "scale")


def test_a_write_into_a_chunk():
    graph = loaded("chunk")
    x = seeded(graph)["x"]
    np.testing.assert_allclose(results(graph, x=x)[0], 4 * x[:, :4] * x[:, 4:])


def test_keywords_from_pytorch_2_6():
    graph = loaded("addmm-from-2.6")
    a, b = (inputs := seeded(graph)).values()
    np.testing.assert_allclose(results(graph, **inputs)[0], a[0, 0] + 2 * a[0, 0] @ b[0, 0])
    graph = loaded("attention-from-2.6")
    a, b = (inputs := seeded(graph)).values()
    weights = np.exp(0.5 * a @ b.mT)
    np.testing.assert_allclose(results(graph, **inputs)[0], weights @ b / weights.sum(-1, keepdims=True))


@pytest.mark.parametrize(
    "sizes", [{"dims": {"batch": 64}}, {"dims": {"s31": 64}}, {"shapes": {"input": [64, 16]}}]
)
def test_a_dynamic_dimension_can_be_given(sizes):
    graph = loaded("dynamic", **sizes)
    assert (graph.macs, graph.warnings) == (64 * 16 * 32, ())


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("dynamic", {"dims": {"tokens": 4}}, r"no dimension 'tokens'.* it has s31 \(axis 0 of 'input'\)"),
        ("dynamic", {"dims": {"batch": 0}}, "from 1 to"),
        ("dynamic", {"dims": {"batch": 4, "s31": 5}}, "cannot be both 4 and 5"),
        ("dynamic", {"shapes": {"input": [4, 17]}}, r"cannot be \[4, 17\]"),
        ("dynamic", {"shapes": {"inptu": [4, 16]}}, "did you mean 'input'"),
        ("tied", {"dims": {"batch": 4}}, "its shapes are fixed"),
    ],
)
def test_a_size_that_does_not_suit_is_named(name, sizes, message):
    with pytest.raises(FusionvizError, match=message):
        loaded(name, **sizes)


def edited(name, change, folder):
    with zipfile.ZipFile(FILES / f"{name}.pt2") as given, zipfile.ZipFile(folder / "edited.pt2", "w") as made:
        member = next(each for each in given.namelist() if each.endswith("models/model.json"))
        change(data := json.loads(given.read(member)))
        made.writestr(member, json.dumps(data))
    return folder / "edited.pt2"


def test_code_in_a_size_is_only_text(tmp_path):
    def with_code(data):
        size = data["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][0]["as_expr"]
        size["expr_str"] = f"open({str(tmp_path / 'made')!r}, 'w', {size['expr_str']})"

    with pytest.raises(FusionvizError, match="a size that cannot be worked out"):
        fusionviz.load(edited("dynamic", with_code, tmp_path), dims={"batch": 3})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("stated", "message"), [(600_000_000, "inflates to 600 MB"), (100, "neither writes nor reads")]
)
def test_an_archive_that_may_inflate_without_bound_is_refused_before_it_is_read(stated, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "large.pt2", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("large/models/model.json", b" " * 1000)
        archive.infolist()[0].file_size = stated
    with pytest.raises(FusionvizError, match=message):
        fusionviz.load(tmp_path / "large.pt2")
