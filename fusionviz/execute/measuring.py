# FORWARD
from fusionviz.execute.measurement import ROUNDS, Measured, Timing, agreement, measure, pattern_speed_ups

__all__ = ["ROUNDS", "Measured", "Timing", "agreement", "measure", "pattern_speed_ups"]
