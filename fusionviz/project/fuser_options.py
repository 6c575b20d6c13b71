"""The options of the built-in fusers. They are here because a project's file is checked against them."""

from fusionviz.ir.settings import Setting
from fusionviz.project.patterns import FAMILIES, read_measured, read_patterns

FUSER_OPTIONS: dict[str, tuple[Setting, ...]] = {
    "eager": (),
    "serving": (
        Setting("all_reduce_norm", "auto", "All-reduce with add and norm", choices=("auto", "on", "off")),
        Setting("norm_quantisation", True, "Norm with quantisation"),
        Setting("activation_quantisation", True, "Activation with quantisation"),
        Setting("attention_quantisation", False, "Attention with quantisation"),
        Setting("norm_rotary", False, "Norms of queries and keys with rotary"),
        Setting("rotary_cache", False, "Rotary with the cache write"),
        Setting("latent_norms", False, "Both latent norms together"),
    ),
    "unfused": (),
    "greedy": (),
    "patterns": (
        *(Setting(family, True, family.capitalize()) for family in FAMILIES),
        Setting(
            "benefit", "modelled", "Benefit is the speed-up", choices=("modelled", "expected", "measured")
        ),
        Setting("min_benefit", 1.1, "Least benefit", least=0),
        Setting("max_group", 10, "Largest group", most=64),
        Setting("memory_threshold", 0, "Memory threshold (bytes; 0: fast memory)", least=0, most=2**53 - 1),
        Setting("device", "auto", "Device kind", choices=("auto", "cpu", "gpu")),
        Setting("patterns", (), "Your own patterns", reader=read_patterns),
        Setting("measured", {}, "Measured speed-ups", reader=read_measured),
    ),
    "stream": (
        Setting("max_pending_ops", 64, "Ops that may wait in the queue"),
        Setting("max_fusion_ops", 16, "Most ops in a kernel"),
        Setting("min_fusion_ops", 2, "Fewest ops worth fusing"),
    ),
    "tvm": (),
    "xla": (Setting("large_reduction", 16, "Elements from which two reductions stay apart"),),
    "inductor": (
        Setting("rounds", 10, "Rounds"),
        Setting("max_ops", 64, "Most ops in a kernel"),
        Setting("max_autotune", False, "Max-autotune: matmuls take epilogues"),
    ),
    "onnxruntime": (),
    "torch-compile": (),
    "search": (
        Setting("time_limit", 5.0, "Time limit (seconds)", least=0),
        Setting("seed", 0, "Seed", least=0, most=2**53 - 1),
        Setting("iterations", 0, "Most iterations (0: no limit)", least=0, most=2**53 - 1),
    ),
}
