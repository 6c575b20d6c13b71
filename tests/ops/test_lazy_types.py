"""The expected types are PyTorch's."""

import pytest

from fusionviz import lazy


@pytest.mark.parametrize(
    ("dtype", "compute", "expected"),
    [
        ("int32", lambda x: x * 0.5, "float32"),
        ("int64", lambda x: 1.0 - x, "float32"),
        ("uint8", lambda x: x**0.5, "float32"),
        ("bool", lambda x: x * 0.5, "float32"),
        ("int32", lambda x: x / 2, "float32"),
        ("int8", lambda x: x / x, "float32"),
        ("bool", lambda x: x * 2, "int64"),
        ("int8", lambda x: x * 2, "int8"),
        ("float16", lambda x: x * 0.5, "float16"),
        ("float16", lambda x: 1 / x, "float16"),
        ("int32", lambda x: lazy.op("greater", x, 0.5), "bool"),
        ("float16", lambda x: lazy.op("where", lazy.op("less", x, 0), x, 0.5), "float16"),
    ],
)
def test_a_number_promotes_a_tensor_only_to_a_higher_category(dtype, compute, expected):
    assert compute(lazy.Recorder().input("x", (4, 4), dtype)).dtype == expected


def test_half_of_an_integer_tensor_keeps_its_half():
    recorder = lazy.Recorder()
    (constant,) = recorder.graph(recorder.input("x", (4,), "int32") * 0.5).weights
    assert (constant.dtype, constant.values) == ("float32", (0.5,))


@pytest.mark.parametrize(
    ("dtype", "number", "expected"), [("float16", 1e5, "float32"), ("int8", 300, "int64")]
)
def test_a_number_that_the_tensors_type_cannot_hold_keeps_its_value(dtype, number, expected):
    recorder = lazy.Recorder()
    product = recorder.input("x", (4,), dtype) * number
    assert (product.dtype, recorder.graph(product).weights[0].dtype) == (dtype, expected)
