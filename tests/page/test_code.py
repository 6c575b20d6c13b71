"""The inspector's code, and the times that an exported Triton file brings back."""

import base64
import json
import re
import zlib

import pytest

import fusionviz
from fusionviz.fitting.timed_kernels import timed_kernels
from fusionviz.ui.downloads import make_download
from tests.support.graphs import ROOT
from tests.support.tabs import SKIP, Visitor, server


@pytest.fixture
def visitor(tmp_path):
    return Visitor(server(tmp_path, SKIP)).do("device", name="h100")


def times_file(visitor, microseconds, **whole):
    """What the Triton file writes on a GPU."""
    packed = re.search(r'PROJECT = """(.*)"""', make_download(visitor.tab, "triton").content, re.S)[1]
    project = json.loads(zlib.decompress(base64.b64decode(packed)))
    kernels = [{"seconds": each / 1e6, "runs_in": "triton"} for each in microseconds]
    project["timings"] |= {"device": "<b>GPU</b>", "kernels": kernels, "whole": whole}
    return json.dumps(project).encode()


@pytest.mark.parametrize(
    ("language", "words"), [("loops", "produce"), ("triton", "@triton.jit"), ("c", "void ")]
)
def test_each_language_marks_its_lines_with_their_ops(visitor, language, words):
    html = visitor.do("choose", "h", inspector="loops", language=language).parts["region:panel"]
    assert words in re.sub("<[^>]*>", "", html)
    assert {"h", "w"} <= set(re.findall(r'data-points-at="(.*?)"', html))
    assert '<span class="keyword">for</span>' in html or '<span class="keyword">def</span>' in html


def test_a_kernel_without_code_says_why(tmp_path):
    visitor = Visitor(server(tmp_path)).upload(ROOT / "examples/node-list/long-skip.json")
    visitor.do("choose", visitor.project.graph.ops[0].name, inspector="loops", language="triton")
    assert "no Triton code: a node list" in visitor.text("panel")
    assert "Triton kernels" not in visitor.do("view", name="export").text("sheet")


def test_measured_times_stand_beside_the_prices_and_survive_a_restart(visitor, tmp_path):
    content = times_file(visitor, [11, 22, 33], schedule=50e-6, eager=100e-6, compiled=75e-6)
    sheet = visitor.upload("kernels.timings.json", content).text("sheet")
    assert "Measured on <b>GPU</b>" in sheet and "<b>GPU" not in visitor.parts["region:sheet"]
    assert re.search(r"Eager PyTorch 100 µs 2× torch.compile 75 µs 1\.5×", sheet)
    assert re.search(r"K2 [^K]* [\d.]+ µs 22 µs [-+]\d+% Triton", sheet)
    again = Visitor(server(tmp_path), project=visitor.id).do("view", name="explore").do("select", "h")
    assert "it took 22" in again.text("panel")
    assert "it took" not in again.do("group", "h", "y").text("panel")


def test_a_kernel_that_takes_its_price_and_the_time_of_do_benchs_events_has_no_error(visitor):
    visitor.upload("times.json", times_file(visitor, [11, 22, 33]))
    rows = timed_kernels(project := visitor.project).values()
    prices = [project.hardware.seconds(row.price(project.hardware).latency) * 1e6 for row in rows]
    sheet = visitor.upload("again.json", times_file(visitor, [each + 4 for each in prices])).text("sheet")
    assert re.findall(r"µs [-+](\d+)% Triton", sheet) == ["0"] * 3


def test_times_of_other_types_are_not_compared(visitor):
    visitor.upload("times.json", times_file(visitor, [11, 22, 33]))
    assert "other sizes or data types" in visitor.do("dtype", name="float16").text("sheet")


@pytest.mark.parametrize(
    ("microseconds", "message"), [([1, 2], "2 times for 3 kernels"), ([1, -2, 3], r"kernels\[1\].seconds")]
)
def test_damaged_times_are_refused(visitor, tmp_path, microseconds, message):
    (path := tmp_path / "times.json").write_bytes(times_file(visitor, microseconds))
    with pytest.raises(fusionviz.FusionvizError, match=f"timings: .*{message}"):
        fusionviz.load_project(path)
