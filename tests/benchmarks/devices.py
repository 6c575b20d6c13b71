"""The `a100-40gb` preset against published measurements of attention."""

from tests.support.attention import MEASURED_MS, fused_cost, unfused_cost


def print_table():
    print(
        "\n| Sequence | Unfused, ms | PyTorch | Error | Fused, ms | FlashAttention | Error |\n"
        + "|--:" * 7
        + "|"
    )
    missed = 0
    for sequence, measured in MEASURED_MS.items():
        costs = unfused_cost(sequence), fused_cost(sequence)
        pairs = [(1000 * cost.seconds, real) for cost, real in zip(costs, measured, strict=True)]
        cells = " | ".join(f"{ours:.3g} | {real} | {ours / real - 1:+.0%}" for ours, real in pairs)
        print(f"| {sequence:,} | {cells} |")
        missed += sequence >= 1024 and abs(pairs[0][0] / pairs[0][1] - 1) > 0.3
    return missed
