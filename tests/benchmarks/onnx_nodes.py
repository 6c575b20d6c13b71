"""All of ONNX's own node tests, as they are and with every input after the first as a weight."""

from collections import Counter

from tests.support.node_cases import (
    DIFFERS,
    FAULTS,
    FORMS,
    OPAQUE,
    PASSES,
    REFUSED,
    forms_of,
    node_cases,
    outcome,
)


def print_table():
    outcomes = {(case.name, form): outcome(case, form) for case in node_cases() for form in forms_of(case)}
    counts = Counter((form, each.verdict) for (_, form), each in outcomes.items())
    print(f"\n| A case | {' | '.join(form.capitalize() for form in FORMS)} |\n|---|--:|--:|")
    for verdict in (PASSES, OPAQUE, REFUSED, DIFFERS, *FAULTS):
        print(f"| {verdict} | {' | '.join(f'{counts[form, verdict]:,}' for form in FORMS)} |")
    for (name, form), each in outcomes.items():
        if each.verdict in (DIFFERS, *FAULTS):
            print(f"\n{name}, {form}, {each.verdict}: {each.detail}")
    return sum(each.verdict in FAULTS for each in outcomes.values())
