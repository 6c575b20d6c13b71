"""The baseline, with one kernel for each op."""

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Fuser, Fusion
from fusionviz.ir.schedule import one_op_per_kernel


def fuse(model: CostModel) -> Fusion:
    return Fusion(one_op_per_kernel(model.graph), never_tried="it fuses nothing")


FUSER = Fuser(fuse, "One op a kernel, nothing retained.")
