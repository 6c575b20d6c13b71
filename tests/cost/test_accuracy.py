"""A sample of the accuracy benchmark, with the presets as they ship, so that the figures cannot slip."""

import os
import zlib

import pytest

from fusionviz.ir.presets import preset
from tests.support import measured, wider
from tests.support.scores import median_error, scored, share_in_band, speed_up_errors, total_ratio

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (measured.FIRST_SET.exists() or os.environ.get("CI")), reason="the timings are absent"
    ),
]


@pytest.mark.parametrize("name", measured.PROFILES)
def test_a_real_models_kernels_and_their_total(name):
    scores = scored(measured.profile_rows(name), preset)
    off, most = (0.15, 0.2) if name.startswith("h100") else (0.25, 0.3)
    assert abs(total_ratio(scores) - 1) <= off and median_error(scores) <= most
    assert share_in_band(scores) >= 0.8


def test_the_first_sets_kernels_that_were_timed_without_the_host():
    rows = [row for row in measured.first_set() if row.source == "aiconfigurator"]
    assert (
        median_error(scored([row for row in rows if zlib.crc32(row.place.encode()) % 3 == 0], preset))
        <= 0.115
    )


def test_the_wider_sets_kernels():
    scores = scored([measured.wider_row(row) for row in wider.rows() if row.table == "kernels"], preset)
    assert median_error(scores) <= 0.15 and share_in_band(scores) >= 0.8


def test_attentions_backward_pass_as_ordinary_ops():
    rows = [row for row in wider.rows() if row.workload == "attention_backward"]
    assert len(rows) == 8 and median_error(scored(map(measured.wider_row, rows), preset)) <= 0.25


def test_the_speed_ups_of_short_chains():
    rows = [row for row in wider.rows() if row.family in ("conv_chain", "matmul_chain", "backward", "mlp")]
    error, correlation = speed_up_errors(scored(map(measured.wider_row, rows), preset))
    assert error <= 0.15 and correlation >= 0.7
