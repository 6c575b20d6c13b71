"""A seeded sample of PyTorch's own operator tests. `tests/benchmarks/op_db.py` runs them all."""

import random
from collections import Counter

import pytest

from tests.support.c_files import needs_compiler
from tests.support.op_db import DTYPES, FAULTS, RIGHT, cases, operators, outcome


@needs_compiler
@pytest.mark.filterwarnings("ignore")
def test_a_sample_is_right_or_opaque(tmp_path):
    chosen = random.Random(0).sample(operators(), 75)
    found = (case for at, each in enumerate(chosen) for case in cases(each, DTYPES[at % len(DTYPES)], 1))
    outcomes = {case.name: outcome(case, tmp_path) for case in found}
    assert {name: each for name, each in outcomes.items() if each[0] in FAULTS} == {}
    assert Counter(verdict for verdict, _ in outcomes.values())[RIGHT] > len(outcomes) / 2
