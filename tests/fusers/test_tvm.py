import pytest

from tests.support.graphs import fused, groups


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        pytest.param(["m matmul x w", "a add m bias", "r relu a"], ["m a r"], id="anchor takes its epilogue"),
        pytest.param(
            ["m matmul x w", "a relu m", "b exp m", "c add a b"], ["m a b c"], id="anchor over a diamond"
        ),
        pytest.param(["m matmul x w", "r relu m", "n matmul r w"], ["m r", "n"], id="anchors in a row"),
        pytest.param(["m matmul x w", "n matmul z w", "a add m n"], ["n", "m a"], id="anchors side by side"),
        pytest.param(["m matmul x w", "t concat m"], ["m", "t"], id="anchor stops at a view"),
        pytest.param(
            ["m matmul x w", "a relu m", "s reduce m", "c add a s"], ["m", "s", "a c"], id="high way"
        ),
        pytest.param(["a relu x", "s reduce a", "b relu s"], ["a s", "b"], id="reduction only receives"),
        pytest.param(["a relu x", "t transpose a", "b add a t"], ["a t b"], id="elementwise over a view"),
        pytest.param(["a relu x", "s reduce a", "b add a s"], ["a", "s", "b"], id="not over a reduction"),
        pytest.param(["a relu x", "m matmul a w"], ["a", "m"], id="not into the matmul that follows"),
        pytest.param(["a relu x", "s softmax a", "b relu s"], ["a", "s b"], id="softmax is an anchor"),
        pytest.param(["a relu z", "m matmul x w", "b add m a"], ["a m b"], id="into an anchor's epilogue"),
        pytest.param(["a relu x", "o fft a", "b relu o"], ["a", "o", "b"], id="opaque"),
        pytest.param(["t transpose x", "a relu t"], ["t a"], id="injective in the second pass"),
        pytest.param(["t concat x z", "s reduce t"], ["t", "s"], id="injective not into a reduction"),
        pytest.param(["t concat z", "m matmul x w", "a add m t"], ["t", "m a"], id="the anchor comes first"),
        pytest.param(["a relu x", "b exp a", "c neg a"], ["a", "b", "c"], id="no post-dominator"),
    ],
)
def test_groups(ops, expected):
    assert sorted(groups(fused("tvm", *ops).schedule)) == sorted(expected)


def test_an_anchor_is_not_broadcast_within_its_kernel():
    fusion = fused("tvm", "m matmul x w", "a add m z", tensors={"x": (32, 32), "z": (4, 32, 32)})
    assert groups(fusion.schedule) == ["m", "a"]
    assert "broadcasts 'm'" in fusion.why("m", "a").reason


def test_an_output_ends_its_kernel():
    fusion = fused("tvm", "a relu x", "b exp a", outputs=["a", "b"])
    assert groups(fusion.schedule) == ["a", "b"]
    assert "no post-dominator" in fusion.why("b", "a").reason
