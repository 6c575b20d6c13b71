# FORWARD
from fusionviz.formats.onnx.writer import lowered

__all__ = ["lowered"]
