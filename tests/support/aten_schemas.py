"""`python -m tests.support.aten_schemas` writes the importer's schemas.json from the installed PyTorch."""

import json
from collections import defaultdict
from importlib import import_module

from fusionviz.importers.aten.schemas import described
from tests.support.graphs import ROOT
from tests.support.optional import optional

torch = optional("torch")


def installed_schemas():
    """Those of the dispatcher's operators. The rest belong to TorchScript, and never appear in a graph."""
    import_module("torch._inductor.inductor_prims")  # A log may have these.
    dispatched = set(torch._C._dispatch_get_all_op_names())
    return {
        f"{each.name.replace('::', '.')}.{each.overload_name or 'default'}": schema
        for each in torch._C._jit_get_all_schemas()
        if each.name.startswith(("aten::", "prims::"))
        and f"{each.name}.{each.overload_name}".rstrip(".") in dispatched
        if any(schema := described(each))
    }


if __name__ == "__main__":
    groups = defaultdict(list)
    for name, schema in sorted(installed_schemas().items()):
        groups[json.dumps({key: value for key, value in schema._asdict().items() if value})].append(name)
    lines = ",\n".join(f'["{" ".join(names)}", {schema}]' for schema, names in groups.items())
    (ROOT / "fusionviz/importers/aten/schemas.json").write_text(f"[\n{lines}\n]\n")
