"""Splits, own depths and updates in the inspector, and what the page says about a price."""

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.model import TileModel
from fusionviz.edits.repeats import repeat_edit
from tests.support.graphs import UNIT, graph_of


def typed(visitor, op, **fields):
    """Submit the inspector's form as the browser does: every field, with these ones changed."""
    priced = next(kernel for kernel in visitor.tab.state.cost.kernels if op in kernel.ops)
    shown = {f"axis{axis}": size for axis, size in enumerate(priced.tile)}
    shown |= {"depth": priced.depth, "split": priced.split}
    shown |= {f"depth:{name}": depth for name, depth in priced.depths}
    return visitor.do(
        "type-tile", op, value={name: str(each or "") for name, each in (shown | fields).items()}
    )


def test_a_typed_split_leaves_the_tile_automatic_and_cures_too_few_tiles(visitor):
    visitor.do("open-lesson", name="split").do("select", "loss")
    assert "Bound by too few tiles, which keep 1 of the 132 cores busy" in visitor.text("panel")
    (kernel,) = typed(visitor, "loss", split=128).project.schedule.kernels
    assert (kernel.tile, kernel.split) == (None, 128)
    assert "Bound by bandwidth" in visitor.text("panel") and "512 B of partial results" in visitor.text(
        "panel"
    )
    assert typed(visitor, "loss", split="").project.schedule.kernels[0].split == 1
    assert visitor.do("tile", "loss", tile=None).project.schedule.kernels[0].split is None


@pytest.mark.parametrize("text", ["0", "-2", "1.5", "many"])
def test_a_split_that_is_no_count_is_refused_and_changes_nothing(visitor, text):
    before = visitor.do("open-lesson", name="split").project
    assert "The split" in typed(visitor, "loss", split=text).notice
    assert visitor.project == before


def test_the_decode_lesson_names_the_limits_that_the_inspector_finds(visitor):
    visitor.do("open-lesson", name="decode")
    assert "Bound by the matrix rate" in visitor.do("select", "prefill_out").text("panel")
    assert "Bound by too few tiles" in visitor.do("select", "decode_out").text("panel")
    assert "Bound by bandwidth" in typed(visitor, "decode_out", axis1=4, split=16).text("panel")


def test_an_op_gets_a_depth_of_its_own(visitor):
    visitor.do("open-lesson", name="decode")
    kernel = typed(
        visitor, "prefill_out", depth=64, **{"depth:prefill_scores": 128}
    ).project.schedule.kernels[0]
    assert (kernel.depth, kernel.depths) == (64, (("prefill_scores", 128),))


def test_an_op_s_own_depth_is_repeated_on_its_counterpart():
    graph = graph_of({"x": (8, 8)}, "a matmul x x", "b matmul a a")
    before, edited = Schedule([Kernel(("a",)), Kernel(("b",))]), Kernel(("a",), 4, depths={"a": 2})
    repeated = repeat_edit(
        TileModel(graph, UNIT), before, before.with_kernel(0, edited), lambda _: [{"a": "b"}]
    )
    assert repeated.schedule.kernels[1] == Kernel(("b",), 4, depths={"b": 2})


def test_an_append_can_be_made_to_copy_its_cache(visitor, tmp_path):
    graph = graph_of({"cache": (1000, 64), "new": (1, 64)}, ("y concat cache new", {"axis": 0}))
    fusionviz.save(graph, path := tmp_path / "append.json")
    visitor.upload(path).do("device", name="h100").do("select", "y")
    assert "stored in place" in visitor.text("panel") and visitor.tab.state.cost.bytes_moved == 2 * 64
    visitor.do("update", "y", copy=True)
    assert (
        "stored in place" not in visitor.text("panel") and visitor.tab.state.cost.bytes_moved == 2 * 1001 * 64
    )


def test_a_price_comes_with_its_error_or_the_reason_why_it_has_none(visitor):
    assert "±" not in visitor.text("totals") and "measured" not in visitor.text("totals")
    assert "% on h100" in visitor.do("device", name="h100").text("totals")
    assert "Expected error: ±" in visitor.text("panel")
    assert "on a100-40gb, never measured" in visitor.do("device", name="a100-40gb").text("totals")
    assert "a100-40gb was never measured, and takes the constants of a100" in visitor.text("panel")


@pytest.mark.parametrize(("inner", "is_tie"), [(65536, True), (64, False)])
def test_schedules_closer_than_the_model_can_tell_are_a_tie(visitor, tmp_path, inner, is_tie):
    """Fusing the relu saves a hundredth of a long matmul's time, and much of a short one's."""
    graph = graph_of({"a": (4096, inner), "b": (inner, 4096)}, "p matmul a b", "y relu p", dtype="float16")
    fusionviz.save(graph, path := tmp_path / "matmul.json")
    visitor.upload(path).do("device", name="h100").finish_jobs()
    assert ("a tie with" if is_tie else "slower than") in visitor.text("totals")
    assert ("yours, tied" in visitor.do("view", name="compare").text("ranking")) == is_tie
