"""The exported code is the program that was priced, written as an engineer would keep it."""

import re
import runpy
from collections import Counter
from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.dtypes import retyped
from fusionviz.generate import generate
from fusionviz.importers.typed.importer import read_text
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.presets import preset
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.ir.tensor import Tensor
from tests.benchmarks.compiled_models import broken
from tests.support.graphs import graph_of
from tests.support.models import minilm
from tests.support.triton_compiler import compiled
from tests.support.triton_files import Exported, torch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F = torch.nn.functional


def whole(graph, tile, depth=None, **more):
    return Schedule([Kernel(tuple(graph.op), tile, depth, **more)])


def test_repeated_layers_share_their_functions(tmp_path):
    sizes = {"hidden": 32, "heads": 2, "sequence": 16, "ffn": 64}
    graphs = [generate("transformer", sizes | {"layers": layers}) for layers in (1, 3)]
    one, three = (Exported(tmp_path, each, one_op_per_kernel(each)) for each in graphs)
    names = [re.findall(r"^def (\w+)_kernel\(", each.text, re.MULTILINE) for each in (one, three)]
    assert names[0] == names[1] and {"layernorm", "matmul", "gelu"} <= set(names[0])
    assert len(three.runs_in) == 3 * len(one.runs_in) and max(three.errors()) < 1e-4


def test_kernels_that_differ_in_a_number_or_in_their_operands_order_are_not_shared(tmp_path):
    ops = (
        "a sub x z",
        "b sub z a",
        "c sub b b",
        ("d leakyrelu c", {"alpha": 0.1}),
        ("e leakyrelu b", {"alpha": 0.2}),
    )
    graph = graph_of({"x": (8,), "z": (8,)}, *ops, dtype="float32")
    file = Exported(tmp_path, graph, one_op_per_kernel(graph))
    assert (len({each.function for each in file.module["KERNELS"]}), max(file.errors()) < 1e-6) == (4, True)


