"""A seeded sample of ONNX's own node tests. The `onnx-nodes` benchmark runs them all."""

import random
import re

from tests.support.node_cases import (
    DIFFERS,
    FAULTS,
    FORMS,
    KNOWN_DIFFERENCES,
    PASSES,
    forms_of,
    node_cases,
    outcome,
)

HARD = re.compile(
    r"test_(cast_|sub_uint|(dynamic)?quantizelinear|onehot|batchnorm|swish|.*_bool$|.*bias_3d_mask_causal$)"
)
"""The cases that are always run, since their types or attributes are easy to get wrong."""


def test_a_sample_passes_with_the_expected_values_or_is_refused_with_a_reason():
    cases = node_cases()
    chosen = random.Random(0).sample(cases, 120)
    chosen += [case for case in cases if HARD.match(case.name) or case.name in KNOWN_DIFFERENCES]
    outcomes = {(case.name, form): outcome(case, form) for case in chosen for form in forms_of(case)}
    assert {key: each for key, each in outcomes.items() if each.verdict in FAULTS} == {}
    assert {outcomes[name, FORMS[0]].verdict for name in KNOWN_DIFFERENCES} == {DIFFERS}
    # Refusing every case, or running every one by ONNX's own reference, would not be a success.
    assert sum(each.verdict == PASSES for each in outcomes.values()) > 0.65 * len(outcomes)
