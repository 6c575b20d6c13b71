"""How often the `inductor` fuser makes the kernels that the real Inductor makes. It needs PyTorch."""

from importlib.util import find_spec

import fusionviz
from fusionviz.ir.definition import Family


def first_computed(graph, fuser):
    """For each kernel, the ops that no earlier kernel has computed, without views."""
    seen, kernels = set(), []
    for kernel in fusionviz.fuse(graph, fuser, hardware="h100").kernels:
        kernels.append({name for name in kernel.ops if graph.op[name].family is not Family.VIEW} - seen)
        seen.update(kernel.ops)
    return list(filter(None, kernels))


def print_table():
    if not (find_spec("torch") and find_spec("transformers")):
        print("The comparison with Inductor needs PyTorch and transformers.")
        return False
    from tests.support.torch_modules import MODULES

    print("| Module | Inductor's kernels | The same in `inductor` |\n|---|--:|--:|")
    total = agreed = 0
    for build in MODULES:
        graph = fusionviz.from_torch(*build())
        real, imitated = (first_computed(graph, fuser) for fuser in ("torch-compile", "inductor"))
        same = sum(kernel in imitated for kernel in real)
        print(f"| {build.__name__} | {len(real)} | {same} |", flush=True)
        total, agreed = total + len(real), agreed + same
    print(f"| All | {total} | {agreed} ({agreed / total:.0%}; the target is 80%) |")
    return agreed < 0.8 * total