@pytest.mark.parametrize("batch", [(), (4,)])
def test_a_wave_of_tiles_reads_what_the_price_says(tmp_path, batch):
    """The code's own lines give each program's tile. A wave of 132 reads each strip of an operand once."""
    gpu = replace(preset("h100"), cache_capacity=2**16)  # Nothing stays in it from one wave to the next.
    rows, columns, depth = 8192 // (batch or (1,))[0], 28672, 8192
    graph = graph_of({"x": (*batch, rows, depth), "w": (depth, columns)}, "y matmul x w", dtype="bfloat16")
    file = Exported(tmp_path, graph, whole(graph, (1,) * len(batch) + (128, 256), 64), gpu)
    tile = eval(re.search(r"tile = (dict.*), num_warps", file.text)[1] + ")")
    lines = re.search(r"^    i0_tiles = .*?(?=^    # matmul)", file.text, re.MULTILINE | re.DOTALL)[0]
    lines, swizzle = re.sub(r"(?m)^    ", "", lines), file.module["tl"].swizzle2d.fn
    language = type(
        "tl", (), {"cdiv": lambda a, b: -(-a // b), "swizzle2d": swizzle, "program_id": lambda _: pid}
    )
    swizzle.__globals__["core"], core = type("core", (), {"minimum": min}), swizzle.__globals__["core"]
    strips, tiles = Counter(), set()
    try:
        for pid in range(64 * 112):
            exec(lines, names := {"tl": language, **tile})
            *row, column = (names[f"i{axis}"] for axis in range(len(batch) + 2))
            tiles.add((*row, column))
            strips[pid // 132, "x", *row], strips[pid // 132, "w", column] = 128 * depth * 2, 256 * depth * 2
    finally:
        swizzle.__globals__["core"] = core
    assert len(tiles) == 64 * 112
    assert strips.total() == pytest.approx(file.entry.cost.kernels[0].bytes_loaded, rel=0.1)


def test_results_of_several_shapes_take_one_launch_and_a_split_two(tmp_path):
    tensors = {"x": (20, 32), "a": (32, 48), "b": (32, 16)}
    graph = graph_of(tensors, "q matmul x a", "k matmul x b", ("s reduce x", {"axes": [1]}), dtype="float32")
    for split, launches in [(None, 1), (2, 2)]:
        file = Exported(tmp_path, graph, whole(graph, (16, 16), 16, split=split))
        assert (file.text.count("[grid]("), max(file.errors()) < 1e-5) == (launches, True)


def test_a_final_pass_has_the_programs_that_were_priced(tmp_path):
    """Its one tile of 512 results is cut into 16 pieces, since a piece has at least 32."""
    graph = graph_of({"x": (24, 512)}, ("y reduce x", {"axes": [0]}), dtype="float32")
    file = Exported(tmp_path, graph, whole(graph, (1, 512), 2, split=6))
    assert file.entry.cost.kernels[0].time.demands[1].utilisation == 16 / 132
    assert re.findall(r"dict\(BLOCK_I1=(\d+)", file.text) == ["32"] and max(file.errors()) < 1e-5


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 1},
        {"stride": 2, "padding": (3, 0), "dilation": (1, 2)},
        {"groups": 2, "padding": 1},
        {"groups": 8, "stride": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_convolutions_fuse_with_what_is_around_them(tmp_path, options, dtype):
    given = ", ".join(f"{key}={value}" for key, value in options.items())
    shapes = (2, 8, 9, 10), (8 if options.get("groups") == 8 else 24, 8 // options.get("groups", 1), 3, 3)
    text = "\n".join(
        [
            *(
                f"{name} = torch.randn({shape}, dtype=torch.{dtype})"
                for name, shape in zip("xw", shapes, strict=True)
            ),
            f"y = F.max_pool2d(F.conv2d(x.sigmoid(), w, {given}).relu(), 2)",
        ]
    )
    graph, (x, w) = (
        read_text(text, "conv", {}),
        (torch.randn(each).to(getattr(torch, dtype)) for each in shapes),
    )
    file = Exported(tmp_path, graph, whole(graph, (1, 16, 2, 4), 4))
    expected = F.max_pool2d(F.conv2d(x.float().sigmoid(), w.float(), **options).relu(), 2)
    assert (file.runs_in, "tl.dot(" in file.text) == (["triton"], options.get("groups") != 8)
    tolerance = 1e-5 if dtype == "float32" else 1e-2
    torch.testing.assert_close(
        file.module["run"](x=x, w=w)["y"].float(), expected, atol=tolerance, rtol=tolerance
    )


class TestFloat8:
    def scaled(self, block):
        """A product of 48 × 256 and 256 × 32, with a scale for each block of each row."""
        steps = 256 // block
        tensors = [Tensor("x", (48, steps, block), "float8"), Tensor("w", (32, steps, block), "float8")]
        tensors += [Tensor("xs", (48, steps, 1)), Tensor("ws", (32, steps, 1))]
        marks = {"scaled": "float8", "dtype": "bfloat16"}
        ops = [OpSpec(f"{each}d", "dequantize", [each, f"{each}s"], marks) for each in "xw"]
        ops += [OpSpec(f"{each}r", "reshape", [f"{each}d"], {"shape": [-1, 256]}) for each in "xw"]
        ops += [
            OpSpec("y", "matmul", ["xr", "wr"], {"transpose_b": True, "scaled": "float8", "dtype": "float32"})
        ]
        return build_graph("scaled", tensors, [], ops)

    @pytest.mark.parametrize(("block", "depth"), [(256, 64), (128, 128), (64, None)])
    def test_scales_multiply_a_product_of_float8_values(self, tmp_path, block, depth):
        file = Exported(tmp_path, graph := self.scaled(block), whole(graph, (64, 32), depth))
        tensors = file.tensors()
        assert tensors["x"].dtype == torch.float8_e4m3fn
        x, w = ((tensors[each].double() * tensors[f"{each}s"]).flatten(1) for each in "xw")
        for dtype in (torch.float8_e4m3fn, torch.float32):
            found = file.module["run"](**tensors | {"w": tensors["w"].to(dtype)})["y"]
            torch.testing.assert_close(found.double(), x @ w.T, atol=1e-4, rtol=1e-4)
        ((launch,),) = compiled([file.path], [90])
        assert re.search(r"mma\S*e4m3\.e4m3", launch["code"])

    @pytest.mark.parametrize("saturate", [True, False])
    def test_rounding_is_pytorchs(self, tmp_path, saturate):
        numbers = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
        x = torch.cat(
            [numbers, (numbers[1:] + numbers[:-1]) / 2, torch.tensor([464, 465, -1e9, torch.inf, 1e-9])]
        )
        cast = OpSpec("y", "cast", ["x"], {"dtype": "float8", "saturate": saturate})
        graph = build_graph(
            "cast",
            [Tensor("x", (len(x),))],
            [],
            [cast, OpSpec("z", "cast", ["y"], {"dtype": "float32"})],
            ["y", "z"],
        )
        file = Exported(tmp_path, graph, one_op_per_kernel(graph))
        expected = x.clamp(-448, 448).to(torch.float8_e4m3fn).float()
        expected = expected if saturate else expected.masked_fill(x.abs() > 464, torch.nan)
        found = file.module["run"](x=x)
        assert (found["y"].dtype, file.warnings) == (torch.float8_e4m3fn, [])
        torch.testing.assert_close(found["z"], expected, atol=0, rtol=0, equal_nan=True)
        assert "cvt.rn.satfinite.e4m3x2" in compiled([file.path], [89])[0][0]["code"]

    def test_a_gpu_without_float8_keeps_it_wider(self, tmp_path):
        file = Exported(tmp_path, graph := self.scaled(128), whole(graph, (64, 32), 128), "a100")
        assert "tl.float8" not in file.text and "priced as float8 are kept as float16" in file.warnings[0]


@pytest.mark.parametrize(
    ("device", "depth", "described"), [("h100", 72, 2), ("h100", 70, 1), ("a100", 72, 0)]
)
def test_hopper_loads_aligned_factors_through_descriptors(tmp_path, device, depth, described):
    graph = graph_of({"a": (2, 100, depth), "b": (depth, 40)}, "y matmul a b", dtype="float16")
    file = Exported(tmp_path, graph, whole(graph, (1, 64, 32), 32), device)
    assert (file.text.count("_descriptor.load("), max(file.errors()) < 3e-3) == (described, True)
    if described == 2:
        ampere, hopper = compiled([file.path], [80, 90])[0]
        assert ["cp.async.bulk.tensor" in each["code"] for each in (ampere, hopper)] == [False, True]


def test_each_tile_of_the_autotuner_is_right_and_the_priced_one_is_first(tmp_path):
    text = "tokens = 2048\nx = torch.randn(tokens, 256, dtype=torch.half)\n"
    graph = read_text(text + "w = torch.randn(256, 1024, dtype=torch.half)\ny = (x @ w).relu()", "tuned", {})
    file = Exported(tmp_path, graph, whole(graph, (128, 128), 64), autotune=True)
    tiles = re.findall(r"^        (dict\(BLOCK.*\)),$", file.text, re.MULTILINE)
    assert 3 <= len(set(tiles)) == len(tiles) <= 5 and "key=['tokens']" in file.text
    assert tiles[0].startswith("dict(BLOCK_I0=128, BLOCK_I1=128,")
    assert len(compiled([file.path], [90])[0]) == len(tiles)
    x, w = torch.randn(70, 256).half(), torch.randn(256, 1024).half()
    for at in range(len(tiles)):
        file.path.write_text(file.text.replace("tiles[: 1 if INTERPRETED else None]", f"tiles[{at}:][:1]"))
        found = runpy.run_path(str(file.path))["run"](x=x, w=w)["y"]
        torch.testing.assert_close(found, (x.float() @ w.float()).relu().half(), atol=2e-2, rtol=2e-3)


class TestWhatFitsCompiles:
    def test_a_depth_that_is_padded(self, tmp_path):
        """Whole, the 384 terms become 512, and two blocks of 128 × 512 halves are more than an H100 has."""
        graph = graph_of({"a": (8, 128, 384), "w": (384, 1536)}, "m matmul a w", dtype="float16")
        cost = fusionviz.evaluate(graph, whole(graph, (1, 128, 128)), hardware="h100").kernels[0]
        assert (cost.shared_bytes, cost.fits) == (2 * 128 * 512 * 2, False)
        assert broken(tmp_path, graph, whole(graph, None), "h100") == (1, [])

    def test_a_product_that_two_tile_loops_share(self, tmp_path):
        ops = (
            "h matmul x w",
            ("r reshape h", {"shape": [16, 4]}),
            ("s slice r", {"axes": [1], "starts": [2], "ends": [4]}),
        )
        ops += ("f reshape s", {"shape": [32]}), "y relu f"
        graph = graph_of({"x": (1, 2048), "w": (2048, 64)}, *ops, outputs=["r", "y"], dtype="float16")
        cost = fusionviz.evaluate(graph, whole(graph, (1, 32), 1024), hardware="h100").kernels[0]
        assert (cost.shared_bytes, cost.fits) == (2 * (1 + 64) * 1024 * 2, False)

    @pytest.mark.parametrize(("keys", "fits"), [(2047, True), (2048, False)])
    def test_a_second_step_takes_a_second_copy(self, tmp_path, keys, fits):
        """512 keys are 128 KiB. A 2,049th key gives one of the four tiles a second step."""
        tensors = {"q": (16, 128), "cache": (keys, 128), "new": (1, 128), "v": (keys + 1, 32)}
        ops = ("k concat cache new", {"axis": 0}), ("s matmul q k", {"transpose_b": True})
        graph = graph_of(tensors, *ops, "p softmax s", "y matmul p v", dtype="float16")
        schedule = whole(graph, (16, 32), 512, split=4)
        assert broken(tmp_path, graph, schedule, "h100") == (2 * fits, [])

    @pytest.mark.parametrize(("device", "fuser"), [("h100", "greedy"), ("l40s", "inductor")])
    def test_minilm(self, tmp_path, device, fuser):
        graph = retyped(fusionviz.load(minilm(), dims={"batch_size": 8, "sequence_length": 128}), "float16")
        count, wrong = broken(tmp_path, graph, fusionviz.fuse(graph, fuser, hardware=device), device)
        assert (count > 5, wrong) == (True, [])
