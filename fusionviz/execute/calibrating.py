# FORWARD
from fusionviz.execute.calibration import CALIBRATED, MEASURED, calibrate, device_name, is_calibrated

__all__ = ["CALIBRATED", "MEASURED", "calibrate", "device_name", "is_calibrated"]
