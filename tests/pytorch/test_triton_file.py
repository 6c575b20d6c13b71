"""The exported Triton file as a program: its check, its times, its warnings, and its compilation."""

import ast
import json
import os
import subprocess
import sys

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.ir.tensor import Tensor
from tests.benchmarks.shared_memory import compared
from tests.support import compiled_kernels
from tests.support.graphs import graph_of
from tests.support.random_graphs import random_gpu, random_graph, random_schedule, with_random_splits
from tests.support.triton_compiler import compiled
from tests.support.triton_files import Exported, erfc, in_float64, torch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MLP = graph_of(
    {"x": (48, 32)},
    "h matmul x w",
    "r relu h",
    "y matmul r v",
    weights={"w": (32, 64), "v": (64, 16)},
    dtype="float32",
)
TWO_KERNELS = Schedule([Kernel(("h", "r"), (32, 32), 16), Kernel(("y",), (16, 16), 32)])


def script(path, **environment):
    unset = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return subprocess.run([sys.executable, path], capture_output=True, text=True, env=unset | environment)


def test_as_a_script_it_checks_itself_and_notices_a_wrong_kernel(tmp_path):
    file = Exported(tmp_path, MLP, TWO_KERNELS)
    assert file.warnings == []
    result = script(file.path, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, "The kernels agree with PyTorch." in result.stdout) == (0, True)
    file.path.write_text(file.text.replace("tl.maximum(", "tl.minimum("), encoding="utf-8")
    result = script(file.path, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, "do not agree" in result.stdout) == (1, True)


def test_without_a_gpu_it_says_when_it_is_too_late_for_the_interpreter(tmp_path):
    file = Exported(tmp_path, MLP, TWO_KERNELS)
    (late := tmp_path / "late.py").write_text(
        f"import triton, {file.path.stem} as k\nk.main(k.SCHEDULE, 1, False, '')"
    )
    assert "start Python with TRITON_INTERPRET=1" in script(late, CUDA_VISIBLE_DEVICES="").stderr


def test_without_triton_it_says_what_to_install(tmp_path):
    file = Exported(tmp_path, MLP, TWO_KERNELS)
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('torch')")
    result = script(file.path)
    assert (result.returncode, "pip install torch triton" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": None}, "'w' is missing"),
        ({"x": (48, 31)}, r"shape \(48, 32\), not \(48, 31\)"),
        ({"z": (1,)}, "'z'"),
    ],
)
def test_run_refuses_tensors_that_do_not_suit(tmp_path, change, message):
    shapes = {"x": (48, 32), "w": (32, 64), "v": (64, 16)} | change
    with pytest.raises(ValueError, match=message):
        Exported(tmp_path, MLP, TWO_KERNELS).module["run"](
            **{name: torch.ones(each) for name, each in shapes.items() if each}
        )


def test_run_takes_strided_tensors(tmp_path):
    x, w, v = torch.randn(32, 48).T, torch.randn(32, 128)[:, ::2], torch.randn(64, 16)
    found = Exported(tmp_path, MLP, TWO_KERNELS).module["run"](x=x, w=w, v=v)["y"]
    torch.testing.assert_close(found, (x @ w).relu() @ v, atol=1e-3, rtol=1e-4)


def test_its_times_open_as_a_project_and_calibrate_a_device(tmp_path, monkeypatch, run):
    """A stand-in for the GPU's timer says that the kernels take 40 and 60 µs, and the whole graph 100."""
    file, milliseconds = Exported(tmp_path, MLP, TWO_KERNELS), iter([0.04, 0.06, 0.1, 0.2, 0.15])

    def timer(function, return_mode):
        function()
        return next(milliseconds)

    triton, exported = file.module["triton"], file.module["SCHEDULE"]
    monkeypatch.setattr(triton.testing, "do_bench", timer)
    monkeypatch.setattr(triton.testing, "do_bench_cudagraph", timer)
    monkeypatch.setattr(torch, "compile", lambda function: function)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test GPU")
    file.module["write_timings"](
        exported, file.tensors(), file.module["PROJECT"], path := tmp_path / "times.json"
    )

    project = fusionviz.load_project(path)
    assert [round(each.seconds * 1e6) for each in project.timings.kernels] == [40, 60]
    assert project.timings.whole == pytest.approx({"schedule": 1e-4, "eager": 2e-4, "compiled": 1.5e-4})
    device = tmp_path / "device.json"
    assert run("calibrate", "--from", path, "-o", device).status == 0
    before, after = (fusionviz.evaluate(MLP, TWO_KERNELS, hardware=each).seconds for each in ("h100", device))
    assert before < 20e-6 and 70e-6 < after < 130e-6
    assert json.loads(device.read_text())["fit"]["overall"]["count"] == 2


