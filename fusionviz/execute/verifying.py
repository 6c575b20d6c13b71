# FORWARD
from fusionviz.execute.verification import Verification, verify

__all__ = ["Verification", "verify"]
