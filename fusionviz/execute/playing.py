# FORWARD
from fusionviz.execute.playback import Playback, play

__all__ = ["Playback", "play"]
