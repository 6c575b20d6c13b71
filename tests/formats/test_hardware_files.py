import json

import pytest

import fusionviz
from fusionviz.formats.hardware_file import hardware_file_data, read_hardware
from fusionviz.ir.presets import PRESET_NAMES, preset
from tests.support.contest import write_json
from tests.support.graphs import ROOT, WORKED
from tests.support.random_graphs import random_device

MATMUL = WORKED / "matmul" / "graph.json"
SHEET = {
    "fast_mem_capacity": "1.5 MiB",
    "slow_mem_bandwidth": "2,039 GB/s",
    "kernel_launch_cost": "3 µs",
    "max_fusion_depth": 8,
    "matrix_rates": {"fp16": "312 TFLOP/s"},
    "op_costs": {"softmax": {"launch_overhead": "500 ns"}},
}


@pytest.mark.parametrize(("clock", "ghz"), [({}, 1), ({"clock_hz": "2 GHz"}, 2)])
def test_figures_with_units_become_bytes_and_cycles(clock, ghz):
    device = read_hardware(SHEET | clock)
    assert (device.fast_mem_capacity, device.clock_hz) == (1_572_864, ghz * 1e9)
    assert (device.slow_mem_bandwidth, device.matrix_rates["float16"]) == (2039 / ghz, 312_000 / ghz)
    assert (device.kernel_launch_cost, device.op_costs["softmax"].launch_overhead) == (3000 * ghz, 500 * ghz)


@pytest.mark.parametrize("device", [*map(preset, PRESET_NAMES), *map(random_device, range(5))])
def test_saved_hardware_opens_as_it_was(device):
    assert read_hardware(json.loads(json.dumps(hardware_file_data(device)))) == device


def test_a_file_may_change_a_preset():
    device = read_hardware(
        {"base": "a100", "slow_mem_bandwidth": "1555 GB/s", "slow_mem_capacity": "42.4 GB"}
    )
    assert device == preset("a100-40gb")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slow_mem_bandwidth": "0 GB/s"}, "slow_mem_bandwidth must be above zero"),
        ({"slow_mem_bandwidth": "5 MB"}, "slow_mem_bandwidth: unknown unit 'MB'"),
        ({"kernel_launch_cost": "-1 us"}, "kernel_launch_cost must be at least 0"),
        ({"matrix_rates": {"int8": 0}}, "matrix_rates: int8 must be above zero"),
        ({"cache_bandwidth": 5}, "cache_capacity is missing"),
        ({"op_costs": {"sofmax": {}}}, "'softmax'"),
        ({"op_costs": {"add": {"parallel_efficiency": 2}}}, "add: parallel_efficiency must be at most 1"),
    ],
)
def test_a_bad_figure_is_refused_by_name(run, tmp_path, change, message):
    result = run("evaluate", MATMUL, "--hardware", write_json(tmp_path, "device.json", SHEET | change))
    assert result.status == 2
    assert message in " ".join(result.err.split())


@pytest.mark.parametrize(("dtype", "size"), [("float32", 4), ("fp16", 2), ("int8", 1)])
def test_the_what_if_data_type_scales_bytes_and_is_saved_apart_from_the_real_one(run, tmp_path, dtype, size):
    assert run("info", MATMUL, "--dtype", dtype, "--json").json["weight_bytes"] == (256 * 384 + 384) * size
    fusionviz.save(fusionviz.load(MATMUL, dtype=dtype), tmp_path / "graph.json")
    again = fusionviz.load(tmp_path / "graph.json")
    assert (again.weight_bytes, again.original.weight_bytes) == tuple(
        (256 * 384 + 384) * n for n in (size, 4)
    )


def test_a_device_that_the_second_release_stored_keeps_every_figure_that_still_has_a_use():
    stored = json.loads((ROOT / "tests/formats/version-2/tied.project.json").read_text())["hardware"]
    retired = {"row_cost", "chain_latency", "batched_rows", "exposed_stores", "fit"}
    assert retired < stored.keys()
    opened = json.loads(json.dumps(hardware_file_data(read_hardware(stored))))
    assert {key: opened[key] for key in stored.keys() - retired} == {
        key: stored[key] for key in stored.keys() - retired
    }
    assert retired.isdisjoint(opened)