def test_each_difference_from_the_schedule_has_a_comment_and_a_warning(tmp_path):
    graph = graph_of(
        {"x": (1, 3, 6, 6)},
        "c prefixsum x",
        "r relu c",
        "e exp r",
        "y mystery e",
        dtype="float32",
    )
    kernels = [Kernel(("c",)), Kernel(("r",), (1, 3, 4, 4), retain=("r",)), Kernel(("e",)), Kernel(("y",))]
    file = Exported(tmp_path, graph, Schedule(kernels))
    for label, words in [
        ("K1", "'c' is a cumulative sum"),
        ("K2", "'r' is not retained"),
        ("K2", "masked: 3 to 4"),
        ("K4", "put your own in OPAQUE"),
    ]:
        assert any(each.startswith(label) and words in each for each in file.warnings)
        assert any(line.startswith("# ") and words in line for line in file.text.splitlines())
    with pytest.raises(NotImplementedError, match="'y'"):
        file.module["run"](**file.tensors())
    file.module["OPAQUE"]["y"] = torch.atan
    assert max(file.errors(lambda op, operands: torch.tensor(operands[0]).atan().numpy())) < 1e-5


def test_a_tile_that_triton_refuses_falls_back_to_pytorch(tmp_path):
    graph = graph_of({"x": (1025, 1024)}, "y relu x", dtype="float32")
    file = Exported(tmp_path, graph, Schedule([Kernel(("y",), (1025, 1024))]), "tpu-v5e")
    assert (file.runs_in, max(file.errors())) == (["pytorch"], 0)
    assert "a block of 2,097,152 elements" in file.warnings[0]


def test_a_cache_is_written_in_place_unless_the_kernel_copies(tmp_path):
    tensors = [Tensor("cache", (2, 8, 4)), Tensor("new", (2, 1, 4)), Tensor("at", (2, 1, 1), "int64")]
    graph = build_graph("g", tensors, [], [OpSpec("y", "scatter", ["cache", "new", "at"], {"axes": [1]})])
    for copy in (False, True):
        file, cache = Exported(tmp_path, graph, Schedule([Kernel(("y",), copy=copy)])), torch.zeros(2, 8, 4)
        found = file.module["run"](
            cache=cache, new=torch.ones(2, 1, 4), at=torch.tensor([3, -1]).view(2, 1, 1)
        )["y"]
        assert found[..., 0].nonzero().tolist() == [[0, 3], [1, 7]]
        assert (bool(cache.any()), any("in place" in each for each in file.warnings)) == (not copy, not copy)


HOSTILE = [
    "\nraise SystemExit(7)\n",
    '"""; raise SystemExit(7); """',
    "'] = 1; raise SystemExit(7) #\\",
    "\r\u2028\x00\x0c{0}{x}",
    *("tl", "torch", "device", "range", "float", "class", "pid", "i0", "d0", "d0_mask", "k1_kernel", "F"),
    *("tensors", "BEFORE_HOPPER", "_opaque(", "1st", "名前", "x_ptr", "part", "match", "None"),
]


def test_no_name_or_attribute_becomes_code(tmp_path):
    specs, last = [], HOSTILE[0]
    for name in HOSTILE[1:]:
        specs.append(OpSpec(name, "sub", [last, "x"], scope=HOSTILE[1]))
        last = name
    specs.append(OpSpec("y", "Erfc", [last], {HOSTILE[0]: HOSTILE[1]}))
    graph = build_graph(HOSTILE[0], [Tensor(HOSTILE[0], (5,)), Tensor("x", (5,))], [], specs)
    together = Schedule([Kernel(tuple(HOSTILE[1:]), (3,)), Kernel(("y",))])
    for schedule in (together, one_op_per_kernel(graph)):
        file = Exported(tmp_path, graph, schedule)
        numbers = [node.value for node in ast.walk(ast.parse(file.text)) if isinstance(node, ast.Constant)]
        assert 7 not in numbers
        assert max(file.errors(erfc)) < 1e-3
        assert not any("OPAQUE" in each for each in file.warnings)


def test_random_kernels_compile_for_ampere_and_hopper(tmp_path):
    paths = []
    for seed in range(1, 7):
        graph, hardware = in_float64(random_graph(seed)), random_gpu(seed)
        schedule = with_random_splits(random_schedule(graph, hardware, seed), seed)
        paths.append(Exported(tmp_path, graph, schedule, hardware).path)
    huge = graph_of({"x": (1 << 16, 1 << 16)}, "s softmax x", dtype="bfloat16")
    paths.append(Exported(tmp_path, huge, one_op_per_kernel(huge)).path)
    assert "tl.int64" in paths[-1].read_text(encoding="utf-8")
    launches = [each for file in compiled(paths, [80, 90]) for each in file]
    assert len(launches) > 20 and {each["architecture"] for each in launches} == {80, 90}


@pytest.mark.parametrize("device", compiled_kernels.ARCHITECTURES)
def test_the_models_shared_memory_and_fit_are_the_compilers(tmp_path, device):
    cases = [
        compiled_kernels.matmul((128, 128), 64),
        compiled_kernels.matmul((16, 128), 256),
        compiled_kernels.epilogue((64, 64), 64),
        compiled_kernels.attention(128, 64, 64),
        compiled_kernels.by_rows("softmax", (4, 8192), 8192),
        compiled_kernels.by_rows("softmax", (1, 65536), 65536),
    ]
    results = list(compared(tmp_path, cases, device))
    assert [(same_size, same_fit) for _, _, same_size, same_fit in results] == [(True, True)] * len(cases)
    assert [real["uses_matrix_units"] for _, real, _, _ in results] == [True] * 4 + [False] * 2
    assert [priced.fits for priced, *_ in results] == [True, device != "l40s", True, True, True, False]
